"""Indexing and search by sentence-transformers, with each of its back ends.

Its ONNX and OpenVINO back ends need an older transformers than we do, so this file imports nothing
of rankjax, and runs in the Python that `--peer_python` names.
"""

import dataclasses
import hashlib
import pathlib
import platform
import tempfile
from typing import Any

import numpy as np

from benchmarks.turns import Side

# The first is the float32 reference. The others are for CPUs.
BACK_ENDS = ("PyTorch", "PyTorch bfloat16", "ONNX", "ONNX int8", "OpenVINO")
CHECKED_TEXTS, K = 128, 10
SEARCH_WARM_UP = tuple(range(-5, 0))  # The rounds that are not timed.


@dataclasses.dataclass(frozen=True)
class Job:
    """What every side of an indexing or search comparison is given."""

    backbone: str
    max_tokens: int
    texts: list[str]  # The items to index, or the catalogue to search.
    queries: list[str] = dataclasses.field(default_factory=list)
    workdir: str | None = None
    per_round: int = 0  # Of the queries.

    def queries_of(self, number: int) -> list[str]:
        """Return a round's queries, which are new as long as they last: a cache would flatter."""
        places = (number - SEARCH_WARM_UP[0]) * self.per_round + np.arange(self.per_round)
        return [self.queries[place] for place in places % len(self.queries)]


def _quantization() -> str:
    """Return the name of sentence-transformers' int8 recipe for this processor."""
    if platform.machine() in ("aarch64", "arm64"):
        return "arm64"
    flags = pathlib.Path("/proc/cpuinfo").read_text()
    return next((name for name in ("avx512_vnni", "avx512") if name in flags), "avx2")


def _converted(backbone: str, back_end: str) -> Any:
    """Load the model on a back end, converting it once into the temporary folder."""
    import optimum.exporters  # noqa: F401  sentence-transformers would raise a bare Exception.
    import sentence_transformers as st

    kind = back_end.split()[0].lower()
    digest = hashlib.sha256(backbone.encode()).hexdigest()[:8]
    folder = pathlib.Path(tempfile.gettempdir(), f"rankjax-peer-{kind}-{digest}")
    if not (folder / "modules.json").exists():
        # From a local copy of the weights, so that it converts them and downloads nothing.
        with tempfile.TemporaryDirectory() as copy:
            st.SentenceTransformer(backbone, device="cpu").save(copy, create_model_card=False)
            st.SentenceTransformer(copy, backend=kind).save(str(folder), create_model_card=False)
    file = {"onnx": "onnx/model.onnx", "openvino": "openvino/openvino_model.xml"}[kind]
    if back_end.endswith("int8"):
        exact, file = file, "onnx/model_int8.onnx"
        if not (folder / file).exists():
            model = st.SentenceTransformer(
                str(folder), backend=kind, model_kwargs={"file_name": exact}
            )
            st.export_dynamic_quantized_onnx_model(
                model, _quantization(), str(folder), file_suffix="int8"
            )
    return st.SentenceTransformer(str(folder), backend=kind, model_kwargs={"file_name": file})


def _encoder(back_end: str, job: Job) -> Any:
    from sentence_transformers import SentenceTransformer

    if back_end.startswith("PyTorch"):
        model = SentenceTransformer(job.backbone)
        model = model.bfloat16() if back_end.endswith("bfloat16") else model
    else:
        model = _converted(job.backbone, back_end)
    model.max_seq_length, size = job.max_tokens, 32 if model.device.type == "cpu" else 512
    return lambda texts: model.encode(texts, batch_size=size, normalize_embeddings=True)


def indexing(back_end: str, job: Job) -> Side:
    encode = _encoder(back_end, job)
    return Side(lambda: encode(job.texts[:CHECKED_TEXTS]), lambda _: encode(job.texts), ())


def search(back_end: str, job: Job) -> Side:
    """Time one query at a time in FAISS's flat index.

    Its vectors are random, since a scan's time does not depend on them.
    """
    import faiss

    encode = _encoder(back_end, job)
    width = encode(job.queries[:1]).shape[1]
    index = faiss.IndexFlatIP(width)
    index.add(np.random.default_rng(0).standard_normal((len(job.texts), width), np.float32))

    def top(query: str) -> list[str]:
        return [job.texts[row] for row in index.search(encode([query]), K)[1][0]]

    return Side(
        lambda: len(top(job.queries[0])), lambda n: [*map(top, job.queries_of(n))], SEARCH_WARM_UP
    )
