"""TensorFlow Datasets builders for ESCI and MIND, in ArrayRecord format and in file order."""

import os
from collections.abc import Iterator
from typing import Any, ClassVar

from rankcore.data import tables
from rankcore.data.tfds import tfds
from rankcore.errors import unknown
from uia_jax.config import UiaData
from uia_jax.data import esci
from unitrec_jax.data.readers import mind

__all__ = ["Esci", "Mind", "prepare"]

Examples = Iterator[tuple[int, dict[str, str]]]


def _info(builder: Any, columns: Any, description: str) -> Any:
    features = tfds.features.FeaturesDict({name: tfds.features.Text() for name in columns})
    return tfds.core.DatasetInfo(
        builder=builder, description=description, features=features, disable_shuffling=True
    )


class Esci(tfds.core.GeneratorBasedBuilder):
    """From the official parquet files in `folder`, which are downloaded if it is None."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=name) for name in ("examples", "products")
    ]

    def __init__(self, *, folder: str | None = None, **options: Any) -> None:
        self._folder = folder
        super().__init__(**{"file_format": "array_record", **options})

    @property
    def _table(self) -> str:
        return esci.EXAMPLES if self.builder_config.name == "examples" else esci.PRODUCTS

    def _info(self) -> Any:
        return _info(
            self,
            esci.COLUMNS[self._table],
            "Amazon's Shopping Queries Dataset (Reddy et al. 2022).",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Examples]:
        table = esci.read_table(esci.open_source(UiaData(path=self._folder)), self._table)
        return {"train": self._generate_examples(table)}

    def _generate_examples(self, table: tables.Table) -> Examples:
        for row in range(len(table)):
            yield (
                row,
                {c: table[c][row].as_py() if c in table else "" for c in esci.COLUMNS[self._table]},
            )


class Mind(tfds.core.GeneratorBasedBuilder):
    """From the zips or folders in `folder`; MIND's licence rules out a download."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [tfds.core.BuilderConfig(name=name) for name in mind.COLUMNS]

    def __init__(self, *, folder: str | None = None, **options: Any) -> None:
        self._folder = folder
        super().__init__(**{"file_format": "array_record", **options})

    def _info(self) -> Any:
        return _info(
            self,
            mind.COLUMNS[self.builder_config.name],
            "The Microsoft News Dataset (Wu et al. 2020).",
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Examples]:
        origin = mind.Files(self._folder)
        return {
            part: self._generate_examples(origin.rows(part, self.builder_config.name))
            for part in origin.parts
        }

    def _generate_examples(self, rows: mind.Rows) -> Examples:
        for number, (_, fields) in enumerate(rows):
            yield number, dict(zip(mind.COLUMNS[self.builder_config.name], fields, strict=False))


def prepare(name: str, folder: str | os.PathLike[str] | None = None) -> None:
    """Prepare `esci` or `mind` in TFDS's data folder, for `data.path=tfds:NAME`."""
    builders: dict[str, Any] = {"esci": Esci, "mind": Mind}
    if name not in builders:
        raise unknown("data set", name, builders)
    for config in builders[name].BUILDER_CONFIGS:
        builder = builders[name](folder=folder and os.fspath(folder), config=config.name)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
