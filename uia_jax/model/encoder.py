"""Towers with their weights: texts or token ids in, vectors out."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from rankcore import engines
from rankcore.config import Execution, own_code
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.engines.jax import row_counts
from rankcore.errors import RunError, UserError
from rankcore.runtime import devices, progress
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from uia_jax.config import UiaModel
from uia_jax.model.towers import NO_LABEL, Framer, Towers


def engine_for(towers: Towers, name: str) -> str:
    """Settle `auto`. Only JAX can run the user's own pooling."""
    if not own_code.is_own(towers.spec.pooling):
        return engines.resolve(name, towers.spec.layer.dtype)
    if name not in ("auto", "jax"):
        raise UserError(f"engine={name} cannot run your own pooling. Pass --config.engine=jax.")
    return "jax"


def _first_equals(tokens: Ragged, count: int | None) -> np.ndarray:
    """Return for each of the first `count` texts the first row that has the same tokens."""
    seen: dict[bytes, int] = {}  # By digest, which spares a copy of a large catalogue.
    digests = (hashlib.sha256(tokens[row].tobytes()).digest() for row in range(len(tokens))[:count])
    return np.array([seen.setdefault(digest, row) for row, digest in enumerate(digests)], int)


class Encoder:
    """Turns requests and items into vectors, on one engine."""

    def __init__(
        self, model: UiaModel, backbone: Backbone, params: devices.Params, execution: Execution
    ) -> None:
        """Start the engine with `params`, which are on the devices."""
        self.model, self.backbone, self.params = model, backbone, params
        self.towers = Towers.of(model, backbone, execution.precision)
        self._execution = execution
        self._use(engine_for(self.towers, execution.engine))
        self._frame = Framer(backbone.tokenizer, model.task_label)
        # Enough texts that partial chunks are cheap, although ONNX has one for each length.
        self.block = 4 * devices.inference_tokens(execution.chunk_tokens) * devices.count()

    def _use(self, engine: str) -> None:
        self.engine = engine  # Never `auto`.
        self._engines = {
            name: engines.start(
                engine, self.towers.spec, self.params[name], self._execution.chunk_tokens
            )
            for name in self.towers.names
        }

    def choose_engine(self, tokens: Ragged, count: int | None = None) -> str:
        """Settle `auto` for indexing these items, or the first `count`, and return `engine`."""
        rows = range(len(tokens))[:count]
        if self._execution.engine == "auto" and self.engine == "onnx":
            sample = [self._item(tokens[row]) for row in engines.sample(rows)]
            exact = self._engines["item"]
            if sample:
                self._use("onnx_int8")
                if not engines.agree(exact, self._engines["item"], sample):
                    self._use("onnx")
        return self.engine

    def _item(self, tokens: np.ndarray) -> packing.Text:
        return self._frame(
            tokens, NO_LABEL, min(self.model.max_item_tokens, self.towers.spec.max_tokens)
        )

    def _encode(self, tower: str, texts: Sequence[packing.Text]) -> np.ndarray:
        vectors = self._engines[tower].encode(texts)
        if not np.isfinite(vectors).all():
            raise RunError(
                f"The {tower} tower gave a vector that is not finite: its weights are damaged, or "
                "training diverged. Try a lower --config.train.learning_rate."
            )
        if self.towers.cosine:
            vectors /= np.maximum(np.sqrt(np.vecdot(vectors, vectors))[:, None], 1e-12)
        return vectors

    def tokenize(self, texts: list[str]) -> Ragged:
        return self.backbone.tokenizer(texts, self.model.longest)

    def requests(self, tokens: Iterable[np.ndarray], tasks: Iterable[int]) -> np.ndarray:
        limit = min(self.model.max_tokens, self.towers.spec.max_tokens)
        texts = [self._frame.request(*each, limit) for each in zip(tokens, tasks, strict=False)]
        return self._encode(self.towers.names[0], texts)

    def request_texts(self, asked: Sequence[tuple[int, str]]) -> np.ndarray:
        """Return the vectors of (task, text) pairs. Equal ones are encoded once."""
        rows = {pair: row for row, pair in enumerate(dict.fromkeys(asked))}
        vectors = self.requests(
            self.tokenize([text for _, text in rows]), [task for task, _ in rows]
        )
        return vectors[[rows[pair] for pair in asked]]

    def items(self, tokens: Ragged, count: int | None = None) -> np.ndarray:
        """Return the item vectors of all texts, or the first `count`. Equal ones share the work."""
        firsts = _first_equals(tokens, count)
        repeats = firsts != np.arange(len(firsts))
        distinct = np.flatnonzero(~repeats)
        vectors = np.empty((len(firsts), self.towers.width), np.float32)
        for block in progress.blocks(
            len(distinct), self.block, "Encoding items to match by meaning"
        ):
            rows = distinct[block].tolist()
            vectors[rows] = self._encode("item", [self._item(tokens[row]) for row in rows])
        vectors[repeats] = vectors[firsts[repeats]]
        return vectors

    def item_texts(self, texts: list[str]) -> np.ndarray:
        return self.items(self.tokenize(texts))

    @property
    def width(self) -> int:
        return self.towers.width

    def token_count(self, texts: list[str]) -> int:
        return len(self.tokenize(texts).values)

    def warm(self) -> None:
        """Compile every shape that a text can meet."""
        chunk = devices.inference_tokens(self._execution.chunk_tokens)
        for width in {packing.width_for(length) for length in range(1, self.model.longest + 1)}:
            # With its special tokens, this text has a row to itself.
            tokens = self.tokenize(["a " * (width // 2)])[0]
            for fewer in (0, *row_counts(chunk, width)[:-1]):
                self._encode("item", [self._item(tokens)] * (fewer + 1))
                self.requests([tokens] * (fewer + 1), [Task.SEARCH] * (fewer + 1))
