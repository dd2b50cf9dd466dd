"""`--mode=plan`: what a run or a study will cost, found by rehearsing it in a scratch folder."""

import contextlib
import dataclasses
import json
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence

import jax

from rankcore.config import RunConfig
from rankcore.evaluation.report import formats
from rankcore.io import files
from rankcore.run import logbook
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, hosts, progress, rehearsal
from rankjax import reporting
from rankjax.families import FAMILIES


@dataclasses.dataclass(frozen=True)
class Cost:
    """What one row needs, for all its phases together."""

    name: str
    steps: int
    device_bytes: int
    disk_bytes: int
    seconds: float
    data: str  # Its counts, in words.
    notes: list[str]


def _largest_file(folder: files.Path) -> int:
    if not folder.is_dir():
        return files.size(folder)
    return max(map(_largest_file, folder.iterdir()), default=0)


def _rehearse(name: str, config: RunConfig, workdir: Workdir) -> Cost:
    with rehearsal.begun() as plan:
        start = rehearsal.clock()
        found = FAMILIES[config.family].run(config, workdir)
        reporting.write_run(workdir, config, found, name)
        seconds = rehearsal.clock() - start
    if hosts.many() and not hosts.is_lead():  # The lead alone reports.
        return Cost(name, 0, 0, 0, seconds, "", [])
    steps = sum({record["phase"]: record["step"] for record in logbook.read(workdir)}.values())
    # Searching holds one model's weights on each device, and a share of the items' vectors.
    weights, vectors = (_largest_file(workdir / folder) for folder in ("weights", "index"))
    device_bytes = max(plan.device_bytes, weights + vectors // devices.count())
    disk_bytes = max(plan.peak_disk_bytes, files.size(workdir.path))
    limit = config.train.max_cpu_hours
    if devices.on_cpu() and limit is not None and seconds > 3600 * limit:
        plan.note("A CPU refuses to train for so long, unless --config.train.max_cpu_hours=None.")
    data = found.protocol.get("Data", "")
    return Cost(name, steps, device_bytes, disk_bytes, seconds, data, plan.notes)


@contextlib.contextmanager
def _scratch(workdir: Workdir) -> Iterator[files.Path]:
    """Yield a folder that is then removed. Many hosts need one that they share."""
    if hosts.many():
        folder = files.resolve(f"{workdir.path}-plan-{hosts.agree(uuid.uuid4().int % 2**31)}")
    else:
        folder = files.resolve(tempfile.mkdtemp(prefix="rankjax-plan-"))
    try:
        yield folder
    finally:
        files.remove(folder)


def costs(rows: Mapping[str, RunConfig], workdir: Workdir) -> list[Cost]:
    """Rehearse the rows in turn. As in a study, a later one reuses the stages that they share."""
    found = []
    first = next(iter(rows.values()))
    FAMILIES[first.family].fingerprint(first)  # It may download, which the run then need not.
    with _scratch(workdir) as folder:
        for number, (name, config) in enumerate(rows.items()):
            progress.say(f"== Planning {name}")
            if number:
                jax.clear_caches()  # As a study does between its rows.
            row = Workdir(folder / str(number), folder)
            found.append(_rehearse(name, config, row))
            files.remove(row / "index")
    return found


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def table(rows: Sequence[Cost]) -> str:
    """Return the plan for the terminal."""
    shown = list(rows)
    if len(rows) > 1:
        steps, disk, seconds = (
            sum(getattr(row, key) for row in rows) for key in ("steps", "disk_bytes", "seconds")
        )
        most = max(row.device_bytes for row in rows)
        shown.append(Cost("all rows", steps, most, disk, seconds, "", []))
    grid = [["row", "steps", "device memory", "disk", "time"]]
    for row in shown:
        sizes = map(_amount, (row.device_bytes, row.disk_bytes))
        grid.append([row.name, f"{row.steps:,}", *sizes, progress.duration(row.seconds)])
    data = dict.fromkeys(f"Data: {row.data}" for row in rows if row.data)
    notes = dict.fromkeys(note for row in rows for note in row.notes)
    if len(rows) > 1:
        notes["A row's time leaves out the stages that it takes from an earlier row."] = None
    return "\n".join([*data, *formats.aligned(grid), *notes])


def as_json(rows: Sequence[Cost]) -> str:
    return json.dumps({"rows": [dataclasses.asdict(row) for row in rows]}, indent=2)
