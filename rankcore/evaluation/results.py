"""What an evaluation found: per-query values, the leak audit and examples, as stored."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rankcore.evaluation import metrics
from rankcore.io import files
from rankcore.run.workdir import Workdir

MODEL = "model"
EXAMPLES_SHOWN = 3
RESULTS_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Section:
    """One task on one split."""

    split: str
    task: str
    identity: str  # Equal only for the same queries with the same answers, in the same order.
    systems: dict[str, metrics.PerQuery]  # MODEL first, then its baselines.
    audit: dict[str, dict[str, Any]]
    examples: dict[str, list[dict[str, Any]]]
    # For each system, nDCG@10 on each kind of item, and its coverage.
    reach: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Results:
    sections: list[Section]
    protocol: dict[str, str]
    paper_data: str | None = None  # The paper's data set, if this is a run on it.

    def metrics(self) -> dict[str, dict[str, dict[str, float]]]:
        table: dict[str, dict[str, dict[str, float]]] = {}
        for section in self.sections:
            means = metrics.means(section.systems[MODEL])
            table.setdefault(section.split, {})[section.task] = means
        return table

    def final(self) -> list[Section]:
        """The test sections, or the validation ones where there are none."""
        return [s for s in self.sections if s.split == "test"] or self.sections


def audit(
    seen: Mapping[str, np.ndarray],
    ranks: Sequence[np.ndarray],
    measures: Mapping[str, metrics.Metric],
) -> dict[str, dict[str, Any]]:
    """For each kind of overlap with training, its share of the pairs and the metrics on each side.

    `seen` flags the pairs in the order of `ranks`. On one side, only its pairs count as relevant.
    """
    ends = np.cumsum([len(query) for query in ranks])[:-1]

    def side(flags: np.ndarray) -> dict[str, float]:
        parts = (query[keep] for query, keep in zip(ranks, np.split(flags, ends), strict=True))
        return metrics.means(metrics.per_query(measures, [part for part in parts if len(part)]))

    return {
        kind: {"share": float(flags.mean()), "seen": side(flags), "unseen": side(~flags)}
        for kind, flags in seen.items()
    }


def examples(
    scores: Sequence[float], describe: Callable[[int], dict[str, Any]]
) -> dict[str, list[dict[str, Any]]]:
    """The best and worst queries. `describe` gives a query's `request`, `wanted` and `results`."""
    order = metrics.order_by_score(np.array(scores)).tolist()
    ends = {"best": order[:EXAMPLES_SHOWN], "worst": order[::-1][:EXAMPLES_SHOWN]}
    return {end: [{"score": scores[q], **describe(q)} for q in ends[end]] for end in ends}


def save(workdir: Workdir, results: Results) -> None:
    stored = {**vars(results), "sections": [vars(section) for section in results.sections]}
    files.write_json(workdir / "results.json", stored, indent=None)
    files.write_json(workdir / "metrics.json", results.metrics())


def stored(workdir: Workdir) -> Results | None:
    """None if the evaluation has not finished, or its files are damaged."""
    try:
        path = workdir / "metrics.json"
        finished = files.exists(path) and files.read_json(path)
        return load(workdir) if finished else None
    except files.Damaged:
        return None


def load(workdir: Workdir) -> Results:
    stored = files.read_json(workdir / "results.json")
    return Results(**{**stored, "sections": [Section(**s) for s in stored["sections"]]})
