"""The questions that some moments answer.

Each moment answers "what next?" from the moments before it. A request that names items is asked
twice, with that history and without, so that guests are served as well as users. A search is asked
without it, since it is to teach only which items fit its query.
"""

from typing import NamedTuple

import numpy as np

from rankcore.data import sequences
from rankcore.data.splits import pair_codes
from rankcore.data.tasks import Task
from uia_jax.joint.examples import Examples

BASKET_SHARE, BASKET = 0.25, 10  # Of an order's requests that name several items, and their most.


class Questions(NamedTuple):
    """The questions of a batch: first its slots, if they are to recommend, then its requests."""

    nexts: int  # How many come before the requests.
    moments: np.ndarray  # Of each question, the moment that answers it.
    pasts: np.ndarray  # Of each question, how many moments before that one it knows.
    slots: np.ndarray  # Of each request, the slot whose state is its user's, or -1 for a guest.
    tasks: np.ndarray
    queries: np.ndarray
    anchors: np.ndarray  # [2, pairs] of a request and an item that it names.
    targets: np.ndarray  # [2, pairs] of a question and a line, one for each item that answers it.
    shares: np.ndarray  # Of the loss, for each target.


class _Asked(NamedTuple):
    """Some requests. Anchors and targets are pairs of a request and an item or line."""

    slots: np.ndarray
    tasks: np.ndarray
    queries: np.ndarray
    anchors: np.ndarray  # [2, pairs]
    targets: np.ndarray  # [2, pairs]

    def then(self, more: "_Asked") -> "_Asked":
        shift = np.array([[len(self.slots)], [0]])
        more = more._replace(anchors=more.anchors + shift, targets=more.targets + shift)
        return _Asked(*(np.concatenate(both, -1) for both in zip(self, more, strict=True)))

    def only(self, kept: np.ndarray) -> "_Asked":
        numbers = np.cumsum(kept) - 1
        pairs = (each[:, kept[each[0]]] for each in (self.anchors, self.targets))
        anchors, targets = (np.stack([numbers[rows], values]) for rows, values in pairs)
        return _Asked(self.slots[kept], self.tasks[kept], self.queries[kept], anchors, targets)


def _logged(examples: Examples, slots: np.ndarray, now: np.ndarray) -> _Asked:
    """Return the requests that users made at these moments."""
    lines, (requests, firsts) = examples.lines, examples.requests
    counts = firsts[now + 1] - firsts[now]
    answers = sequences.take(requests, sequences.ranges(firsts[now], counts))
    first = answers.values[answers.offsets[:-1]]
    named = np.flatnonzero(lines.anchor[first] >= 0)
    return _Asked(
        np.repeat(slots, counts),
        lines.task[first],
        lines.query[first],
        np.stack([named, lines.anchor[first[named]]]),
        np.stack([sequences.owners(answers), answers.values]),
    )


def _from_orders(
    examples: Examples, slots: np.ndarray, now: np.ndarray, rng: np.random.Generator
) -> _Asked:
    """Return a request for each order, from some of its items to the others."""
    moments, item = examples.moments, examples.lines.item
    orders = moments.sizes[now] > 1
    taken, sizes = sequences.take(moments.lines, now[orders]), moments.sizes[now[orders]]
    order = sequences.owners(taken)
    distinct, member = np.unique(pair_codes(order, item[taken.values]), return_inverse=True)
    shuffled = np.lexsort((rng.random(len(distinct)), distinct >> 32))
    several = rng.random(len(sizes)) < BASKET_SHARE
    counts = np.where(several, rng.integers(1, np.minimum(sizes, BASKET + 1)), 1)
    named = shuffled[sequences.ranges(np.cumsum(sizes) - sizes, counts)]
    is_named = np.zeros(len(distinct), bool)
    is_named[named] = True
    return _Asked(
        slots[orders],
        np.full(len(sizes), Task.COMPLEMENT),
        np.full(len(sizes), -1),
        np.stack(np.divmod(distinct[named], 1 << 32)),
        np.stack([order, taken.values])[:, ~is_named[member]],
    )


def of(
    examples: Examples, at: np.ndarray, pasts: np.ndarray, rng: np.random.Generator
) -> Questions:
    """Ask about slots that hold the moments `at`, or -1, and that know `pasts` earlier ones."""
    lines, slots = examples.lines, np.flatnonzero(at >= 0)
    asked = _logged(examples, slots, at[slots])
    if examples.orders_teach_complements and Task.COMPLEMENT in examples.tasks:
        asked = asked.then(_from_orders(examples, slots, at[slots], rng))
    guests = len(asked.slots)
    asked = asked.then(asked.only((pasts[asked.slots] > 0) & (asked.tasks != Task.SEARCH)))
    personal = np.arange(len(asked.slots)) >= guests

    nexts = np.arange(len(at) * examples.learns_preferences)
    answered = np.intersect1d(nexts, slots)
    wanted = sequences.take(examples.moments.lines, at[answered])
    visits = np.stack([answered[sequences.owners(wanted)], wanted.values])
    answers = asked.targets + np.array([[len(nexts)], [0]])
    question, line = np.hstack([visits[:, examples.choices[wanted.values]], answers])
    _, first, pair = np.unique(pair_codes(question, lines.item[line]), True, True)
    weights = np.bincount(pair, lines.weight[line], len(first))
    question, line = question[first], line[first]
    return Questions(
        len(nexts),
        at[np.append(nexts, asked.slots)],
        np.append(pasts[nexts], pasts[asked.slots] * personal),
        np.where(personal, asked.slots, -1),
        asked.tasks,
        asked.queries,
        asked.anchors,
        np.stack([question, line]),
        weights / np.bincount(question)[question] / len(slots),
    )
