"""UIA as `Functions`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.data.dataset import Dataset
from rankcore.data.tasks import PAIR_TASKS, Task
from rankcore.errors import UserError
from rankcore.nn import encoders
from rankcore.retrieval.dense import Dense
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from rankjax.models.functions import SAVED, Functions, bind
from uia_jax.config import UiaConfig
from uia_jax.data import dataset as datasets
from uia_jax.evaluation.queries import Judging
from uia_jax.model import heads
from uia_jax.model.encoder import Encoder
from uia_jax.model.towers import NO_LABEL, Framer, Towers
from uia_jax.rank.retrieval import Retriever, catalogue_of
from uia_jax.serve import serving
from uia_jax.train import batches


class Batch(NamedTuple):
    """The fields of the towers' own batch, and each request's task for the heads."""

    texts: tuple[packing.Packed, ...]
    allowed: Any
    positives: Any
    teacher: Any
    tasks: Any


class Origin(NamedTuple):
    """The workdir that a model was loaded from."""

    workdir: Workdir
    retriever: Retriever
    saw_test: bool


@dataclasses.dataclass(frozen=True)
class _Model:
    config: UiaConfig
    backbone: Backbone
    origin: Origin | None = None

    @functools.cached_property
    def towers(self) -> Towers:
        config = self.config
        return Towers.of(config.model, self.backbone, config.precision, config.train.remat)

    def pack(
        self, examples: Sequence[tuple[str, str, str, str]], seed: int = 0, teacher: Any = None
    ) -> Batch:
        model, tokenizer = self.config.model, self.backbone.tokenizer
        if teacher is None and self.config.model.loss == "distill":
            raise UserError("Pass `teacher`: the scores of each example's positive and negative.")
        frame = Framer(tokenizer, model.task_label)
        limit = min(model.max_tokens, self.towers.spec.max_tokens)
        names, requests, positives, negatives = zip(*examples, strict=True)
        tasks, items = [Task.named(name, PAIR_TASKS) for name in names], positives + negatives
        labels = [*tasks, *[NO_LABEL] * len(items)]
        keys = packing.text_keys(np.arange(len(labels)), seed).tolist()
        each = zip(tokenizer([*requests, *items], limit), labels, keys, strict=True)
        texts = [frame(ids, task, limit, key) for ids, task, key in each]
        streams = self.towers.streams(texts[: len(tasks)], texts[len(tasks) :])
        packer = packing.Packer(packing.width_for(limit), packing.Ladder((1,) * len(streams)), None)
        known = {tuple(example[:3]) for example in examples}
        return Batch(
            packer(streams),
            batches.pool_mask(len(tasks), self.config.negatives.pool),
            np.array([[(*example[:2], item) in known for item in items] for example in examples]),
            None if teacher is None else np.asarray(teacher, np.float32),
            np.array(tasks, np.int32),
        )

    def _vectors(self, params: Params, batch: Batch, train: bool, rows: int | None) -> list[Any]:
        """Return the requests' vectors and the items', after any heads."""
        vectors = self.towers.unit(self.towers.text_loss(train, rows).vectors(params, batch))
        requests, items = jnp.split(vectors, [len(batch.allowed)])
        if "heads" not in params:
            return [requests, items]

        def headed(task: int | None, vectors: Any) -> jax.Array:
            name = heads.name_of(params["heads"], task)
            return heads.apply(params["heads"], name, vectors, 0, self.towers.cosine)

        by_task = jnp.stack([headed(task, requests) for task in PAIR_TASKS])
        return [by_task[batch.tasks, np.arange(len(requests))], headed(None, items)]

    def scores(self, params: Params, batch: Batch) -> jax.Array:
        requests, items = self._vectors(params, batch, False, None)
        return requests @ items.T

    def loss(
        self, params: Params, batch: Batch, train: bool = True, chunk_rows: int | None = None
    ) -> jax.Array:
        requests, items = self._vectors(params, batch, train, chunk_rows)
        return self.towers.loss_of(requests, items, batch)

    def _encoder(self, params: Params, engine: str) -> Encoder:
        execution = dataclasses.replace(self.config.execution, engine=engine)
        placed = devices.replicate(params)
        return heads.encoder_for(self.config.model, self.backbone, placed, execution)

    def encode(self, params: Params, texts: Sequence[str], task: str | None = None) -> np.ndarray:
        if isinstance(texts, str):
            raise UserError("Pass a list of texts, not one text.")
        encoder = self._encoder(params, "jax")  # Its programs are compiled once for all weights.
        if task is None:
            return encoder.item_texts(list(texts))
        return encoder.request_texts([(Task.named(task, PAIR_TASKS), text) for text in texts])

    def store(self, params: Params, workdir: Workdir) -> None:
        config, origin = self.config, self.origin
        encoder = self._encoder(
            params, origin.retriever.encoder.engine if origin else config.engine
        )
        if origin:
            old, plain = origin.retriever.catalogue, origin.retriever.blends.items()
            dense = Dense(encoder.item_texts(old.items.texts.to_pylist()))
            retriever = Retriever(
                encoder,
                dataclasses.replace(old, signals=old.signals | {Dense.name: dense}),
                origin.retriever.settings,
                blends={key: blend for key, blend in plain if not key[1]},
            )
        else:
            if not config.data.path:
                raise UserError("A workdir needs items. Make the model with a `data.path`.")
            items = datasets.read_items(datasets.open_source(config.data), config.data)
            catalogue = catalogue_of(items, encoder, config.lexical)
            retriever = Retriever(encoder, catalogue, Judging.of(config).retrieval)
        workdir.weights.save(SAVED, params)
        warning = ", which began from some that saw the test events" * bool(
            origin and origin.saw_test
        )
        serving.save(workdir, retriever, {"towers": SAVED}, f"saved weights{warning}")
        bind(workdir, config, self.backbone, origin.workdir if origin else None, Dataset)

    def functions(self, params: Params) -> Functions:
        return Functions(params, self.pack, self.scores, self.loss, self.encode, self.store)


def pretrained(config: UiaConfig) -> Functions:
    source = config.model.backbone
    model = _Model(config, backbones.fetch(source, encoders.FAMILIES, config.model.as_sentences))
    tensors = backbones.weights(model.backbone.pinned(source))
    tower = encoders.pretrained_params(model.towers.spec, tensors, source)
    return model.functions(model.towers.from_one(tower))


def trained(config: UiaConfig, workdir: Workdir, refitted: bool) -> Functions:
    retriever, record = serving.load(config, workdir, evaluated=True), workdir.serving
    has_refit = record["evaluated"] not in (None, record["weights"])
    encoder = serving.load(config, workdir).encoder if refitted and has_refit else retriever.encoder
    if has_refit and not refitted:
        progress.say("These are the evaluated weights. For the served ones, pass refitted=True.")
    if retriever.personal:
        progress.say("These are the towers alone, without the personalization network.")
    saw_test = (refitted and has_refit) or "saw the test events" in record["description"]
    config = dataclasses.replace(config, model=encoder.model)
    origin = Origin(workdir, retriever, saw_test)
    return _Model(config, workdir.backbone, origin).functions(jax.device_get(encoder.params))
