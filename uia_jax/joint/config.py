"""The settings of a run of the joint model, and the rows of its study."""

import dataclasses
from typing import Literal

from rankcore import config as configs
from rankcore.config import RunConfig, TrainConfig, Variant, setting
from rankcore.config.evaluation import Evaluation, Refit
from rankcore.config.lexical import Keywords
from uia_jax import config as uia
from uia_jax.joint.settings import JointSettings, recommended_training


@dataclasses.dataclass
class Tuning:
    """The second phase, in which the towers are trained together with the network."""

    towers: Literal["auto", "frozen", "tuned"] = "auto"  # `auto` tunes them on an accelerator.
    learning_rate: float = setting(2e-5, low=0)  # Of the towers.
    network_learning_rate: float = setting(1e-3, low=0)
    share: float = setting(0.3, low=0)  # Of the first phase's epochs, steps and minutes.


def _model() -> uia.UiaModel:
    return dataclasses.replace(uia.recommended().model, task_label=False)


def _evaluation() -> Evaluation:
    return Evaluation(
        exclude_self=True, max_requests=25_000, max_validation_requests=2000, per_user=True
    )


@dataclasses.dataclass
class JointConfig(RunConfig):
    """One network for search and recommendation, trained on a log."""

    family = "uia_joint"

    precision: Literal["auto", "float32", "bfloat16"] | None = setting("auto", execution=True)
    train: TrainConfig = dataclasses.field(default_factory=recommended_training)
    data: uia.Reading = dataclasses.field(default_factory=uia.Reading)
    model: uia.UiaModel = dataclasses.field(default_factory=_model)
    architecture: Literal["joint", "apn", "jsr", "srjgraph"] = "joint"
    joint: JointSettings = dataclasses.field(default_factory=JointSettings)
    tuning: Tuning = dataclasses.field(default_factory=Tuning)
    keywords: Keywords = dataclasses.field(default_factory=Keywords)
    evaluation: Evaluation = dataclasses.field(default_factory=_evaluation)
    refit: Refit = "auto"
    previous: str | None = setting(None, execution=True)  # A workdir whose vectors may be reused.

    @property
    def towers(self) -> uia.UiaConfig:
        """The config under which UIA's own code prepares the data and opens the towers."""
        shared = configs.flatten(recipe := uia.recommended()).keys()
        return configs.override(
            recipe, {key: value for key, value in configs.flatten(self).items() if key in shared}
        )


def _row(label: str, changes: dict[str, object]) -> Variant:
    """A study's rows are evaluated and not served, so none is refitted."""
    return Variant(label, {"refit": "never", **changes})


VARIANTS = {
    "full": Variant("Joint model", {}),
    "search_alone": _row("Search alone", {"joint.tasks": ("search",)}),
    "recommend_alone": _row("Recommendation alone", {"joint.tasks": ("recommend",)}),
    "complement_alone": _row("Complements alone", {"joint.tasks": ("complement",)}),
    "similar_alone": _row("Similar items alone", {"joint.tasks": ("similar",)}),
    "no_history": _row("No history", {"joint.history": False}),
    "apn": _row("Attentive personalization network", {"architecture": "apn"}),
    "jsr": _row("JSR", {"architecture": "jsr"}),
    "srjgraph": _row("SRJGraph", {"architecture": "srjgraph"}),
}
