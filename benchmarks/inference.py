"""Our side of indexing and search, and the jobs that the peers get too."""

import numpy as np

import rankjax
from benchmarks import agreement, peers, shapes
from benchmarks.turns import Side
from rankcore.io import records
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankjax import settings
from uia_jax.config import recommended
from uia_jax.data import dataset


def _some(texts: list[str], count: int | None) -> list[str]:
    return [texts[n] for n in np.random.default_rng(0).permutation(len(texts))[:count]]


def indexing_job(data: str | None, items: int | None) -> peers.Job:
    """Return the job of encoding a data set's items, or generated ones."""
    config = recommended()
    if data:
        config.data.path, backbone = data, config.model.backbone
        texts = dataset.read_items(dataset.open_source(config.data), config.data).texts.to_pylist()
    else:
        backbone, texts = shapes.random_backbone("minilm"), shapes.texts(items or 7266, 19)
    return peers.Job(backbone, config.model.max_item_tokens, _some(texts, items))


def indexing(_: str, job: peers.Job) -> Side:
    """Time texts to vectors, tokenizing included, on the engine that a large catalogue gets."""
    encoder = agreement.untuned(job.backbone, "auto", precision=None)
    tokens = encoder.tokenize(job.texts)
    engine = encoder.choose_engine(encoder.tokenize(np.resize(job.texts, 10_000).tolist()))
    real = np.minimum(tokens.lengths + 2, job.max_tokens).sum()
    return Side(
        lambda: encoder.item_texts(job.texts[: peers.CHECKED_TEXTS]),
        lambda _: encoder.item_texts(job.texts),
        (0,) if engine == "jax" else (),
        float(real * encoder.towers.spec.flops_per_token),
        f"engine {engine}",
    )


def search_job(workdir: str, queries: int) -> peers.Job:
    """Return the job of searching a workdir's own catalogue with its own queries."""
    opened = Workdir(workdir)
    model = settings.stored(opened, {}).model  # type: ignore[attr-defined]
    data = records.load(opened / preparation.STAGE, dataset.Dataset)
    asked = _some(data.events.queries.to_pylist(), None)
    if not asked:
        raise SystemExit(f"{workdir} was trained without search queries.")
    texts = data.items.texts.to_pylist()
    return peers.Job(model.backbone, model.max_tokens, texts, asked, workdir, queries)


def search(_: str, job: peers.Job) -> Side:
    """Time one search at a time with all that the workdir serves, keywords included."""
    assert job.workdir
    ranker = rankjax.load(job.workdir)
    assert isinstance(ranker, rankjax.UiaRanker)

    def top(query: str) -> list:
        return ranker.search([query], peers.K)[0]

    return Side(
        lambda: len(top(job.queries[0])),
        lambda number: [*map(top, job.queries_of(number))],
        peers.SEARCH_WARM_UP,
        note=Workdir(job.workdir).serving["description"],
    )
