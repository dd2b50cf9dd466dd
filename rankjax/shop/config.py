"""The shop's settings. The defaults are the recommended ones."""

import dataclasses
from typing import Literal

from rankcore.config import DataConfig, RunConfig, TrainConfig, setting
from rankcore.config.evaluation import Evaluation, Refit
from rankcore.config.lexical import Keywords
from rankcore.data.schema import TASKS
from rankjax.shop.adapters.settings import JointSettings, NextItemSettings, recommended_training


@dataclasses.dataclass
class ShopData(DataConfig):
    """Where the log lies, how it is split, and which of its pairs the task embedding learns."""

    split: Literal["auto", "given", "time", "recency", "request", "triple", "query"] = "auto"
    split_seed: int = setting(4680, low=0)
    tasks: tuple[Literal["search", "similar", "complement"], ...] = TASKS  # type: ignore[assignment]
    max_per_query: int | None = setting(None, low=1)  # Training positives kept per request.
    max_per_anchor: int | None = setting(None, low=1)
    similar_share: float = setting(1.0, low=0, high=1)
    drop_identical: bool = True  # Training pairs whose two items have one text.


@dataclasses.dataclass
class TextSettings:
    """The encoder of items and queries, which is not tuned."""

    backbone: str = "sentence-transformers/all-MiniLM-L6-v2"
    pooling: Literal["auto", "cls", "mean"] = "auto"
    similarity: Literal["auto", "dot", "cosine"] = "auto"
    cosine_scale: float = setting(20.0, low=0)
    task_label: bool = True  # False gives all tasks one head.
    max_tokens: int = setting(256, low=16)
    max_item_tokens: int = setting(256, low=16)


@dataclasses.dataclass
class HeadSettings:
    """The networks of the task embedding."""

    # Of the hidden layer; 0 keeps the heads linear. By default only labelled pairs get heads.
    width: int | None = setting(None, low=0)
    batch_size: int = setting(512, low=1)
    items: int = setting(2048, low=2)  # That a batch's requests are scored against.
    learning_rate: float = setting(1e-2, low=0)
    epochs: int = setting(40, low=1)
    noise: float = setting(0.4, low=0)
    search_scale: float = setting(1.5, low=0)
    time_share: float = setting(0.4, low=0, high=1)  # Of `train.cpu_minutes`.


def _training() -> TrainConfig:
    """Return the joint model's training, whose budget the task heads share."""
    return dataclasses.replace(recommended_training(cpu_minutes=9), budget="measured", patience=2)


def _evaluation() -> Evaluation:
    return Evaluation(exclude_self=True, max_requests=25_000, max_validation_requests=3000)


@dataclasses.dataclass
class ShopConfig(RunConfig):
    """Search, shelves and recommendations from one log."""

    family = "shop"

    precision: Literal["auto", "float32", "bfloat16"] | None = setting("auto", execution=True)
    train: TrainConfig = dataclasses.field(default_factory=_training)
    data: ShopData = dataclasses.field(default_factory=ShopData)
    model: TextSettings = dataclasses.field(default_factory=TextSettings)
    heads: HeadSettings = dataclasses.field(default_factory=HeadSettings)
    keywords: Keywords = dataclasses.field(default_factory=Keywords)
    evaluation: Evaluation = dataclasses.field(default_factory=_evaluation)
    joint: JointSettings = dataclasses.field(default_factory=JointSettings)
    next_item: NextItemSettings = dataclasses.field(default_factory=NextItemSettings)
    next_item_epochs: int = setting(10, low=0)
    extra_signals: tuple[str, ...] = ()  # Those of the table that are fitted only on request.
    repeats: bool | None = None  # What `recommend` does unless it is told. Default: as the log.
    refit: Refit = "always"
    previous: str | None = setting(None, execution=True)  # A workdir whose vectors may be reused.


def recommended() -> ShopConfig:
    return ShopConfig()
