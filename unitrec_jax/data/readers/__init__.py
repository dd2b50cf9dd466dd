"""One module per data format. Each has `fingerprint(data)`, `read(data)` and `clean(text)`."""

from types import ModuleType

from unitrec_jax.data.readers import engage, mind, own, quote

READERS: dict[str, ModuleType] = {"own": own, "mind": mind, "quote": quote, "engage": engage}
