"""What a workdir serves: the weights, blends, settings and catalogue named by `serving.json`."""

import dataclasses
from collections.abc import Mapping

from rankcore.io import records
from rankcore.run import indexes, preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.signals import SIGNALS, Signal
from rankcore.signals.blend import Weights
from rankcore.signals.requests import TASK_NAMES, Histories
from uia_jax.config import UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.evaluation.queries import Judging
from uia_jax.model.encoder import Encoder
from uia_jax.model.personal_network import PersonalSpec
from uia_jax.rank.personal import Personal
from uia_jax.rank.retrieval import Retriever, Settings

HISTORIES = "histories"


def save(
    workdir: Workdir, retriever: Retriever, weights: Mapping[str, str], description: str
) -> None:
    """`weights` names the stored `towers`, and the `personal` network if there is one."""
    indexes.save(workdir, 0, retriever.catalogue)
    record = {
        "description": description,
        "weights": dict(weights),
        "task_label": retriever.encoder.model.task_label,
        "settings": dataclasses.asdict(retriever.settings),
        "personal": dataclasses.asdict(retriever.personal.spec) if retriever.personal else None,
        "blends": [
            {"task": TASK_NAMES[task], "personal": personal, **blend.stored()}
            for (task, personal), blend in retriever.blends.items()
        ],
        "generation": 0,
        "evaluated": None,
    }
    workdir.serve(record)


def load(
    config: UiaConfig,
    workdir: Workdir,
    generation: int | None = None,
    signals: Mapping[str, type[Signal]] = SIGNALS,
) -> Retriever:
    record = workdir.serving
    params = {
        part: devices.replicate(workdir.load_weights(n)) for part, n in record["weights"].items()
    }
    model = dataclasses.replace(config.model, task_label=record["task_label"])
    # Whoever opens an import may choose its settings.
    stored = None if workdir.imported else record["settings"]
    personal = record["personal"]
    return Retriever(
        Encoder(model, workdir.backbone, params["towers"], config.execution),
        indexes.load(workdir, record["generation"] if generation is None else generation, signals),
        Settings(**stored) if stored else Judging.of(config).retrieval,
        Personal(PersonalSpec(**personal), params["personal"]) if personal else None,
        {
            (TASK_NAMES.index(b["task"]), b["personal"]): Weights(b["weights"])
            for b in record["blends"]
        },
    )


def save_histories(workdir: Workdir, dataset: Dataset) -> None:
    records.save(workdir / HISTORIES, Histories.of(dataset.items, dataset.events))


def load_histories(workdir: Workdir) -> Histories:
    """Their items are rows of the catalogue that the model was trained on."""
    if (workdir / HISTORIES / records.MANIFEST).exists():
        return records.load(workdir / HISTORIES, Histories)
    dataset = records.load(workdir / preparation.STAGE, Dataset)  # Format 1 has them only here.
    return Histories.of(dataset.items, dataset.events)
