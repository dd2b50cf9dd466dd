"""The command line's flags. This module imports nothing slow."""

import dataclasses
from collections.abc import Sequence

from absl import flags

from rankcore.errors import UserError, unknown

USAGE = """\
usage: rankjax --config=FILE[:variant] [--workdir=DIR] [--mode=MODE] [--config.KEY=VALUE ...]
  e.g. rankjax --config=shop --config.data.path=my_shop --config.train.cpu_minutes=5

--config    a file, or a shipped name: shop, uia_demo, uia_custom, uia_esci, uia_joint,
            unitrec_demo, unitrec_custom, unitrec_news, unitrec_quote, unitrec_engage
--workdir   the run's folder or bucket path (default: runs/CONFIG)
--mode      run       prepare, train, evaluate and report; again, it resumes (default)
            plan      say what that takes (a study: --config.study.rows=all); JSON into --output
            evaluate  score the workdir's model
            predict   answer the JSON lines of --input, into --output (.jsonl, .csv or .parquet)
            recommend the same for every user, with a request's other --fields='{"k": 20}'
            serve     HTTP on --host (127.0.0.1) and --port (8000); a proxy's --allowed_hosts=A,B
            retrain   train a shop on all it has received; kept if no worse, or with --force
            rollback  serve the model before that again
            forget    erase --user_id=ID from the store and the workdir
            import    make a workdir from the authors' PyTorch checkpoint at --input
            export    the model for PyTorch into --output, under --license; F.parquet: the items
            parity    compare with PyTorch, on a workdir or on a config's backbone
            study     run the paper's rows, or those of --config.study.sweep='KEY=A,B;KEY=C,D'
            compare   a study's table of the workdirs --input=DIR,DIR; its report into --output
--store=URL     of edits, events and rules (default: RANKJAX_STORE, or SQLite in the workdir)
--reranker=DIR  a UniTRec workdir that reorders the top --rerank_depth (20)
--coordinator=HOST:PORT --num_processes=N --process_id=I  one process a host; --join_timeout (300)
--distributed   the same, read from Slurm or MPI; a TPU slice needs neither"""

# The flags that only some modes read.
MODE_FLAGS = {
    "run": (),
    "plan": ("output",),
    "evaluate": ("reranker", "output"),
    "predict": ("input", "output", "reranker", "store"),
    "recommend": ("fields", "output", "reranker", "store"),
    "serve": ("host", "port", "allowed_hosts", "reranker", "store", "force"),
    "retrain": ("store", "force"),
    "rollback": ("store",),
    "forget": ("user_id", "store"),
    "import": ("input",),
    "export": ("output", "license", "store"),
    "parity": ("input",),
    "study": (),
    "compare": ("input", "output"),
}


@dataclasses.dataclass(frozen=True)
class Command:
    overrides: dict[str, str]
    mode: str = "run"
    config: str | None = None
    workdir: str | None = None
    input: str | None = None
    output: str | None = None
    license: str | None = None
    reranker: str | None = None
    rerank_depth: int = 20
    distributed: bool = False
    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None
    join_timeout: int = 300
    host: str = "127.0.0.1"
    port: int = 8000
    allowed_hosts: str = ""
    store: str | None = None
    user_id: str | None = None
    fields: str | None = None
    force: bool = False


def _split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Take out `--config.KEY=VALUE`, `--config.KEY VALUE`, and `--config.KEY`, which means true."""
    overrides, rest, pending = {}, [], list(arguments)
    while pending:
        argument = pending.pop(0)
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals:
            value = pending.pop(0) if pending and not pending[0].startswith("--") else "true"
        overrides[key] = value
    return overrides, rest


def parse(arguments: Sequence[str]) -> Command:
    overrides, rest = _split_overrides(arguments)
    values = flags.FlagValues()
    for field in dataclasses.fields(Command)[1:]:
        if field.type is bool:
            flags.DEFINE_bool(field.name, None, "", flag_values=values)
        elif field.type in (int, int | None):
            bounds = {"process_id": (0, None), "port": (0, 65535)}.get(field.name, (1, None))
            flags.DEFINE_integer(field.name, None, "", *bounds, flag_values=values)
        else:
            flags.DEFINE_string(field.name, None, "", flag_values=values)
    try:
        extra = values(["rankjax", *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown(
            "flag", f"--{error.flagname}", [f"--{name}" for name in (*values, "config.KEY")]
        ) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    if extra:
        raise UserError(
            f"Unexpected argument {extra[0]!r}. Flags look like --config=FILE; see --help."
        )
    given = {name: value for name, value in values.flag_values_dict().items() if value is not None}
    command = Command(overrides, **given)
    if command.mode not in MODE_FLAGS:
        raise unknown("--mode", command.mode, MODE_FLAGS)
    for name in sorted(set().union(*MODE_FLAGS.values())):
        if name in given and name not in MODE_FLAGS[command.mode]:
            modes = " or ".join(mode for mode, names in MODE_FLAGS.items() if name in names)
            raise UserError(f"--mode={command.mode} takes no --{name}; --mode={modes} does.")
    if 0 < len(given.keys() & {"coordinator", "num_processes", "process_id"}) < 3:
        raise UserError("--coordinator, --num_processes and --process_id go together.")
    if (command.process_id or 0) >= (command.num_processes or 1):
        raise UserError("--process_id counts from 0, so it must be below --num_processes.")
    return command
