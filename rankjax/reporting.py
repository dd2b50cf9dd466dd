"""The report and closing lines of one run or of many."""

from collections.abc import Mapping, Sequence

from rankcore import config as configs
from rankcore.config import RunConfig
from rankcore.evaluation import results
from rankcore.evaluation.report import comparison, formats, verdict
from rankcore.evaluation.report.comparison import Cell, Run
from rankcore.io import files, records
from rankcore.run import logbook
from rankcore.run.workdir import Workdir
from rankcore.runtime import hosts
from rankcore.train import loop
from rankjax.families import FAMILIES
from rankjax.shop.signals import table

# The baselines that a shop could build in an afternoon, which a verdict must beat.
RIVALS = frozenset([*table.SIMPLE, "BM25", "Popularity", "Query clicks"])
LONGEST_TABLE = 15  # Of one run, in rows. A longer one keeps only the best simple rivals.


def label_of(config: RunConfig) -> str:
    """Return the paper's row that the config is, or else the model's name."""
    variants, values = list(FAMILIES[config.family].variants.values()), configs.flatten(config)

    def fits(variant: configs.Variant) -> bool:
        """Tell whether the config is this row, at any rate and budget but that of no steps."""
        defining = (
            k for k in variant.changes if k == "train.max_steps" or not k.startswith("train.")
        )
        return variant.in_paper and all(values[key] == variant.changes[key] for key in defining)

    return max(
        filter(fits, variants), key=lambda each: len(each.changes), default=variants[0]
    ).label


def run_of(workdir: Workdir, label: str, found: results.Results, against: str | None = None) -> Run:
    """Return a finished workdir as a row of a report."""
    log = logbook.read(workdir)
    logged = sorted({record["phase"] for record in log})
    finished = (
        number
        for number in logged
        if (workdir / f"weights/phase{number}" / records.MANIFEST).exists()
    )
    phases = [loop.summary(workdir, number) for number in finished]
    triples = phases[0].triples if phases else None
    seconds = [phase.seconds or 0 for phase in phases]
    hours = sum(seconds) / 3600 if phases and all(seconds) else None
    keeps_best = bool(phases) and workdir.record["config"]["train"]["keep"] == "best"
    at_start = keeps_best and not any(phase.best_step for phase in phases)
    # A reranker's report goes into a folder that is no workdir.
    seed = workdir.record["config"]["seed"] if (workdir / "config.json").exists() else 0
    name = workdir.path.name
    return Run(name, label, found, log, against, triples, hours, at_start, seed, RIVALS)


def summary(runs: Sequence[Run], cells: Sequence[Cell]) -> str:
    """Return the table and its verdict, for the terminal."""
    judged, heading = verdict.of(runs, cells), f"Results on {runs[0].results.final()[0].split}"
    if len(runs) == 1 and len({(cell.task, cell.label) for cell in cells}) > LONGEST_TABLE:
        best = {(each.task, each.rival.other) for each in judged.tasks if each.rival}
        cells = [c for c in cells if c.label == runs[0].label or (c.task, c.label) in best]
        heading += " (the report has more baselines)"
    return f"{heading}:\n{formats.plain(cells)}\n\n{verdict.plain(judged)}"


def write(
    folder: files.Path, config: RunConfig, runs: Sequence[Run], failures: Mapping[str, str] = {}
) -> str:
    """Write the report, and return the closing lines for the terminal."""
    from rankcore.evaluation.report import page  # Matplotlib is slow to import.

    family = FAMILIES[config.family]
    cells = comparison.compare(runs, family.published)
    page.write(folder, runs, cells, family.published_source, failures)
    return f"{summary(runs, cells)}\n\nReport: {folder / 'report.html'}"


def write_run(
    workdir: Workdir, config: RunConfig, found: results.Results, label: str | None = None
) -> str:
    """Write the report of one run into its workdir, and return the closing lines."""
    return write(workdir.path, config, [run_of(workdir, label or label_of(config), found)])


def show(text: str) -> None:
    if hosts.is_lead():
        print(text, flush=True)
