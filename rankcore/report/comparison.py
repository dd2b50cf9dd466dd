"""The table of a run or study: every row against the main one."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from rankcore import logbook, results
from rankcore.report import statistics

SIGNIFICANCE = 0.05
Published = Mapping[tuple[str, str, str, str], float]  # (data set, row, task, metric) -> value


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    label: str  # Runs with one label are seeds of a row, or its separate tasks.
    results: results.Results
    log: list[logbook.Record]


@dataclasses.dataclass
class Cell:
    label: str
    task: str
    metric: str
    queries: int
    seeds: int
    mean: float
    low: float
    high: float
    published: float | None
    # Against the main row. None for that row, and for a row with another test set.
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    p_value: float | None = None
    other_test_set: bool = False

    @property
    def mark(self) -> str:
        significant = self.p_value is not None and self.p_value < SIGNIFICANCE
        return "†" if self.other_test_set else "*" if significant else ""


LEGEND = (
    "Brackets: 95% bootstrap interval over queries. *: differs from the first row (paired t-test, "
    "p < 0.05 after Holm's correction over the column). †: another test set, so not paired."
)


def _systems(
    runs: Sequence[Run],
) -> dict[tuple[str, str], tuple[str, list[dict[str, list[float]]]]]:
    """For each row and task, its test set's identity and each seed's values. Baselines last."""
    systems: dict[tuple[str, str], tuple[str, list[dict[str, list[float]]]]] = {}
    for run in runs:
        for section in run.results.final():
            systems.setdefault((run.label, section.task), (section.identity, []))[1].append(
                section.systems[results.MODEL]
            )
    for run in runs:
        for section in run.results.final():
            for name in list(section.systems)[1:]:
                systems.setdefault(
                    (name, section.task), (section.identity, [section.systems[name]])
                )
    return systems


def compare(runs: Sequence[Run], published: Published) -> list[Cell]:
    """The first run is the main row. Seeds are averaged query by query."""
    cells, data = [], runs[0].results.paper_data or ""
    main: dict[tuple[str, str], tuple[str, np.ndarray]] = {}
    for (label, task), (identity, seeds) in _systems(runs).items():
        for metric in seeds[0]:
            values = np.mean([seed[metric] for seed in seeds], axis=0)
            defined = ~np.isnan(values)
            if not defined.any():
                continue
            figure = published.get((data, label, task, metric))
            mean, bounds = float(values[defined].mean()), statistics.interval(values[defined])
            cells.append(
                cell := Cell(
                    label, task, metric, int(defined.sum()), len(seeds), mean, *bounds, figure
                )
            )
            if label == runs[0].label:
                main[task, metric] = identity, values
            elif (task, metric) in main and main[task, metric][0] == identity:
                differences = (values - main[task, metric][1])[defined]
                cell.difference, cell.p_value = (
                    float(differences.mean()),
                    statistics.paired_p(differences),
                )
                cell.difference_low, cell.difference_high = statistics.interval(differences)
            else:
                cell.other_test_set = True
    for column in main:
        tested = [
            cell
            for cell in cells
            if (cell.task, cell.metric) == column and cell.p_value is not None
        ]
        for cell, corrected in zip(
            tested, statistics.holm([c.p_value or 0 for c in tested]), strict=True
        ):
            cell.p_value = corrected
    return cells


def by_task(cells: Sequence[Cell]) -> dict[str, dict[str, dict[str, Cell]]]:
    """task -> row -> metric -> cell"""
    nested: dict[str, dict[str, dict[str, Cell]]] = {}
    for cell in cells:
        nested.setdefault(cell.task, {}).setdefault(cell.label, {})[cell.metric] = cell
    return nested
