"""What a workdir serves: the weights, blends and catalogue named by `serving.json`."""

import dataclasses
from collections.abc import Mapping

from rankcore import config as configs
from rankcore.data.schema import TASKS
from rankcore.io import files
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from uia_jax.config import UiaConfig
from uia_jax.model.encoder import Encoder
from uia_jax.model.personal_network import PersonalSpec
from uia_jax.rank import catalogue
from uia_jax.rank.blending import Blend
from uia_jax.rank.retrieval import Personal, Retriever


def unlabelled(config: UiaConfig) -> UiaConfig:
    """An untuned backbone knows nothing of task labels, so it gets none."""
    return configs.override(config, {"model.task_label": False})


def save(
    workdir: Workdir, retriever: Retriever, weights: Mapping[str, str], description: str
) -> None:
    """`weights` names the stored `towers`, and the `personal` network if there is one."""
    catalogue.save(workdir, 0, retriever.catalogue)
    record = {
        "description": description,
        "weights": dict(weights),
        "task_label": retriever.encoder.config.model.task_label,
        "personal": dataclasses.asdict(retriever.personal.spec) if retriever.personal else None,
        "blends": [
            {"task": TASKS[task], "personal": personal, "weights": blend._asdict()}
            for (task, personal), blend in retriever.blends.items()
        ],
        "generation": 0,
    }
    files.write_json(workdir / "serving.json", record)


def load(config: UiaConfig, workdir: Workdir, generation: int | None = None) -> Retriever:
    record = workdir.serving
    params = {
        part: devices.replicate(workdir.load_weights(n)) for part, n in record["weights"].items()
    }
    config = config if record["task_label"] else unlabelled(config)
    return Retriever(
        Encoder(config, workdir.backbone, params["towers"]),
        catalogue.load(workdir, record["generation"] if generation is None else generation),
        Personal(PersonalSpec(**record["personal"]), params["personal"])
        if record["personal"]
        else None,
        {(TASKS.index(b["task"]), b["personal"]): Blend(**b["weights"]) for b in record["blends"]},
    )
