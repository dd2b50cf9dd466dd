"""The joint network's loss: for every question of a batch, a sampled softmax over its candidates.

Axes: B requests, Q questions, U queries, S candidates, T text width, D width.
"""

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import dropout
from rankcore.nn.sequence import items, transformer
from rankcore.runtime.devices import Params
from uia_jax.joint import network
from uia_jax.joint.batches import Batch, Entries
from uia_jax.joint.settings import JointSettings

BARRED = -1e4  # What an item that a request names gets for a logit.


def _sums(entries: Entries, vectors: jax.Array, rows: int) -> jax.Array:
    return jax.ops.segment_sum(vectors * entries.values[:, None], entries.rows, rows)


def _states(
    settings: JointSettings, params: Params, batch: Batch, items_SxD: jax.Array, text_UxT: jax.Array
) -> jax.Array:
    """Return the state from which each slot's moment is predicted."""
    queries = items.look_up(network.past_queries(params, text_UxT), batch.read_queries)
    lines = network.lines(params, items_SxD[batch.read.columns], batch.read_kinds, queries)
    inputs = network.inputs(params, _sums(batch.read, lines, batch.runs.size), batch.classes)
    shape, runs, keys = transformer.Shape.of(settings), batch.runs, batch.keys
    if not settings.history:  # Every slot then holds the start alone.
        start = transformer.states(shape, params["users"], inputs[None, :1], runs[:1, :1])
        return jnp.broadcast_to(start[0], inputs.shape)
    states = transformer.states(shape, params["users"], inputs.reshape(*runs.shape, -1), runs, keys)
    return states.reshape(runs.size, -1)


def of_texts(
    settings: JointSettings,
    params: Params,
    batch: Batch,
    items_SxT: jax.Array,
    queries_UxT: jax.Array,
) -> jax.Array:
    """Return the loss, given the whitened text vectors of the batch's candidates and queries."""
    known = items.Features(batch.candidates, items_SxT, batch.codes)
    items_SxD = items.embed(
        params["items"], items.by_text_alone(known, settings.id_dropout, batch.key)
    )
    states = _states(settings, params, batch, items_SxD, queries_UxT)
    requests, anchors, targets = batch.requests, batch.anchors, batch.targets
    count = len(requests.slots)
    nexts = len(batch.periods) - count

    def drop(x_BxD: jax.Array, site: int) -> jax.Array:
        rows = dropout.combine(batch.key + np.uint32(1 + site), jnp.arange(count))
        features = dropout.mix(jnp.arange(1, settings.width + 1, dtype=jnp.uint32))
        return dropout.drop(x_BxD, settings.dropout, rows[:, None], features)

    asked = items.look_up(network.queries(params, queries_UxT), requests.queries)
    asked += _sums(anchors, items_SxD[anchors.columns], count)
    answers = network.request(
        params, states[requests.slots], requests.slots >= 0, asked, requests.tasks, drop
    )
    vectors_QxD, weights = jax.tree.map(
        lambda *parts: jnp.concatenate(parts), network.recommend(params, states[:nexts]), answers
    )

    # Popularity, a search's prior in its place, and the corrections ride along in one product.
    searches = jnp.pad(requests.queries >= 0, (nexts, 0))[:, None]
    weights = weights._replace(popularity=weights.popularity * ~searches)
    fixed = jnp.stack([batch.search_prior, batch.corrections])
    levels = batch.popularity
    period = jax.nn.one_hot(batch.periods, levels.shape[1])
    by_period = jax.lax.collapse(weights.popularity[:, :, None] * period[:, None], 1)
    logits = items.product(
        jnp.concatenate([vectors_QxD, by_period, searches, jnp.ones((len(period), 1))], 1),
        jnp.concatenate([items_SxD.T, jax.lax.collapse(levels, 0, 2), fixed]),
    )
    own = weights.popularity.sum(1)[targets.rows] * batch.own_popularity
    if len(batch.matches):
        own += (weights.matches[targets.rows] * batch.own_matches).sum(1)
        by_query = jnp.concatenate([weights.cosine, weights.matches], 1)[nexts:]
        by_query *= (requests.queries >= 0)[:, None]
        features = [queries_UxT @ items_SxT.T, *batch.matches]
        matched = sum(by_query[:, n, None] * f[requests.queries] for n, f in enumerate(features))
        logits += jnp.pad(matched, [(nexts, 0), (0, 0)])
    habits = (weights.habits[batch.habits.rows] * batch.habits.values).sum(1)
    logits = logits.at[
        jnp.concatenate([batch.habits.rows, targets.rows, nexts + anchors.rows]),
        jnp.concatenate([batch.habits.columns, targets.columns, anchors.columns]),
    ].add(jnp.concatenate([habits, own, BARRED * (anchors.values > 0)]))
    surprise = jax.nn.logsumexp(logits, 1)[targets.rows] - logits[targets.rows, targets.columns]
    return surprise @ targets.values


def frozen(
    settings: JointSettings,
    params: Params,
    batch: Batch,
    items_NxT: jax.Array,
    queries_NxT: jax.Array,
) -> jax.Array:
    """Return the loss, given the whitened text vectors of all items and queries."""
    texts = items_NxT[batch.candidates], queries_NxT[batch.queries]
    return of_texts(settings, params, batch, *texts)
