"""XLA's own memory analysis of the papers' training steps on one device.

python -m benchmarks.memory
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from benchmarks import shapes
from rankcore.config import TrainConfig
from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.text import packing
from rankcore.train import optimizer
from uia_jax.model.towers import Batch, Towers
from uia_jax.train import batches
from unitrec_jax.config import UnitrecModel
from unitrec_jax.model import bart, rows, weights

WIDTH = 128
REQUEST_ROWS, ITEM_ROWS = 128, 224  # Of 384 requests and 768 titles, at about 35 tokens each.


class Step(NamedTuple):
    loss: Callable[[Any, Any], jax.Array]
    params: Any
    batch: Any

    def __call__(self, state: optimizer.State, batch: Any) -> Any:
        return optimizer.update(
            TrainConfig(),
            optimizer.Span(1000, 100),
            state,
            jax.grad(self.loss)(state.params, batch),
        )

    @property
    def state(self) -> Any:
        return jax.eval_shape(optimizer.initial_state, self.params)


def uia_step(chunk_tokens: int | None = None, remat: bool = False, dtype: str = "bfloat16") -> Step:
    """Two BERT-base towers, batch 384."""
    towers = Towers(
        encoders.spec_of(shapes.config("bert-base").to_dict(), "cls", dtype),
        False,
        False,
        1.0,
        remat,
    )
    streams = [(REQUEST_ROWS, 384), (ITEM_ROWS, 768)]
    texts = tuple(
        packing.Packed(packing.fill([], [], n, WIDTH)[0], np.zeros(size, np.int32))
        for n, size in streams
    )
    loss = towers.text_loss(chunk_rows=chunk_tokens and chunk_tokens // WIDTH)
    return Step(
        loss,
        towers.from_one(encoders.abstract_params(towers.spec)),
        Batch(texts, batches.pool_mask(384, 96)),
    )


def unitrec_step(count: int = 8, remat: bool = False, dtype: str = "bfloat16") -> Step:
    """One piece of `count` NewsRec rows, each with about two users."""
    spec = bart.BartSpec.from_config(shapes.config("bart-base").to_dict(), UnitrecModel(), dtype)
    inputs = rows.encoder_rows([], count, 1024), *rows.decoder_rows([], count, 224, 160)
    piece = bart.Piece(*inputs, np.zeros((count, 5), np.float32))
    return Step(
        functools.partial(bart.loss, bart.UniTRec(spec, remat), 5),
        weights.abstract_params(spec),
        piece,
    )


def lower_for_accelerators(step: Step, chips: int) -> Any:
    mesh = AbstractMesh((chips,), ("data",), (AxisType.Auto,))

    def placed(tree: Any, *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), tree
        )

    export = jax.export.export(jax.jit(step.__call__), platforms=("tpu", "cuda"))
    with mock.patch.object(devices, "on_cpu", return_value=False):
        return export(placed(step.state), placed(step.batch, "data"))


def main() -> None:
    dtype = devices.compute_dtype(None)
    print(
        f"{jax.devices()[0].device_kind}, {dtype}\n\n"
        "| Step | State, GB | Temporary, GB |\n|---|---|---|"
    )
    for title, step in {
        "UIA, batch 384": uia_step(dtype=dtype),
        "UIA, `train.chunk_tokens=4096`": uia_step(4096, dtype=dtype),
        "UIA, `train.chunk_tokens=1024`": uia_step(1024, dtype=dtype),
        "UniTRec, 6 rows (`train.chunk_tokens=8192`)": unitrec_step(6, dtype=dtype),
        "UniTRec, 6 rows, `train.remat=true`": unitrec_step(6, remat=True, dtype=dtype),
        "UniTRec, 1 row": unitrec_step(1, dtype=dtype),
    }.items():
        found = (
            jax.jit(step.__call__, donate_argnums=0)
            .lower(step.state, step.batch)
            .compile(devices.gradient_options())
            .memory_analysis()
        )
        assert found
        print(
            f"| {title} | {found.argument_size_in_bytes / 1e9:.1f} "
            f"| {found.temp_size_in_bytes / 1e9:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
