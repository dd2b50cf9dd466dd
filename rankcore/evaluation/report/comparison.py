"""The table of a run or study: every row against the main one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rankcore.evaluation import metrics, results
from rankcore.evaluation.report import statistics
from rankcore.run import logbook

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


class _System(NamedTuple):
    test_set: str
    seeds: list[metrics.PerQuery]


def _systems(runs: Sequence[Run]) -> dict[tuple[str, str], _System]:
    """By row and task. Baselines come last, each from the first run that has it."""
    systems: dict[tuple[str, str], _System] = {}
    sections = [(run.label, section) for run in runs for section in run.results.final()]
    for label, section in sections:
        system = systems.setdefault((label, section.task), _System(section.identity, []))
        system.seeds.append(section.systems[results.MODEL])
    for _, section in sections:
        for name, values in list(section.systems.items())[1:]:
            systems.setdefault((name, section.task), _System(section.identity, [values]))
    return systems


def _correct(cells: Sequence[Cell]) -> None:
    """Applies Holm's correction within each column of the table."""
    for column in {(cell.task, cell.metric) for cell in cells}:
        tested = [c for c in cells if (c.task, c.metric) == column and c.p_value is not None]
        corrected = statistics.holm([cell.p_value or 0 for cell in tested])
        for cell, p_value in zip(tested, corrected, strict=True):
            cell.p_value = p_value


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
            mean = float(values[defined].mean())
            bounds = statistics.interval(values[defined])
            cell = Cell(label, task, metric, int(defined.sum()), len(seeds), mean, *bounds, figure)
            cells.append(cell)
            if label == runs[0].label:
                main[task, metric] = identity, values
            elif (task, metric) in main and main[task, metric][0] == identity:
                differences = (values - main[task, metric][1])[defined]
                cell.difference = float(differences.mean())
                cell.p_value = statistics.paired_p(differences)
                cell.difference_low, cell.difference_high = statistics.interval(differences)
            else:
                cell.other_test_set = True
    _correct(cells)
    return cells


def by_task(cells: Sequence[Cell]) -> dict[str, dict[str, dict[str, Cell]]]:
    """task -> row -> metric -> cell"""
    nested: dict[str, dict[str, dict[str, Cell]]] = {}
    for cell in cells:
        nested.setdefault(cell.task, {}).setdefault(cell.label, {})[cell.metric] = cell
    return nested
