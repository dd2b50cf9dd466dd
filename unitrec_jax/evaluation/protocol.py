"""The paper's evaluation protocol, the leak audit, and MIND's leaderboard file."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankcore.evaluation import metrics, results, trec
from rankcore.io import files
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.runtime.devices import Params
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.corpus import Corpus, Impressions
from unitrec_jax.model.queries import Model, Query
from unitrec_jax.rank import fusion

TASK = "recommend"
PAPER_DATA = {"mind": "NewsRec", "quote": "QuoteRec", "engage": "EngageRec"}
MIND_SMALL_TEST_IMPRESSIONS = 73_152
MEASURES: dict[str, metrics.Metric] = {
    "mrr": metrics.all_clicks_mrr,
    **{f"ndcg@{k}": functools.partial(metrics.ndcg, k=k) for k in (5, 10)},
    **{f"hr@{k}": functools.partial(metrics.hit_ratio, k=k) for k in (1, 5, 10)},
}

# The fused scores of some rows of a split.
Scorer = Callable[[Impressions, Sequence[int]], list[np.ndarray]]


def scorer(
    config: UnitrecConfig, corpus: Corpus, model: Model, params: Params, block: int
) -> Scorer:
    def score(split: Impressions, rows: Sequence[int]) -> list[np.ndarray]:
        fused = []
        for part in progress.blocks(len(rows), block, "Scoring"):
            queries = [
                Query.of(corpus, split.histories[row], split.candidates(row)) for row in rows[part]
            ]
            fused += [
                fusion.fuse(each, config.model.fusion) for each in model.score(params, queries)
            ]
        return fused

    return score


def sample(split: Impressions, *limits: int | None) -> list[int]:
    """All rows, or as many as the lowest limit; the same ones for every seed."""
    limit = min(filter(None, limits), default=None)
    return sorted(np.random.default_rng(0).permutation(len(split))[:limit].tolist())


def _ranks(
    split: Impressions, rows: Sequence[int], scores: Sequence[np.ndarray]
) -> list[np.ndarray]:
    orders = map(metrics.order_by_score, scores)
    return [
        metrics.ranks_of(split.positives[row], order)
        for row, order in zip(rows, orders, strict=True)
    ]


def measure(
    split: Impressions, rows: Sequence[int], scores: Sequence[np.ndarray]
) -> metrics.PerQuery:
    ranks = _ranks(split, rows, scores)
    auc = [metrics.auc(query, len(each)) for query, each in zip(ranks, scores, strict=True)]
    return {"auc": auc, **metrics.per_query(MEASURES, ranks)}


def selection_score(values: metrics.PerQuery) -> float:
    """The authors' mix of all the metrics, by which they choose a checkpoint."""
    m = metrics.means(values)
    ndcg, hits = (m["ndcg@5"] + m["ndcg@10"]) / 2, (2 * m["hr@1"] + m["hr@5"] + m["hr@10"]) / 4
    return (m.get("auc", 0) + m["mrr"] + ndcg + hits) / 4


def _clicks(corpus: Corpus) -> np.ndarray:
    """How often each entry was clicked in training."""
    clicked = [corpus.train.clicked(row) for row in range(len(corpus.train))]
    return np.bincount(
        np.concatenate([np.zeros(0, np.int32), *clicked]), minlength=len(corpus.entries)
    )


def seen_in_training(
    corpus: Corpus, split: Impressions, rows: Sequence[int]
) -> dict[str, np.ndarray]:
    """For each click, which of its parts training has. Texts are compared, not ids."""
    content = [entry.tobytes() for entry in corpus.entries]

    def parts(impressions: Impressions, numbers: Sequence[int]) -> list[dict[str, Any]]:
        found = []
        for row in numbers:
            history = [content[e] for e in impressions.histories[row]]
            user = impressions.users[row].as_py()
            request, last = hash(tuple(history)), history[-1] if history else None
            for target in (content[entry] for entry in impressions.clicked(row)):
                found.append(
                    {
                        "request": request,
                        "target": target,
                        "pair": (request, target),
                        "step": (last, target),
                        "source": user,
                    }
                )
        return found

    trained, asked = parts(corpus.train, range(len(corpus.train))), parts(split, rows)
    known = {kind: {click[kind] for click in trained} - {""} for kind in asked[0]}
    seen = {
        kind: [click[kind] in known[kind] for click in asked]
        for kind in ("request", "target", "pair")
    }
    seen["reverse pair"] = [click["step"][::-1] in known["step"] for click in asked]
    if known["source"]:
        seen["source"] = [click["source"] in known["source"] for click in asked]
    return {kind: np.array(flags) for kind, flags in seen.items()}


def _unique(names: Sequence[str]) -> list[str]:
    """TREC files need distinct names, which a data set does not promise."""
    if len(set(names)) == len(names):
        return list(names)
    return [f"{name}#{at}" for at, name in enumerate(names)]


def _section(
    corpus: Corpus, name: str, rows: list[int], score: Scorer, folder: files.Path
) -> results.Section:
    split: Impressions = getattr(corpus, name)
    scores, clicks = score(split, rows), _clicks(corpus)
    queries = _unique(split.names.take(rows).to_pylist())

    def ids(query: int, places: np.ndarray) -> list[str]:
        names = _unique(corpus.names.take(split.candidates(rows[query])).to_pylist())
        return [names[place] for place in places]

    answers = [(query, ids(at, split.positives[rows[at]])) for at, query in enumerate(queries)]
    orders = [metrics.order_by_score(each) for each in scores]
    trec.write_qrels(folder / f"{name}.{TASK}.qrels", answers)
    trec.write_run(
        folder / f"{name}.{TASK}.run",
        ((queries[q], ids(q, o), scores[q][o]) for q, o in enumerate(orders)),
    )

    def describe(query: int) -> dict[str, Any]:
        row, shown = rows[query], orders[query][: results.RESULTS_SHOWN]
        return {
            "request": " → ".join(map(corpus.text, split.histories[row][-3:])) or "(no history)",
            "wanted": [corpus.text(entry) for entry in split.clicked(row)[: results.RESULTS_SHOWN]],
            "results": [
                (corpus.text(split.candidates(row)[at]), at in split.positives[row]) for at in shown
            ],
        }

    systems = {
        results.MODEL: measure(split, rows, scores),
        "Popularity": measure(split, rows, [clicks[split.candidates(row)] for row in rows]),
    }
    audit = results.audit(
        seen_in_training(corpus, split, rows), _ranks(split, rows, scores), MEASURES
    )
    examples = results.examples(systems[results.MODEL]["mrr"], describe)
    return results.Section(name, TASK, files.digest(answers), systems, audit, examples)


def write_leaderboard(path: files.Path, split: Impressions, score: Scorer) -> None:
    """MIND's prediction file: each impression's id, and the rank of each of its candidates."""
    with files.writing(path) as file:
        for name, scores in zip(
            split.names.to_pylist(), score(split, range(len(split))), strict=True
        ):
            ranks = np.argsort(metrics.order_by_score(scores)) + 1
            file.write(f"{name} [{','.join(map(str, ranks))}]\n".encode())
    progress.say(f"Wrote the leaderboard's file: {path}")


def protocol(corpus: Corpus, config: UnitrecConfig) -> dict[str, str]:
    own = f"The next item and {config.data.candidates - 1} others, drawn by popularity."
    return {
        "Data": f"{len(corpus.train):,} train, {len(corpus.valid):,} valid "
        f"and {len(corpus.test):,} test impressions.",
        "Left out": "; ".join(f"{count:,} {reason}" for reason, count in corpus.dropped.items())
        or "nothing",
        "Split": "As given, or each user's last moment tests and the one before validates."
        if config.data.format == "own"
        else "The authors'.",
        "Pool": own if config.data.format == "own" else "Each impression's own candidates.",
        "Filtering": "None.",
        "Metrics": "auc: share of click and non-click pairs in order. "
        "mrr: mean reciprocal rank of all clicks. "
        "ndcg: binary gains, log2 discount. hr@k: share of the clicks in the top k. "
        "Ties go to the earlier candidate.",
    }


def _paper_data(corpus: Corpus, config: UnitrecConfig) -> str | None:
    """Other data comes in MIND's layout too, and the paper's figures do not apply to it."""
    if config.data.format == "mind" and len(corpus.test) != MIND_SMALL_TEST_IMPRESSIONS:
        return None
    return PAPER_DATA.get(config.data.format)


def evaluate(
    config: UnitrecConfig, corpus: Corpus, score: Scorer, workdir: Workdir
) -> results.Results:
    options, sections = config.evaluation, []
    for name, limits in [("valid", [options.max_validation_queries]), ("test", [])]:
        if rows := sample(getattr(corpus, name), options.max_queries, *limits):
            sections.append(_section(corpus, name, rows, score, workdir / "rankings"))
        else:
            progress.say(f"Skipping {name}: it has no impressions.")
    if len(corpus.unlabelled):
        write_leaderboard(workdir / "prediction.txt", corpus.unlabelled, score)
    served = {"Served": workdir.serving["description"]}
    found = results.Results(
        sections, served | protocol(corpus, config), _paper_data(corpus, config)
    )
    results.save(workdir, found)
    return found
