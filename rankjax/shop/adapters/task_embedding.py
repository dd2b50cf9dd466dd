"""UIA's task heads, trained on the pairs of a shop's log."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from rankcore.data.schema import TRAIN
from rankcore.data.tasks import Task
from rankcore.retrieval.base import Change, Proposal
from rankcore.retrieval.requests import Request
from rankcore.run.weights import WeightsId
from rankcore.runtime.devices import Params
from rankjax.shop.signals.learned_vectors import LearnedVectors, flat
from rankjax.shop.stage import Stage
from uia_jax.model import heads
from uia_jax.train import recipe
from uia_jax.train.settings import Fitting, Tuning


def _folded(params: Params, tasks: list[str]) -> dict[int | None, heads.Folded]:
    return {task: heads.Folded.of(params, task) for task in (None, *map(Task.named, tasks))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskEmbedding(LearnedVectors):
    """Scores by a head for each task over the text vectors. It is silent on untrained tasks."""

    name: ClassVar[str] = "task_embedding"
    title: ClassVar[str] = "UIA's task heads"

    tasks: list[str]
    cosine: bool

    @classmethod
    def of(cls, params: Params, text: np.ndarray, tasks: list[str], cosine: bool) -> Self:
        items = heads.Folded.of(params, None)(text, cosine)
        return cls(items, weights=flat(params), tasks=tasks, cosine=cosine)

    @property
    def _folded(self) -> dict[int | None, heads.Folded]:
        return self.memo(_folded, self._params, self.tasks)

    def _takes(self, request: Request) -> bool:
        return Task(request.task).label in self.tasks

    def _propose(self, requests: list[Request], depth: int) -> Iterator[Proposal]:
        vectors = np.stack([each.vector for each in requests])
        tasks = np.array([each.task for each in requests])
        for task in set(tasks.tolist()):
            vectors[tasks == task] = self._folded[task](vectors[tasks == task], self.cosine)
        return self._search(requests, list(vectors), depth)

    def update(self, change: Change) -> Self:
        return self.patched(change.rows, self._folded[None](change.vectors, self.cosine))


def _weights(stage: Stage) -> WeightsId:
    """Train the heads, or find them trained."""
    config, context = stage.text.config, stage.text.context
    fitting = Fitting(Tuning.of(config), config.heads)
    if stage.earlier:
        return recipe.refitted(context, fitting, _weights(stage.earlier))
    return recipe.catalogue(context, fitting, tunes_towers=False)


def trained_tasks(stage: Stage) -> list[str]:
    """Return the tasks that have pairs to train on."""
    pairs, config = stage.text.context.dataset, stage.config
    tasks = () if config.train.max_steps == 0 or config.heads.width is None else config.data.tasks
    return [task for task in tasks if len(pairs.rows(TRAIN, Task.named(task)))]


def train(stage: Stage) -> TaskEmbedding | None:
    if not trained_tasks(stage.earlier or stage):
        return None
    text = stage.text
    params = text.context.weights.load(text.config.model, _weights(stage))["heads"]
    return TaskEmbedding.of(
        params, stage.log.vectors, trained_tasks(stage), text.encoder.towers.cosine
    )


def minutes_left(stage: Stage) -> float | None:
    """Return what the heads leave of `train.cpu_minutes` for a model of the users' histories."""
    config = stage.config
    share = 1 - config.heads.time_share if trained_tasks(stage) else 1
    return config.train.cpu_minutes and share * config.train.cpu_minutes
