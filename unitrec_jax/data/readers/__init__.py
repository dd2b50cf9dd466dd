"""One module per data format, and the table from which `data.format` chooses."""

from unitrec_jax.config import UnitrecData
from unitrec_jax.data.readers import engage, mind, own, quote
from unitrec_jax.data.readers.base import Reader

READERS: dict[str, Reader] = {
    "own": own.READER,
    "mind": mind.READER,
    "quote": quote.READER,
    "engage": engage.READER,
}


def of(data: UnitrecData) -> Reader:
    return READERS[data.format]
