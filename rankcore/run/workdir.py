"""The run directory, and the two documents that describe it: `config.json` and `serving.json`."""

import contextlib
import dataclasses
import functools
import importlib.metadata
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rankcore import config as configs
from rankcore.config import own_code
from rankcore.errors import UserError
from rankcore.io import files, records
from rankcore.run import locks, migrations
from rankcore.run.migrations import FORMAT_VERSION
from rankcore.run.sharing import SharedStages
from rankcore.run.weights import WeightsId, WeightStore
from rankcore.runtime import hosts
from rankcore.runtime.devices import Params
from rankcore.text.backbone import Backbone

C = TypeVar("C", bound=configs.RunConfig)

PACKAGES = ("rankjax", "jax", "flax", "optax", "orbax-checkpoint", "transformers", "numpy")


def _versions() -> dict[str, str]:
    found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in PACKAGES)
    return {name: each.version for name, each in zip(PACKAGES, found, strict=True) if each}


class Workdir:
    """A folder that is bound to one experiment, and that says which model it serves."""

    def __init__(self, path: files.PathLike, study: files.Path | None = None) -> None:
        self.path = files.resolve(path)
        if not files.is_local(self.path) and not str(self.path).startswith("gs://"):
            raise UserError(f"A workdir is a folder or a gs:// path, and {self.path} is neither.")
        # `versions.served` sets these: the folder that the user names, and their `--store`.
        self.home = self.path
        self.store_url: str | None = None
        self.weights = WeightStore(self / "weights")
        self.shared = SharedStages(self.path, study)
        # Each is told the phase, step and values of every line of the log.
        self.listeners: list[Callable[[int, int, Mapping[str, float]], None]] = []

    def __truediv__(self, name: str) -> files.Path:
        return self.path / name

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Refuse a second writer for the length of a `with` block."""
        return locks.for_run(self.path)

    @property
    def started(self) -> bool:
        """Whether an experiment has been bound to the folder."""
        return files.exists(self / "config.json")

    @property
    def imported(self) -> bool:
        """Whether the model was imported or saved from Python, and so has no run to resume."""
        return not self.record["data"]

    def check_unused(self) -> None:
        if self.started:
            raise UserError(f"{self.path} already holds a model. Pass a new --workdir.")

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The content of `config.json`, in today's format."""
        if not (self / "config.json").exists():
            raise UserError(
                f"{self.path} is not a workdir: it has no config.json. Check --workdir."
            )
        record = files.read_json(self / "config.json")
        if not isinstance(record, dict) or "format_version" not in record:
            raise UserError(f"{self.path} holds another program's config.json. Check --workdir.")
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {record['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade rankjax."
            )
        return migrations.current("config", record)

    def config(self, kind: type[C]) -> C:
        """Return the stored config. A key added since has the value that the run behaved by."""
        if self.record["model"] != kind.family:
            raise UserError(
                f"{self.path} holds a {self.record['model']} model, not a {kind.family} one. "
                "Pass another --workdir."
            )
        keys = configs.flatten(kind())
        lacked = {
            key: old for key, old in migrations.OLD_VALUES[kind.family].items() if key in keys
        }
        return configs.override(kind(), lacked | configs.dotted(self.record["config"]))

    def check_same(self, config: configs.RunConfig, data: Mapping[str, str] | None = None) -> None:
        """Refuse another experiment or other data, and name the difference."""
        before = configs.experiment(self.config(type(config)))
        after = configs.experiment(config)
        changes = [
            f"{key} was {before[key]!r}, now {v!r}" for key, v in after.items() if v != before[key]
        ]
        remedy = "Undo that, or pass a new --workdir."
        if changes:
            remedy += (
                f" If a new release has changed a default, --workdir={self.path} without --config "
                "(in Python, the config None) resumes the run with its stored settings."
            )
        if data is not None:
            stored = self.record["data"]
            names = sorted(name for name in {*data, *stored} if data.get(name) != stored.get(name))
            code = own_code.checksums(config) if not changes else {}
            edited = (
                k for k, now in code.items() if self.record.get("code", {}).get(k, now) != now
            )
            changes += [f"the source of {key} has changed" for key in edited]
            changes += [f"the data in {name} has changed" for name in names]
        if changes:
            raise UserError(f"{self.path} holds another experiment: {'; '.join(changes)}. {remedy}")

    def start(self, config: configs.RunConfig, data: Mapping[str, str], backbone: Backbone) -> None:
        """Bind the folder to an experiment, whose settings have passed every check."""
        records.save(self / "backbone", backbone)
        record = {
            "format_version": FORMAT_VERSION,
            "model": config.family,
            "config": dataclasses.asdict(config),
            "data": dict(data),
            "code": own_code.checksums(config) if data else {},
            "versions": _versions(),
        }
        files.write_json(self / "config.json", record)

    @functools.cached_property
    def backbone(self) -> Backbone:
        return records.load(self / "backbone", Backbone)

    @property
    def serving(self) -> dict[str, Any]:
        """The content of `serving.json`, which training and import write last."""
        if not (self / "serving.json").exists():
            raise UserError(f"{self.path} has no model yet. Finish its run with the same command.")
        return migrations.current("serving", files.read_json(self / "serving.json"))

    def served_params(self, part: str | None = None) -> Params:
        """Load the weights that answer requests: those of `part`, if the model has several."""
        names = self.serving["weights"]
        return self.weights.load(WeightsId.from_json(names[part] if part else names))

    def serve(self, record: Mapping[str, Any]) -> None:
        """Write `serving.json`, and so put a model or a catalogue's generation in service."""
        self.raise_format()
        files.write_json(self / "serving.json", migrations.stamped(dict(record)))

    def raise_format(self) -> None:
        """Make an earlier release ask for an upgrade, rather than misread what we write."""
        path = self / "config.json"
        if hosts.agree(path.exists() and files.read_json(path)["format_version"] < FORMAT_VERSION):
            files.write_json(path, self.record)

    def decided(self, name: str, decide: Callable[[], Any]) -> Any:
        """Make a choice that depends on the machine once, so that a resumed run keeps to it."""
        if not files.exists(path := self / f"decisions/{name}.json"):
            files.write_json(path, decide())
        return files.read_json(path)
