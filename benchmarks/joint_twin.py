"""The joint network and its loss in PyTorch, as `uia_jax/joint/{network,loss}.py` define them.

Rows are gathered with `index_select`, whose gradient is an `index_add`. That of `table[rows]`
sorts the rows first, which is slow on a GPU.

Axes: R rows, W moments of a row, H heads, B requests, Q questions, U queries, S candidates,
T text width, D width.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from flax import traverse_util
from torch import Tensor, nn

from rankcore.nn.sequence.transformer import HEADS
from rankcore.runtime.devices import Params
from uia_jax.joint import network
from uia_jax.joint.batches import Batch, Entries
from uia_jax.joint.loss import BARRED
from uia_jax.joint.settings import JointSettings

POPULARITY, POSITIVE = len(network.INITIAL.popularity), len(network.POSITIVE)


def tensor(array: np.ndarray, device: str) -> Tensor:
    """Copy an array to the device, with integers as PyTorch's type for indices."""
    kind = torch.float32 if array.dtype.kind == "f" else torch.int64
    return torch.tensor(array, dtype=kind, device=device)


def _look_up(table: Tensor, codes: Tensor) -> Tensor:
    """Return the rows of `table`, and zeros for a code of -1."""
    rows = table.index_select(0, codes.clamp(min=0).flatten()).view(*codes.shape, table.shape[1])
    return rows * (codes >= 0)[..., None]


def _sums(entries: Entries, vectors: Tensor, rows: int) -> Tensor:
    weighted = vectors * entries.values[:, None]
    return weighted.new_zeros(rows, vectors.shape[1]).index_add_(0, entries.rows, weighted)


class Twin(nn.Module):
    """Maps a batch to its loss. Parameters keep their paths, such as `items/ids`."""

    def __init__(
        self,
        settings: JointSettings,
        params: Params,
        items_NxT: np.ndarray,
        queries_NxT: np.ndarray,
    ) -> None:
        super().__init__()
        self.settings = settings
        for path, array in traverse_util.flatten_dict(params, sep="/").items():
            if "whitening" not in path:
                self.register_parameter(path, nn.Parameter(torch.tensor(np.asarray(array))))
        self.register_buffer("item_texts", torch.tensor(items_NxT))
        self.register_buffer("query_texts", torch.tensor(queries_NxT))
        self.register_buffer("units", torch.tensor(network.POSITIVE / math.log(2)))

    def __getitem__(self, path: str) -> Tensor:
        return getattr(self, path)

    def _dense(self, path: str, x: Tensor) -> Tensor:
        return F.linear(x, self[f"{path}/kernel"].T, self[f"{path}/bias"])

    def _norm(self, path: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self[f"{path}/scale"], self[f"{path}/bias"], 1e-6)

    def _drop(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.settings.dropout, self.training)

    def _items(self, batch: Batch, text_SxT: Tensor) -> Tensor:
        known = self["items/ids"].index_select(0, batch.candidates)
        known = known + _look_up(self["items/attributes"], batch.codes).sum(1)
        if self.training:
            known = known * (torch.rand_like(known[:, :1]) >= self.settings.id_dropout)
        return known + text_SxT @ self["items/text"]

    def _transformer(self, x_RxWxD: Tensor, runs_RxW: Tensor) -> Tensor:
        rows, length, _ = x_RxWxD.shape
        places = torch.arange(length, device=x_RxWxD.device)
        distances = places[:, None] - places
        visible = ((runs_RxW[:, :, None] == runs_RxW[:, None]) & (distances >= 0))[:, None]
        distances = distances.clamp(0, self.settings.turns - 1).flatten()
        x = self._norm("users/input_norm", x_RxWxD)
        x = F.dropout(x, self.settings.input_dropout, self.training)
        for depth in range(self.settings.layers):
            layer = f"users/layer_{depth}"
            heads = self._dense(f"{layer}/heads", self._norm(f"{layer}/attention_norm", x))
            queries, keys, values = heads.view(rows, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            bias_HxWxW = self[f"{layer}/recency"].index_select(1, distances).view(HEADS, length, -1)
            mask = torch.where(visible, bias_HxWxW, -math.inf).to(queries.dtype)
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
            x = x + self._drop(self._dense(f"{layer}/out", mixed.transpose(1, 2).flatten(2)))
            hidden = F.relu(self._dense(f"{layer}/up", self._norm(f"{layer}/norm", x)))
            x = x + self._drop(self._dense(f"{layer}/down", hidden))
        return self._norm("users/norm", x)

    def _states(self, batch: Batch, items_SxD: Tensor, queries_UxT: Tensor) -> Tensor:
        lines = (
            items_SxD.index_select(0, batch.read.columns)
            + _look_up(self["moments/kinds"], batch.read_kinds - 1)
            + _look_up(queries_UxT @ self["moments/queries"], batch.read_queries)
        )
        inputs = (
            _sums(batch.read, lines, batch.runs.numel())
            + self["moments/gaps"].index_select(0, batch.classes[:, 0])
            + _look_up(self["moments/sizes"], batch.classes[:, 1])
        )
        return self._transformer(inputs.view(*batch.runs.shape, -1), batch.runs).flatten(0, 1)

    def _requests(self, batch: Batch, states: Tensor, asked_BxD: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors that answer the requests, and the head's hidden layer."""
        slots, tasks, _ = batch.requests
        personal = (slots >= 0)[:, None]
        state = states.index_select(0, slots.clamp(min=0)).where(personal, self["request/guest"])
        asked = self._drop(F.rms_norm(asked_BxD, asked_BxD.shape[-1:], eps=1e-8))
        biases = self["request/tasks"].index_select(0, tasks) + personal * self["request/personal"]
        hidden = self._drop(F.relu(asked @ self["request/up"] + biases))
        vectors = (
            state * self["request/state_gains"].index_select(0, tasks)
            + asked * self["request/request_gains"].index_select(0, tasks)
            + hidden @ self["request/down"]
        )
        return vectors, hidden

    def forward(self, batch: Batch) -> Tensor:
        items_SxT = self.item_texts.index_select(0, batch.candidates)
        queries_UxT = self.query_texts.index_select(0, batch.queries)
        items_SxD = self._items(batch, items_SxT)
        states = self._states(batch, items_SxD, queries_UxT)
        queries, anchors, targets = batch.requests.queries, batch.anchors, batch.targets
        nexts, size = len(batch.periods) - len(queries), len(items_SxD)

        named = _sums(anchors, items_SxD.index_select(0, anchors.columns), len(queries))
        searched = _look_up(queries_UxT @ (self["items/text"] + self["request/queries"]), queries)
        answers, hidden = self._requests(batch, states, named + searched)
        raw = torch.cat(
            [
                self._dense("recommend", network.WEIGHTS_PACE * states[:nexts]),
                self._dense("request/weigher", network.WEIGHTS_PACE * hidden),
            ]
        ).float()
        positive = F.softplus(raw[:, :POSITIVE]) * self.units
        searches = F.pad(queries >= 0, (nexts, 0))[:, None]
        by_popularity, by_query = positive[:, :POPULARITY] * ~searches, positive[:, POPULARITY:]
        by_habit = network.HABITS_SCALE * raw[:, POSITIVE:]

        # As in JAX, popularity and the prior ride along in the one large product.
        period = batch.periods[:, None] == torch.arange(
            batch.popularity.shape[1], device=raw.device
        )
        by_period = (by_popularity[:, :, None] * period[:, None]).flatten(1)
        levels = torch.cat([batch.popularity.flatten(0, 1), batch.search_prior[None]])
        logits_QxS = F.linear(
            torch.cat([torch.cat([states[:nexts], answers]), by_period, searches], 1),
            torch.cat([items_SxD, levels.T], 1),
            batch.corrections,
        )
        features = torch.cat([(queries_UxT @ items_SxT.T)[None], batch.matches]).transpose(0, 1)
        weights = by_query[nexts:] * (queries >= 0)[:, None]
        matched = torch.bmm(weights[:, None], features.index_select(0, queries.clamp(min=0)))
        logits = (logits_QxS + F.pad(matched[:, 0], (0, 0, nexts, 0))).float().flatten()

        habits = (by_habit.index_select(0, batch.habits.rows) * batch.habits.values).sum(1)
        own = (by_query[:, 1:].index_select(0, targets.rows) * batch.own_matches).sum(1)
        own = own + by_popularity.sum(1).index_select(0, targets.rows) * batch.own_popularity
        rows = torch.cat([batch.habits.rows, targets.rows, nexts + anchors.rows])
        columns = torch.cat([batch.habits.columns, targets.columns, anchors.columns])
        changes = torch.cat([habits, own, float(BARRED) * (anchors.values > 0)])
        logits = logits.index_add(0, rows * size + columns, changes)
        chances = logits.view(-1, size).log_softmax(1).flatten()
        answered = chances.index_select(0, targets.rows * size + targets.columns)
        return -(answered * targets.values).sum()
