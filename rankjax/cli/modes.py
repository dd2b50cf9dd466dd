"""What each `--mode` does. Each returns whether it succeeded."""

import os
import shlex
from collections.abc import Callable

from rankcore import config as configs
from rankcore.config import RunConfig, own_code
from rankcore.errors import UserError
from rankcore.io import files, tensor_files
from rankcore.run import versions
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.serving.base import Predictor
from rankjax import cards, comparing, launching, planning, reporting, rerank, settings, study
from rankjax.cli import demo, parity_texts, prediction
from rankjax.cli.flags import Command
from rankjax.families import FAMILIES
from unitrec_jax.config import UnitrecConfig


def _needs(command: Command, flag: str, what: str) -> str:
    if not (value := getattr(command, flag)):
        raise UserError(f"--mode={command.mode} needs --{flag}={what}.")
    return value


def _config(command: Command) -> RunConfig:
    return settings.load(
        _needs(command, "config", "FILE, such as configs/uia_demo.py"), command.overrides
    )


def _workdir(command: Command, suffix: str = "") -> Workdir:
    if command.config and not command.workdir:
        return Workdir(settings.default_workdir(command.config) + suffix)
    return Workdir(_needs(command, "workdir", "DIR"))


def _stored(command: Command, workdir: Workdir, *free: str) -> RunConfig:
    config = settings.stored(workdir, command.overrides, free)
    if command.config and own_code.named(config):
        _config(command)  # The functions that the user's own config names may be imported.
    return config


def _served(command: Command) -> Workdir:
    return versions.served(_workdir(command).path, command.store)


def _opened(command: Command, *free: str) -> tuple[RunConfig, Workdir]:
    workdir = _served(command)
    return _stored(command, workdir, *free), workdir


def _check_output(command: Command, folder: bool) -> None:
    """Refuse, before any work, an --output that cannot be written or would destroy the input."""
    if not command.output or command.output == "-" or not files.is_local(command.output):
        return
    path = files.resolve(command.output)
    if command.input and path == files.resolve(command.input):
        raise UserError("--output is the --input file. Name another.")
    if path.exists() and path.is_dir() != folder:
        raise UserError(f"--output must be a {'folder' if folder else 'file'}, and {path} is not.")
    if folder and any((path / name).exists() for name in ("serving.json", "prepared")):
        raise UserError(f"--output {path} is a workdir. Name another folder.")
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise UserError(f"Cannot write to {path}. Pass another --output.")


def _reranker(command: Command, config: RunConfig) -> rerank.Reranker:
    workdir = Workdir(str(command.reranker))
    second = settings.stored(workdir, {"precision": config.precision})
    if config.family not in rerank.FIRST_STAGES or not isinstance(second, UnitrecConfig):
        raise UserError("--workdir must hold the UIA model or a shop, and --reranker UniTRec.")
    return rerank.Reranker(workdir, second, command.rerank_depth)


def _serve_command(config: RunConfig, workdir: Workdir) -> str:
    """Return the command that serves a workdir. It must name any functions of the user's own."""
    own = (f"--config.{key}={name}" for key, name in own_code.named(config).items())
    return shlex.join(["rankjax", "--mode=serve", f"--workdir={workdir.path}", *own])


def _to_run(command: Command) -> tuple[RunConfig, Workdir]:
    """Return the config that --config names, or else the one with which --workdir resumes."""
    workdir = _workdir(command)
    if command.config:
        return _config(command), workdir
    return settings.resumed(workdir, command.overrides), workdir


def plan(command: Command) -> bool:
    config, workdir = _to_run(command)
    _check_output(command, folder=False)
    rows = {workdir.path.name: config}
    if config.study != configs.StudyConfig():
        base = settings.for_study(command.config, command.overrides) if command.config else config
        rows = {row.name: row.config for row in study.rows(base)}
    launching.announce(config)
    costs = planning.costs(rows, workdir)
    reporting.show(planning.as_json(costs) if command.output == "-" else planning.table(costs))
    if command.output and command.output != "-":
        files.write_text(files.resolve(command.output), planning.as_json(costs) + "\n")
    return True


def run(command: Command) -> bool:
    config, workdir = _to_run(command)
    if config.study.sweep:
        return run_study(command)
    launching.announce(config)
    with launching.locked(workdir, config):
        closing = reporting.write_run(workdir, config, FAMILIES[config.family].run(config, workdir))
    if answers := demo.answers(config, workdir):
        reporting.show(f"{answers}\n")
    reporting.show(
        f"{closing}\nNext, to try it and to serve it:\n  {_serve_command(config, workdir)}"
    )
    return True


def evaluate(command: Command) -> bool:
    # A reranker is slow, and its report replaces nothing of the run's, so a sample may do.
    free = ["evaluation.max_requests"] if command.reranker else []
    config, workdir = _opened(command, *free)
    family = FAMILIES[config.family]
    if "data.path" in command.overrides and not workdir.imported:
        workdir.check_same(config, family.fingerprint(config))
    with workdir.locked():
        if command.reranker:
            _check_output(command, folder=True)
            reranker = _reranker(command, config)
            output = Workdir(command.output or workdir / "reranked")
            found = rerank.evaluate(config, workdir, reranker, output)
            label = f"{rerank.kind_for(workdir).title} + UniTRec"
            reporting.show(reporting.write_run(output, config, found, label))
        else:
            reporting.show(reporting.write_run(workdir, config, family.evaluate(config, workdir)))
    return True


def _predictor(command: Command, config: RunConfig, workdir: Workdir) -> Predictor:
    if command.reranker:
        return rerank.predictor(config, workdir, _reranker(command, config))
    return FAMILIES[config.family].predictor(config, workdir)


def predict(command: Command) -> bool:
    config, workdir = _opened(command)
    _check_output(command, folder=False)
    values = prediction.read(command.input)
    service = _predictor(command, config, workdir).service()
    prediction.answer(service.predictor, values, command.output)
    return True


def recommend(command: Command) -> bool:
    config, workdir = _opened(command)
    _check_output(command, folder=False)
    service = _predictor(command, config, workdir).service()
    prediction.recommend(service, command.fields, command.output)
    return True


def serve(command: Command) -> bool:
    from rankjax.server import model, process

    def open_predictor(workdir: Workdir) -> Predictor:
        return _predictor(command, _stored(command, workdir), workdir)

    address = command.host, command.port, command.allowed_hosts.split(",")
    served = str(_workdir(command).path), open_predictor, command.store, command.force
    process.serve(lambda: model.Model(*served), *address)
    return True


def upkeep(command: Command) -> bool:
    from rankjax.cli import upkeep

    return upkeep.MODES[command.mode](command, _served(command))


def import_checkpoint(command: Command) -> bool:
    folder = files.resolve(_needs(command, "input", "FOLDER, the authors' checkpoint"))
    markers = {"uia": "model.pt", "unitrec": "args.json"}
    family = next((family for family, name in markers.items() if (folder / name).exists()), None)
    if family is None:
        raise UserError(
            f"{folder} is not a checkpoint folder: it has neither UIA's model.pt nor UniTRec's "
            "args.json. To start from a Hugging Face model, pass it as --config.model.backbone."
        )
    exact = {"engine": "jax"} | command.overrides  # `auto` could choose int8, and other scores.
    config = (
        _config(command) if command.config else configs.override(FAMILIES[family].config(), exact)
    )
    if config.family != family:
        raise UserError(
            f"{folder} holds a {family} checkpoint, but --config is for {config.family}."
        )
    workdir = _workdir(command)
    with workdir.locked():
        workdir.check_unused()
        FAMILIES[family].import_checkpoint(config, folder, workdir)
    progress.say(f"Imported into {workdir.path}")
    return True


def _export_items(command: Command) -> bool:
    config, workdir = _opened(command)
    _check_output(command, folder=False)
    path = files.resolve(str(command.output))
    count = _predictor(command, config, workdir).service().predictor.export_items(path)
    progress.say(f"Exported {count:,} items to {path}")
    return True


def export(command: Command) -> bool:
    if str(command.output).lower().endswith(".parquet"):
        return _export_items(command)
    folder = files.resolve(_needs(command, "output", "FOLDER"))
    config, workdir = _opened(command)
    _check_output(command, folder=True)
    tensor_files.require_torch("--mode=export")
    FAMILIES[config.family].export(config, workdir, folder)
    cards.write(config, workdir, folder, command.license)
    progress.say(f"Exported to {folder}")
    return True


def parity(command: Command) -> bool:
    tensor_files.require_torch("--mode=parity")
    from rankcore.torch.parity import report

    on_workdir = command.workdir and (not command.config or _workdir(command).started)
    config, workdir = _opened(command) if on_workdir else (_config(command), None)
    return report(FAMILIES[config.family].parity(config, workdir, parity_texts.read(command.input)))


def run_study(command: Command) -> bool:
    config = settings.for_study(_needs(command, "config", "FILE"), command.overrides)
    workdir = _workdir(command, "-study")
    with workdir.locked():
        return study.run(config, workdir)


def compare(command: Command) -> bool:
    folders = [name.strip() for name in _needs(command, "input", "DIR,DIR").split(",")]
    _check_output(command, folder=False)
    output = files.resolve(command.output) if command.output and command.output != "-" else None
    reporting.show(comparing.write(list(filter(None, folders)) or ["."], output))
    return True


MODES: dict[str, Callable[[Command], bool]] = {
    "run": run,
    "plan": plan,
    "evaluate": evaluate,
    "predict": predict,
    "recommend": recommend,
    "serve": serve,
    **dict.fromkeys(("retrain", "rollback", "forget"), upkeep),
    "import": import_checkpoint,
    "export": export,
    "parity": parity,
    "study": run_study,
    "compare": compare,
}
