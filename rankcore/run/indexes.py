"""A workdir's catalogues. Each change makes a new generation, so none is ever half done.

Generation 0 is the catalogue on which `evaluate` scores.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from rankcore.data.schema import Items
from rankcore.io import files, records
from rankcore.run import migrations
from rankcore.run.workdir import Workdir
from rankcore.signals import SIGNALS, Signal
from rankcore.signals.catalogue import Catalogue
from rankcore.signals.requests import NO_ROWS


@dataclasses.dataclass(frozen=True)
class _Stamped(Catalogue):
    format_version: int = migrations.FORMAT_VERSION


def save(workdir: Workdir, generation: int, catalogue: Catalogue) -> None:
    fields = {field.name: getattr(catalogue, field.name) for field in dataclasses.fields(catalogue)}
    records.save(workdir / f"index/{generation}", _Stamped(**fields))


def load(
    workdir: Workdir, generation: int, kinds: Mapping[str, type[Signal]] = SIGNALS
) -> Catalogue:
    folder = workdir / f"index/{generation}"
    stored = migrations.current("catalogue", files.read_json(folder / records.MANIFEST))
    return Catalogue(
        records.decode(folder, Items, stored["items"]),
        {name: records.decode(folder, kinds[name], s) for name, s in stored["signals"].items()},
        records.decode(folder, np.ndarray, stored["origin"]),
        records.decode(folder, np.ndarray, stored["removed"]) if "removed" in stored else NO_ROWS,
    )


def publish(workdir: Workdir, catalogue: Catalogue) -> None:
    serving = workdir.serving
    previous = serving["generation"]
    save(workdir, previous + 1, catalogue)
    workdir.serve(serving | {"generation": previous + 1})
    if previous:
        files.remove(workdir / f"index/{previous}")
