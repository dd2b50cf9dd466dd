"""UniTRec's network: BART with local attention, a score head and a perplexity score.

Axes: R rows, E encoder positions, T decoder positions, S candidates of a row, C counted targets,
D width, V vocabulary.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from rankcore.nn import layers, products
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.train.losses import Loss
from unitrec_jax.config import UnitrecModel
from unitrec_jax.model import windows
from unitrec_jax.model.rows import DecoderRows, EncoderRows, Readout

POSITION_OFFSET = 2
TARGETS_PER_CHUNK = 512  # Of a row. Their logits take 100 MB.
CROSS_ENTROPY = Loss()


@dataclasses.dataclass(frozen=True)
class BartSpec:
    """The sizes of a BART, and UniTRec's options."""

    encoder: layers.LayerSpec
    decoder: layers.LayerSpec
    encoder_depth: int
    decoder_depth: int
    local_layers: int
    vocabulary: int
    positions: int
    embedding_scale: float
    discriminative: bool
    perplexity: bool
    max_temperature: float

    @classmethod
    def from_config(cls, config: Mapping[str, Any], model: UnitrecModel, dtype: str) -> "BartSpec":
        """Read a Hugging Face config, less its dropout: UniTRec trains without."""
        encoder, decoder = (
            layers.LayerSpec(
                config["d_model"],
                config[f"{side}_attention_heads"],
                config[f"{side}_ffn_dim"],
                epsilon=1e-5,
                activation=config["activation_function"],
                key_bias=False,  # It would shift all of a query's logits alike.
                dtype=dtype,
            )
            for side in ("encoder", "decoder")
        )
        depth = config["encoder_layers"]
        return cls(
            encoder,
            decoder,
            depth,
            config["decoder_layers"],
            depth if model.local_layers is None else min(model.local_layers, depth),
            config["vocab_size"],
            config["max_position_embeddings"],
            config["d_model"] ** 0.5 if config["scale_embedding"] else 1.0,
            model.discriminative,
            model.perplexity,
            model.max_temperature,
        )

    def flops(self, encoder: float, decoder: float, targets: float) -> float:
        """Count a forward pass's operations for one row with so many positions of each kind."""
        width = self.encoder.width
        encoding = (
            self.encoder_depth * encoder * (self.encoder.flops_per_token + 4 * width * encoder)
        )
        attending = 4 * width * (width * (encoder + decoder) + decoder * (encoder + decoder))
        decoding = self.decoder_depth * (decoder * self.decoder.flops_per_token + attending)
        return encoding + decoding + 2 * width * self.vocabulary * targets * self.perplexity


class Piece(NamedTuple):
    """A part of a training batch. A row's examples take consecutive slots, the click first."""

    histories: EncoderRows
    candidates: DecoderRows
    readout: Readout
    weights: Any  # [R, examples of a row]: one over the batch size, or 0.
    windows: Any = None  # What the local layers attend to, if not the whole row.


class DecoderLayer(nn.Module):
    """Attends to a candidate's own tokens, and then to its history."""

    spec: layers.LayerSpec

    def setup(self) -> None:
        self.attention = layers.Attention(self.spec)
        self.cross_attention = layers.Attention(self.spec)
        self.feed_forward = layers.FeedForward(self.spec)

    def remember(self, history_RxExD: jax.Array) -> layers.Memory:
        return self.cross_attention.remember(history_RxExD, history_RxExD)

    def __call__(
        self,
        x_RxTxD: jax.Array,
        memory: layers.Memory,
        own_RxTxT: jax.Array,
        history_RxTxE: jax.Array,
    ) -> jax.Array:
        x = self.attention(x_RxTxD, self.attention.remember(x_RxTxD, x_RxTxD), own_RxTxT)
        return self.feed_forward(self.cross_attention(x, memory, history_RxTxE))


class UniTRec(nn.Module):
    """Scores candidates for the histories of their rows."""

    spec: BartSpec
    remat: bool = False

    @nn.nowrap
    def _recomputed(self, layer: type[nn.Module], *methods: str) -> Any:
        """Return the kind of layer that keeps less for the backward pass, where that is wanted."""
        if not (self.remat or devices.on_cpu()):
            return layer
        return nn.remat(layer, policy=None if self.remat else products.KEPT, methods=methods)

    def setup(self) -> None:
        spec, encoder, decoder = self.spec, self.spec.encoder, self.spec.decoder
        self.words = encoder.table(spec.vocabulary, "words")
        self.encoder_positions = encoder.table(
            spec.positions + POSITION_OFFSET, "encoder_positions"
        )
        self.decoder_positions = decoder.table(
            spec.positions + POSITION_OFFSET, "decoder_positions"
        )
        self.local_positions = nn.Embed(
            spec.positions, encoder.width, embedding_init=nn.initializers.zeros
        )
        self.encoder_norm = encoder.norm("encoder_norm")
        self.decoder_norm = decoder.norm("decoder_norm")
        layer = self._recomputed(windows.EncoderLayer, "__call__", "within_turns")
        self.encoder = [layer(encoder) for _ in range(spec.encoder_depth)]
        layer = self._recomputed(DecoderLayer, "__call__")
        self.decoder = [layer(decoder) for _ in range(spec.decoder_depth)]
        if spec.discriminative:
            self.score_head = nn.Dense(1, use_bias=False, kernel_init=layers.INIT)
        if spec.perplexity:
            self.temperature = self.param("temperature", nn.initializers.ones, (1,))

    def encode(self, rows: EncoderRows, windows_BxW: Any = None) -> list[layers.Memory]:
        """Return each decoder layer's keys and values of the histories, for all candidates."""
        x = self.encoder_norm(
            self.words(rows.tokens) * self.spec.embedding_scale
            + self.encoder_positions(rows.positions + POSITION_OFFSET)
            + self.local_positions(rows.local_positions)
        )
        self.sow("intermediates", "encoder_states", x)
        for depth, layer in enumerate(self.encoder):
            segments = rows.turns if depth < self.spec.local_layers else rows.users
            if depth < self.spec.local_layers and windows_BxW is not None:
                x = layer.within_turns(x, segments, windows_BxW)
            else:
                x = layer(x, x, layers.segment_mask(segments, segments))
            self.sow("intermediates", "encoder_states", x)
        return [layer.remember(x) for layer in self.decoder]

    def decode(
        self, memories: list[layers.Memory], users_RxE: jax.Array, rows: DecoderRows
    ) -> jax.Array:
        """Return the decoder's last states. A token sees its own prefix and its user's history."""
        x = self.decoder_norm(
            self.words(rows.tokens) * self.spec.embedding_scale
            + self.decoder_positions(rows.positions + POSITION_OFFSET)
        )
        self.sow("intermediates", "decoder_states", x)
        places = jnp.arange(rows.tokens.shape[1])
        ends = jnp.maximum(rows.ends, places + 1)  # Padding sees itself.
        own = (places <= places[:, None]) & (places[:, None] < ends[:, None])
        history = layers.segment_mask(rows.users, users_RxE)
        for layer, memory in zip(self.decoder, memories, strict=True):
            x = layer(x, memory, own, history)
            self.sow("intermediates", "decoder_states", x)
        return x

    def read(self, states_RxTxD: jax.Array, readout: Readout) -> tuple[Any, Any]:
        """Return the discriminative and perplexity scores, each [R, S] or None."""
        discriminative = perplexity = None
        if self.spec.discriminative:
            last_RxSxD = jnp.take_along_axis(states_RxTxD, readout.last[..., None], 1)
            discriminative = self.score_head(last_RxSxD.astype(jnp.float32))[..., 0]
        if self.spec.perplexity:
            counted_RxCxD = jnp.take_along_axis(states_RxTxD, readout.positions[..., None], 1)
            logs_RxC = log_probabilities(counted_RxCxD, readout.targets, self.words.embedding)
            owns_RxSxC = jnp.arange(readout.last.shape[1])[:, None] == readout.slots[:, None]
            counts_RxS = jnp.maximum(owns_RxSxC.sum(-1), 1)
            perplexity = (owns_RxSxC * logs_RxC[:, None]).sum(-1) / counts_RxS
        return discriminative, perplexity

    def __call__(
        self, histories: EncoderRows, candidates: DecoderRows, readout: Readout, windows: Any = None
    ) -> tuple[Any, Any]:
        memories = self.encode(histories, windows)
        return self.read(self.decode(memories, histories.users, candidates), readout)


def log_probabilities(
    states_RxCxD: jax.Array, targets_RxC: jax.Array, words_VxD: jax.Array
) -> jax.Array:
    """Return each target's log-probability, with only a chunk's logits alive at a time."""
    words = words_VxD.astype(states_RxCxD.dtype)

    def chunk(part: tuple[jax.Array, jax.Array]) -> jax.Array:
        logits = products.inner(part[0], words)
        wanted = jnp.take_along_axis(logits, part[1][..., None], -1)[..., 0]
        return wanted - jax.nn.logsumexp(logits, -1)

    rows, targets = targets_RxC.shape
    chunks = next(
        n for n in range(1, targets + 1) if targets % n == 0 and targets <= n * TARGETS_PER_CHUNK
    )
    if chunks == 1:
        return chunk((states_RxCxD, targets_RxC))
    parts = (
        a.reshape(rows, chunks, -1, *a.shape[2:]).swapaxes(0, 1)
        for a in (states_RxCxD, targets_RxC)
    )
    return jax.lax.map(jax.checkpoint(chunk), tuple(parts)).swapaxes(0, 1).reshape(rows, targets)


def _example_losses(criterion: Loss, logits_RxExN: jax.Array, weights_RxE: Any) -> jax.Array:
    """Return each example's loss, [R, E]. Its click is the first of its N candidates.

    A loss of vectors gets the request [[1]] and the logits as a column, which multiply to them.
    """
    if criterion.is_softmax:
        clicks = jnp.zeros(weights_RxE.shape, jnp.int32)
        return optax.softmax_cross_entropy_with_integer_labels(logits_RxExN, clicks)
    places = jnp.arange(logits_RxExN.shape[-1])

    def one(logits_N: jax.Array) -> jax.Array:
        return criterion(jnp.ones((1, 1)), logits_N[:, None], places[None] == 0)

    # The equal logits of padding could give a NaN, which a weight of 0 would not remove.
    return jax.vmap(jax.vmap(one))(jnp.where(weights_RxE[..., None] > 0, logits_RxExN, places + 1))


def losses(
    model: UniTRec, choices: int, params: Params, piece: Piece, criterion: Loss = CROSS_ENTROPY
) -> dict[str, jax.Array]:
    """Return each head's loss for the click among an example's `choices` candidates."""
    scores: Any = model.apply({"params": params}, *piece[:3], piece.windows)
    logits = {}
    if model.spec.discriminative:
        logits["discriminative"] = scores[0]
    if model.spec.perplexity:
        limit = model.spec.max_temperature
        logits["perplexity"] = scores[1] * jnp.clip(params["temperature"], 1 / limit, limit)

    def mean(logits_RxS: jax.Array) -> jax.Array:
        rows, examples = piece.weights.shape
        grouped = logits_RxS[:, : examples * choices].reshape(rows, examples, choices)
        return (_example_losses(criterion, grouped, piece.weights) * piece.weights).sum()

    return {name: mean(each) for name, each in logits.items()}


def loss(
    model: UniTRec, choices: int, params: Params, piece: Piece, criterion: Loss = CROSS_ENTROPY
) -> jax.Array:
    return jnp.stack(list(losses(model, choices, params, piece, criterion).values())).sum()
