"""UniTRec's settings. What the authors set defaults to their value for NewsRec."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from rankcore.config import DataConfig, RunConfig, TrainConfig, Variant, setting

Architecture = Literal[
    "unitrec", "gru4rec", "sasrec", "bert4rec", "sim", "unbert", "embedding", "next_item"
]


@dataclasses.dataclass
class UnitrecData(DataConfig):
    """Which data set to read, and how own data becomes impressions."""

    format: Literal["own", "mind", "quote", "engage"] = "mind"
    subreddit: Literal["technology", "funny", "todayilearned"] = "technology"
    candidates: int = setting(20, low=2)  # Own data: the next item and the others drawn beside it.
    max_turns: int = setting(50, low=1)  # Own data: the latest events that form a history.


@dataclasses.dataclass
class UnitrecModel:
    """Which model ranks, and how much of each text it reads."""

    architecture: Architecture = "unitrec"
    backbone: str = "facebook/bart-base"
    pretrained: bool = True
    local_layers: int | None = setting(3, low=0)  # None: every encoder layer.
    discriminative: bool = True
    perplexity: bool = True
    fusion: Literal["softmax", "ranks", "harmonic", "weighted"] = "softmax"
    max_temperature: float = setting(100.0, low=1)
    history_tokens: int = setting(1024, low=2)
    candidate_tokens: int = setting(64, low=2)
    baseline_backbone: str = "roberta-base"
    embedding_backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    item_tokens: int | None = setting(None, low=1)  # Read of each turn and candidate.
    frozen_layers: int | None = setting(None, low=0)  # Of each side, with the embeddings.
    similarity: bool = False  # A third score for the `weighted` fusion.
    loss: str = "softmax"  # Or `margin`, or the user's `module:function`.
    margin: float = setting(1.0, low=0)  # Of the `margin` loss, in logits.


@dataclasses.dataclass
class BaselineSettings:
    """Our changes to the paper's baselines, which let them learn on a CPU."""

    residual: bool = False  # Start as the backbone's cosine, with all that is added at zero.
    frozen: bool = False  # The backbone of those that encode each item alone.


@dataclasses.dataclass
class NextItemSettings:
    """The next-item model's sizes and regularisation."""

    width: int = setting(192, low=2)
    layers: int = setting(2, low=1)
    dropout: float = setting(0.2, low=0, high=0.95)
    input_dropout: float = setting(0.3, low=0, high=0.95)
    id_dropout: float = setting(0.1, low=0, high=0.95)  # Items that a step knows by text alone.
    content: bool = True  # False: ids alone, which is SASRec.
    turns: int = setting(50, low=1)  # The latest moments that are read.
    negatives: int = setting(1024, low=1)  # Shared by a batch; all items if there are fewer.
    repeats: bool = False  # Whether it learns how likely an item of the history is to come again.
    train_on_valid: bool = False  # The evaluated model learns `valid`, and only `test` is scored.


@dataclasses.dataclass
class Evaluation:
    """Which impressions are scored, and against which candidates."""

    max_queries: int | None = setting(None, low=1)  # Per split.
    max_validation_queries: int | None = setting(None, low=1)
    candidates: Literal["given", "all"] = "given"


def paper_training(
    batch_size: int = 128, learning_rate: float = 4e-5, epochs: int = 2
) -> TrainConfig:
    """Return the authors' optimiser settings. `batch_size` is global: their two GPUs together."""
    return TrainConfig(
        batch_size=batch_size,
        learning_rate=learning_rate,
        epochs=epochs,
        warmup_share=0.05,
        schedule="cosine",
        beta2=0.98,
        epsilon=1e-7,
        weight_decay=0.0,
    )


def next_item_training() -> TrainConfig:
    """Return the next-item model's optimiser settings, whose `batch_size` counts histories."""
    return TrainConfig(
        batch_size=128,
        learning_rate=4e-3,
        epochs=12,
        cpu_minutes=20,
        warmup_share=0.05,
        beta2=0.98,
        weight_decay=2.0,
        validations=5,
    )


@dataclasses.dataclass
class UnitrecConfig(RunConfig):
    """The settings of UniTRec, of its baselines and of the next-item model."""

    family = "unitrec"

    negatives: int = setting(4, low=1)
    train: TrainConfig = dataclasses.field(default_factory=paper_training)
    data: UnitrecData = dataclasses.field(default_factory=UnitrecData)
    model: UnitrecModel = dataclasses.field(default_factory=UnitrecModel)
    evaluation: Evaluation = dataclasses.field(default_factory=Evaluation)
    baseline: BaselineSettings = dataclasses.field(default_factory=BaselineSettings)
    next_item: NextItemSettings = dataclasses.field(default_factory=NextItemSettings)
    # Whether the next-item model that is served goes on to learn the held-out events too.
    refit: Literal["always", "never"] = "always"

    @property
    def weighs(self) -> bool:
        """Whether validation chooses the weights of UniTRec's scores."""
        return self.model.architecture == "unitrec" and self.model.fusion == "weighted"

    @property
    def trains_on_valid(self) -> bool:
        return self.model.architecture == "next_item" and self.next_item.train_on_valid

    @property
    def backbone(self) -> str:
        """The pretrained model that this architecture starts from."""
        model = self.model
        own = dict.fromkeys(("embedding", "next_item"), model.embedding_backbone)
        own["unitrec"] = model.backbone
        return own.get(model.architecture, model.baseline_backbone)


def recommended() -> UnitrecConfig:
    """Return our recipe for a shop's own log."""
    return UnitrecConfig(
        precision="auto",
        data=UnitrecData(format="own"),
        model=UnitrecModel(
            fusion="weighted",
            history_tokens=256,
            baseline_backbone=UnitrecModel.embedding_backbone,
            item_tokens=16,
            frozen_layers=0,
            similarity=True,
        ),
        baseline=BaselineSettings(residual=True, frozen=True),
        negatives=3,
        train=dataclasses.replace(
            paper_training(batch_size=8, learning_rate=5e-5),
            cpu_minutes=15,
            fresh_learning_rate=1e-3,
        ),
        evaluation=Evaluation(max_queries=2000, max_validation_queries=300),
    )


def _row(label: str, changes: Mapping[str, object] = {}) -> Variant:
    """Make a study's row of BART alone: the similarity score would hide what a row changes."""
    return Variant(label, {"model.similarity": False, **changes})


def _baseline(
    label: str, architecture: Architecture, changes: Mapping[str, object] = {}
) -> Variant:
    return Variant(label, {"model.architecture": architecture, "model.loss": "softmax", **changes})


def _next_item() -> Variant:
    """Make the next-item model's row, with its own recipe: none of its weights are pretrained."""
    recipe, usual = vars(next_item_training()), vars(recommended().train)
    changes = {f"train.{key}": value for key, value in recipe.items() if value != usual[key]}
    return _baseline("Next-item model", "next_item", changes)


VARIANTS = {
    "full": _row("UniTRec"),
    "no_bart_init": _row("No BART initialisation", {"model.pretrained": False}),
    "no_local": _row("No local attention", {"model.local_layers": 0}),
    "no_global": _row("No global attention", {"model.local_layers": None}),
    "discriminative_only": _row("Discriminative score only", {"model.perplexity": False}),
    "perplexity_only": _row("Perplexity score only", {"model.discriminative": False}),
    "gru4rec": _baseline("GRU4Rec", "gru4rec"),
    "sasrec": _baseline("SASRec", "sasrec"),
    "bert4rec": _baseline("BERT4Rec", "bert4rec"),
    "roberta_sim": _baseline("RoBERTa-Sim", "sim"),
    "unbert": _baseline("UNBERT", "unbert"),
    "untuned_embedding": _baseline("Untuned embedding", "embedding", {"train.max_steps": 0}),
    "next_item": _next_item(),
}
