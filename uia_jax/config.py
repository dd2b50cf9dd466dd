"""UIA's settings. What the authors set defaults to their value; `recommended` is our recipe."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Literal

from rankcore.config import DataConfig, RunConfig, TrainConfig, Variant, setting
from rankcore.config.evaluation import Evaluation, Refit
from rankcore.config.lexical import Keywords
from rankcore.data.schema import TASKS

TaskName = Literal["search", "similar", "complement"]


@dataclasses.dataclass
class Reading(DataConfig):
    """The keys that decide the items, the events and their split."""

    format: Literal["own", "esci"] = "own"
    locale: str = "us"
    split: Literal["auto", "given", "time", "recency", "request", "triple", "query"] = "auto"
    split_seed: int = setting(4680, low=0)


@dataclasses.dataclass
class UiaData(Reading):
    """Which data is read, and which of its pairs are trained on."""

    tasks: tuple[TaskName, ...] = typing.get_args(TaskName)
    max_per_query: int | None = setting(10, low=1)  # Training positives kept per request.
    max_per_anchor: int | None = setting(5, low=1)
    similar_share: float = setting(1.0, low=0, high=1)
    drop_identical: bool = True  # Training pairs whose two items have one text.


@dataclasses.dataclass
class UiaModel:
    """The towers: their backbone, and how they read and compare texts."""

    backbone: str = "sentence-transformers/msmarco-bert-base-dot-v5"
    shared_towers: bool = False
    task_label: bool = True
    pooling: str = "cls"  # `auto`, of `readout.POOLINGS`, or the user's `module:function`.
    similarity: Literal["auto", "dot", "cosine"] = "dot"
    cosine_scale: float = setting(20.0, low=0)
    dropout: float | None = setting(None, low=0, high=0.9)  # Default: the backbone's.
    max_tokens: int = setting(128, low=16)
    max_item_tokens: int = setting(256, low=16)  # When indexing.
    loss: str = "softmax"  # Or `margin`, `distill`, or the user's `module:function`.
    margin: float = setting(1.0, low=0)  # Of the `margin` loss, in logits.

    @property
    def as_sentences(self) -> bool:
        """Whether the backbone is read as sentence-transformers would."""
        return self.pooling == "auto"

    @property
    def longest(self) -> int:
        return max(self.max_tokens, self.max_item_tokens)


@dataclasses.dataclass
class Negatives:
    """Where each triple's negative comes from, and which items share a softmax."""

    search: Literal["related", "bm25", "random"] = "related"  # The sources of phase 1.
    similar: Literal["bm25", "random"] = "random"
    complement: Literal["bm25", "random"] = "bm25"
    depth: int = setting(200, low=1)
    min_list: int = setting(10, low=0)  # A pair whose BM25 list is shorter is left out.
    pool: int | None = setting(96, low=1)  # Requests that share their items; None for all.
    mask_false: bool = False
    mine_with_label: bool = False
    teacher: str = "cross-encoder/ms-marco-MiniLM-L6-v2"  # For `denoise`, and a loss that asks.
    denoise: float | None = setting(None, low=0, high=1)  # A likelier negative is drawn again.


@dataclasses.dataclass
class Personalization:
    """The personalization network's sizes and its own training budget."""

    enabled: bool = False
    history: int = setting(5, low=1, high=1000)
    id_width: int = setting(128, low=1)
    task_width: int = setting(64, low=1)
    batch_size: int = setting(96, low=1)
    learning_rate: float = setting(1e-3, low=0)
    epochs: int = setting(8, low=1)
    max_steps: int | None = setting(None, low=1)


@dataclasses.dataclass
class Heads:
    """The small networks that the `catalogue` recipe trains on the towers' vectors."""

    width: int = setting(1024, low=0)  # Of the hidden layer; 0 keeps the heads linear.
    batch_size: int = setting(512, low=1)  # Requests, in equal parts for the tasks.
    items: int = setting(2048, low=2)  # That a batch's requests are scored against.
    learning_rate: float = setting(1e-2, low=0)
    epochs: int = setting(40, low=1)
    noise: float = setting(0.4, low=0)
    search_scale: float = setting(1.5, low=0)  # A query picks out fewer items than a shelf holds.
    time_share: float = setting(0.6, low=0, high=1)  # Of `train.cpu_minutes`.
    tuned: Literal["auto", "request", "both"] = "auto"  # The towers that `phases=2` then trains.


@dataclasses.dataclass
class UiaConfig(RunConfig):
    """The settings of UIA."""

    family = "uia"

    phases: int = setting(2, low=1, high=2)
    serve: Literal["model", "best", "auto"] = "model"  # `auto`: `best`, unless nothing is trained.
    data: UiaData = dataclasses.field(default_factory=UiaData)
    model: UiaModel = dataclasses.field(default_factory=UiaModel)
    negatives: Negatives = dataclasses.field(default_factory=Negatives)
    evaluation: Evaluation = dataclasses.field(default_factory=Evaluation)
    personalization: Personalization = dataclasses.field(default_factory=Personalization)
    recipe: Literal["triples", "catalogue"] = "triples"
    frozen: bool = False  # Triples train heads on the untuned towers' vectors, not the towers.
    heads: Heads = dataclasses.field(default_factory=Heads)
    keywords: Keywords = dataclasses.field(default_factory=Keywords)
    refit: Refit = "always"
    previous: str | None = setting(None, execution=True)  # A workdir whose vectors may be reused.

    @property
    def lexical(self) -> Keywords:
        """The keyword settings, with `language=locale` resolved.

        Spanish and Japanese then need the Unicode analyser.
        """
        if self.keywords.language != "locale":
            return self.keywords
        analyser = self.keywords.analyser if self.data.locale.lower() == "us" else "unicode"
        return dataclasses.replace(self.keywords, language=self.data.locale, analyser=analyser)

    @property
    def serves_best(self) -> bool:
        return self.serve == "best" or (self.serve == "auto" and self.train.max_steps != 0)


def recommended() -> UiaConfig:
    """Return our recipe for a shop's own log."""
    return UiaConfig(
        precision="auto",
        recipe="catalogue",
        serve="auto",
        data=UiaData(max_per_query=None, max_per_anchor=None),
        model=UiaModel(
            backbone="sentence-transformers/all-MiniLM-L6-v2",
            shared_towers=True,
            pooling="auto",
            similarity="auto",
            dropout=0.0,
            max_tokens=256,
        ),
        negatives=Negatives(
            search="random", complement="random", min_list=0, pool=None, mask_false=True
        ),
        evaluation=Evaluation(exclude_self=True),
        train=TrainConfig(
            batch_size=64,
            learning_rate=6e-5,
            fresh_learning_rate=1e-4,
            epochs=3,
            cpu_minutes=8,
            budget="measured",
            validations=4,
            patience=2,
        ),
    )


# The paper's way to train. Fusion with BM25 would hide what a row changes.
PAPER = {"recipe": "triples", "serve": "model", "refit": "never"}


def _row(label: str, phases: int, changes: Mapping[str, object] = {}) -> Variant:
    """Return a row, which is tested against the unchanged model after as many phases."""
    against = "Phase1Only" if phases == 1 and changes else None
    return Variant(label, {**PAPER, "phases": phases, **changes}, against=against)


def _per_task(
    name: str, label: str, phases: int, changes: Mapping[str, object]
) -> dict[str, Variant]:
    return {
        f"{name}_{task}": _row(label, phases, {"data.tasks": (task,), **changes}) for task in TASKS
    }


NO_LABEL, HALF_QBE = {"model.task_label": False}, {"data.similar_share": 0.5}
DENOISED = {**NO_LABEL, "negatives.denoise": 0.1, "negatives.pool": None}
VARIANTS = {
    "full": _row("UIA", 2),
    "phase1_only": _row("Phase1Only", 1),
    "no_label": _row("No label", 2, NO_LABEL),
    "no_label_phase1": _row("No label, phase 1", 1, NO_LABEL),
    **_per_task("isolated", "IsolatedTasks", 1, {}),
    "half_qbe": _row("HalfQBE", 2, HALF_QBE),
    "half_qbe_phase1": _row("HalfQBE, phase 1", 1, HALF_QBE),
    "early_split": _row("Early Split", 1, {"data.split": "query"}),
    "random_negatives": dataclasses.replace(
        _row("Random QBE negatives", 2, {"negatives.similar": "random"}), in_paper=False
    ),
    "request_split": dataclasses.replace(
        _row("UIA, request split", 2, {"data.split": "request"}), in_paper=False
    ),
    "untuned": _row("Untuned backbone", 1, {"train.max_steps": 0}),
    **_per_task("dpr", "DPR", 1, NO_LABEL),
    **_per_task("ance", "ANCE", 2, NO_LABEL),
    **{
        name: dataclasses.replace(row, on_request=True)  # It needs a second pretrained model.
        for name, row in _per_task("rocketqa", "RocketQA's negatives", 2, DENOISED).items()
    },
}
