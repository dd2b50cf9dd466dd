"""The joint network's batches: rows of moments and their questions, in a few fixed shapes.

Axes: R rows, W moments of a row, B requests, Q = R x W + B questions, U queries, S candidates.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rankcore.data import sequences
from rankcore.nn.sequence import layout
from rankcore.text import packing
from rankcore.train import shuffling
from uia_jax.joint import matches, questions
from uia_jax.joint.examples import Examples

EPOCH_STEPS = 48  # At least, so that a small log gets smaller batches rather than too few steps.
LINES_PER_MOMENT = 8  # A log with larger orders gets fewer moments in a batch.
LEAST_SPARE = 1.1
MULTIPLE = 8  # Of rows and of every other size, so that they divide among devices.


class Entries(NamedTuple):
    """Some entries of a matrix whose columns are the candidates. Padding has the value 0."""

    rows: Any
    columns: Any
    values: Any


class Requests(NamedTuple):
    slots: Any  # The slot whose state is the user's, or -1 for a guest.
    tasks: Any
    queries: Any


class Batch(NamedTuple):
    runs: Any  # [R, W]
    keys: Any  # [R, W]
    classes: Any  # [R x W, 2], of the moment that each slot reads.
    read: Entries  # The lines that each slot reads, and their shares of the moment.
    read_kinds: Any
    read_queries: Any  # Places in `queries`, or -1.
    requests: Requests  # [B]
    anchors: Entries  # The items that each request names.
    targets: Entries  # Each question's answers, and their shares of the loss.
    own_matches: Any  # For each target, the changes that leave its own event out of the counts.
    own_popularity: Any
    habits: Entries  # The items that each question's user had before.
    periods: Any  # [Q]
    candidates: Any  # [S]: catalogue rows.
    corrections: Any  # [S]: the log of how many items each one stands for.
    search_prior: Any  # [S]
    codes: Any  # [S, attributes]
    popularity: Any  # [half-lives, periods, S]
    queries: Any  # [U]: rows of the log's queries.
    matches: Any  # [matches.FEATURES, U, S]
    key: Any
    texts: Any = None  # The candidates and queries as tokens, when the towers are tuned.


class Batches:
    """A batch is a function of seed and step. Its sizes are fitted to the first few."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self._examples, self._seed, moments = examples, seed, examples.moments
        turns = examples.settings.turns
        runs = layout.runs_of(moments.offsets[:-1], np.diff(moments.offsets), turns)
        self._layout = layout.pack(*runs, turns)
        total, self.width = self._layout.runs.shape
        wanted = batch_size * min(1, LINES_PER_MOMENT / moments.lines.lengths.mean()) / self.width
        self.rows = MULTIPLE * max(1, int(min(wanted, total / EPOCH_STEPS) // MULTIPLE))
        self.order = shuffling.Epochs(total, self.rows, (seed,), partial=True)
        self._usual_gap, self._products = moments.usual_gap(), None
        self._own = np.zeros((len(examples.lines.item), matches.FEATURES), np.float32)
        if examples.matcher:
            self._products = examples.matcher.products(examples.queries).by_item()
            lines, searches = examples.lines, examples.lines.query >= 0
            self._own[searches] = self._products.own(lines.query[searches], lines.item[searches])
        self.sizes: dict[str, int] = {}
        self._fitting = True
        for step in range(min(packing.SAMPLE_BATCHES, self.order.steps_per_epoch)):
            self(step)
        self._fitting = False

    def borrow_sizes(self, other: "Batches") -> None:
        """Take the other's sizes if they will do, so that its compiled step serves these too."""
        needs = {name: size / LEAST_SPARE for name, size in self.sizes.items()}
        # Half of the negatives may yield their room, and a tenth of the largest batch's habits.
        needs["candidates"] = self.sizes["candidates"] - self._examples.settings.negatives // 2
        needs["habits"] *= 0.9
        if self.rows == other.rows and all(needs[name] <= other.sizes[name] for name in needs):
            self.sizes = other.sizes

    def _size(self, name: str, needed: int, spare: float) -> int:
        """Return the usual size of an axis, doubled as often as it takes to hold `needed`."""
        if self._fitting:
            fitted = packing.round_up(max(needed, 1) * spare, MULTIPLE)
            self.sizes[name] = max(self.sizes.get(name, 0), fitted)
        return self.sizes[name] << max(0, math.ceil(math.log2(max(needed, 1) / self.sizes[name])))

    def _padded(self, name: str, *arrays: np.ndarray, spare: float = 1.5) -> list[np.ndarray]:
        size, padded = self._size(name, len(arrays[0]), spare), []
        for array in arrays:
            padded.append(np.zeros((size, *array.shape[1:]), array.dtype.kind + "4"))
            padded[-1][: len(array)] = array
        return padded

    def _candidates(self, own: int) -> int:
        """Return how many items a batch scores. Those of its own take the room of negatives."""
        negatives = self._examples.settings.negatives
        wanted = own + (negatives if self._fitting else (negatives + 3) // 4)
        return min(self._size("candidates", wanted, 1), len(self._examples.counts))

    def __call__(self, step: int) -> list[Batch]:
        examples, rng = self._examples, np.random.default_rng([self._seed, step])
        settings, lines, moments = examples.settings, examples.lines, examples.moments
        held, runs, _ = self._layout.rows(self.order(step), self.rows)
        at = held.ravel()
        pasts = np.where(at >= 0, np.minimum(moments.places[at], settings.turns), 0)
        pasts *= settings.history
        reading, asked = np.flatnonzero(pasts), questions.of(examples, at, pasts, rng)
        read, (question, line) = sequences.take(moments.lines, at[reading] - 1), asked.targets

        used = np.concatenate([lines.item[read.values], lines.item[line], asked.anchors[1]])
        own = np.flatnonzero(np.bincount(used))
        candidates, corrections = examples.candidates(own, self._candidates(len(own)), rng)
        columns = np.full(len(examples.counts), -1)
        columns[candidates] = np.arange(len(candidates))
        texts = np.unique(np.concatenate([[-1], lines.query[read.values], asked.queries]))[1:]
        (queries,) = self._padded("queries", texts, spare=LEAST_SPARE)
        matched = np.zeros((0, len(queries), len(candidates)), np.float32)
        if self._products:
            matched = self._products.features(queries, candidates)

        def places(rows: np.ndarray) -> np.ndarray:
            return np.where(rows >= 0, np.searchsorted(texts, rows), -1)

        owner = sequences.owners(read)
        *entries, kinds, past_queries = self._padded(
            "read",
            reading[owner],
            columns[lines.item[read.values]],
            1 / read.lengths[owner],
            lines.kind[read.values],
            places(lines.query[read.values]),
        )
        *targets, own_matches, own_popularity = self._padded(
            "targets",
            question,
            columns[lines.item[line]],
            asked.shares,
            self._own[line] * (question >= asked.nexts)[:, None],
            examples.popularity.own[lines.item[line]],
        )
        periods = examples.popularity.periods[asked.moments]
        *requests, asked_periods = self._padded(
            "requests",
            asked.slots,
            asked.tasks,
            places(asked.queries),
            periods[asked.nexts :],
            spare=LEAST_SPARE,
        )
        request, anchor = asked.anchors
        anchors = request, columns[anchor], 1 / np.bincount(request)[request]
        past = moments.habits(asked.moments, asked.pasts)
        known = np.flatnonzero(columns[past.items] >= 0)
        if not self._fitting and len(known) > (room := self.sizes["habits"]):
            # A few users have very many, and losing their faintest is cheaper than compiling.
            known = known[np.argpartition(-past.recency[known], room)[:room]]
        habits = past.histories[known], columns[past.items[known]], past.features[known]
        batch = Batch(
            runs,
            packing.text_keys(held, self._seed, step),
            moments.classes(np.where(pasts > 0, at - 1, -1), self._usual_gap),
            Entries(*entries),
            kinds,
            past_queries,
            Requests(*requests),
            Entries(*self._padded("anchors", *anchors)),
            Entries(*targets),
            own_matches,
            own_popularity,
            Entries(*self._padded("habits", *habits, spare=LEAST_SPARE)),
            np.append(periods[: asked.nexts], asked_periods).astype(np.int32),
            candidates,
            corrections,
            examples.search_prior[candidates],
            examples.codes[candidates],
            examples.popularity.levels[:, :, candidates],
            queries,
            matched,
            rng.integers(2**32, size=(), dtype=np.uint32),
        )
        return [batch]
