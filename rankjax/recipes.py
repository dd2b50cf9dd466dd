"""Keeps the command that made a workdir working after its recipe's defaults have changed."""

import dataclasses
from collections.abc import Collection
from typing import Any

from rankcore import config as configs
from rankcore.config import RunConfig
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress

RECOMMENDED = "recommended"  # The name of the recipe behind a config file of the user's own.

_UIA = {
    "phases": 1,
    "serve": "auto",
    "data.max_per_query": None,
    "data.max_per_anchor": None,
    "model.backbone": "sentence-transformers/all-MiniLM-L6-v2",
    "model.shared_towers": True,
    "model.pooling": "auto",
    "model.similarity": "auto",
    "model.dropout": 0.0,
    "model.max_tokens": 64,
    "negatives.search": "random",
    "negatives.complement": "random",
    "negatives.min_list": 0,
    "negatives.pool": None,
    "negatives.mask_false": True,
    "evaluation.exclude_self": True,
    "train.learning_rate": 1e-4,
    "train.epochs": 3,
    "train.cpu_minutes": 11,
}
_UNITREC = {
    "data.format": "own",
    "model.history_tokens": 512,
    "train.batch_size": 16,
    "train.cpu_minutes": 20,
    "evaluation.max_queries": 2000,
    "evaluation.max_validation_queries": 300,
}
# Format 1 did not store its recipe. These are that release's, as changes to the dataclasses.
FIRST_RELEASE: dict[tuple[str, str], dict[str, Any]] = {
    ("uia", RECOMMENDED): _UIA,
    ("uia", "uia_custom"): _UIA,
    ("uia", "uia_esci"): {},  # Only keys that it lacked have moved.
    ("uia", "uia_demo"): _UIA
    | {
        "train.batch_size": 32,
        "train.learning_rate": 2e-4,
        "train.max_steps": 90,
        "train.validate_every": 30,
    },
    ("unitrec", RECOMMENDED): _UNITREC,
    ("unitrec", "unitrec_custom"): _UNITREC,
    ("unitrec", "unitrec_demo"): _UNITREC
    | {
        "data.candidates": 10,
        "data.max_turns": 3,
        "negatives": 2,
        "train.batch_size": 8,
        "train.max_steps": 36,
        "evaluation.max_queries": 60,
        "evaluation.max_validation_queries": 15,
    },
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults that a command starts from."""

    name: str  # A shipped config with its variant, or RECOMMENDED.
    defaults: RunConfig
    stated: Collection[str] = ()  # The keys that the command sets itself.

    def _then(self, workdir: Workdir) -> dict[str, Any] | None:
        """This recipe when the workdir was made, unless another one made it."""
        stored, kind = workdir.record["recipe"], type(self.defaults)
        if stored:
            changes = stored["defaults"] if stored["name"] == self.name else None
        else:
            changes = FIRST_RELEASE.get((kind.family, self.name.partition(":")[0]))
        return None if changes is None else configs.experiment(configs.override(kind(), changes))

    def settle(self, config: RunConfig, workdir: Workdir) -> RunConfig:
        """`config`, but with the workdir's own value wherever only the default has moved."""
        now = configs.experiment(self.defaults)
        workdir.recipe = {"name": self.name, "defaults": now}
        if not workdir.started:
            return config
        stored = configs.experiment(workdir.config(type(config)))
        then = self._then(workdir) or now
        kept = {
            key: stored[key]
            for key, value in configs.experiment(config).items()
            if key not in self.stated and stored[key] == then[key] != now[key] == value
        }
        if kept:
            progress.say("The recipe has changed since this run began; the run keeps its settings.")
        return configs.override(config, kept)
