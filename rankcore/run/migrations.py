"""Brings what an earlier release stored up to today's format, in memory.

Each JSON document states its own format, and the files that it names never move. So a workdir
opens where it cannot be written, and one that several releases wrote to is never half migrated.
"""

from collections.abc import Callable
from typing import Any

from rankcore.run import old_signals

# Raise it, with a step below, when a stored document changes its shape or meaning.
FORMAT_VERSION = 3

Document = dict[str, Any]

# What a run did before it had a key, for the workdirs that lack the key. A new key gets one line
# here, and its dataclass is then free to have the right default. These values never change.
_EVERY_MODEL: Document = {
    # Since format 2.
    "engine": "jax",
    "train.fresh_learning_rate": None,
    "train.validations": None,
    "train.patience": None,
    "train.budget": "counted",
    "data.columns.session_id": "session_id",
    "data.columns.query": "query",
    "data.columns.quantity": "quantity",
    "data.quotes": None,
    "data.renamed_items": None,
    "data.guest_ids": (),
    # Since format 3.
    "model.loss": "softmax",
    "model.margin": 1.0,
    "data.reader_version": 1,
    "data.event_weights": (),
    "data.min_rating": None,
    "data.charges": (),
    "data.max_unknown": 1.0,
    **{f"data.columns.{name}": None for name in ("event", "status", "returned", "rating", "label")},
    **{f"data.columns.{name}": None for name in ("price", "brand", "category", "image")},
}
_UIA: Document = {
    # Since format 2.
    "recipe": "triples",
    "frozen": False,
    "refit": "never",
    "heads.width": 1024,
    "heads.batch_size": 512,
    "heads.items": 2048,
    "heads.learning_rate": 0.01,
    "heads.epochs": 40,
    "heads.noise": 0.4,
    "heads.search_scale": 1.0,
    "heads.time_share": 0.6,
    "heads.tuned": "auto",
    "keywords.analyser": "basic",
    "keywords.language": "english",
    "keywords.forgiving": False,
    "keywords.rare_words": False,
    # Since format 3.
    "negatives.teacher": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "negatives.denoise": None,
}
_UNITREC: Document = {
    # Since format 2.
    "model.item_tokens": None,
    "model.frozen_layers": None,
    "model.similarity": False,
    "evaluation.candidates": "given",
    "baseline.residual": False,
    "baseline.frozen": False,
    "next_item.width": 192,
    "next_item.layers": 2,
    "next_item.dropout": 0.2,
    "next_item.input_dropout": 0.3,
    "next_item.id_dropout": 0.1,
    "next_item.content": True,
    "next_item.turns": 50,
    "next_item.negatives": 1024,
    "next_item.repeats": False,
    # Since format 3.
    "next_item.train_on_valid": False,
    "refit": "never",
}
_SHOP: Document = {
    # Since format 3.
    "joint.tasks": (),  # So it has no joint model. The rest serves a retraining that asks for one.
    "joint.width": 160,
    "joint.layers": 2,
    "joint.turns": 32,
    "joint.negatives": 512,
    "joint.dropout": 0.2,
    "joint.input_dropout": 0.4,
    "joint.id_dropout": 0.1,
    "train.batch_size": 1024,
    "train.learning_rate": 4e-3,
    "train.epochs": 10,
    "train.warmup_share": 0.05,
    "train.schedule": "linear",
    "train.beta2": 0.98,
    "train.weight_decay": 2.0,
    "joint.history": True,
    "extra_signals": (
        "next_item",
        "visit_ease",
        "repurchase_rate",
        "skipped_last_order",
        "popularity",
    ),
}
# A model takes only the lines whose keys it has.
OLD_VALUES = {
    "uia": _EVERY_MODEL | _UIA,
    "uia_joint": {},
    "unitrec": _EVERY_MODEL | _UNITREC,
    "shop": _EVERY_MODEL | _UNITREC | _UIA | _SHOP,
}
_FIRST_KEYWORDS = {
    "analyser": "basic",
    "language": "english",
    "forgiving": False,
    "rare_words": False,
}


def _name_signals(manifest: Document) -> Document:
    signals = {
        "towers": {"vectors": manifest["vectors"]},
        "bm25": manifest["bm25"],
        "popularity": {"values": manifest["popularity"]},
    }
    moved = ("vectors", "bm25", "popularity")
    return {key: value for key, value in manifest.items() if key not in moved} | {
        "signals": signals
    }


def _state_keywords(manifest: Document) -> Document:
    """Write out the keyword settings that an index left to the defaults of its day."""
    if "signals" not in manifest:
        return manifest
    bm25 = manifest["signals"]["bm25"]
    stated = bm25 | {"settings": _FIRST_KEYWORDS | bm25.get("settings", {})}
    return manifest | {"signals": manifest["signals"] | {"bm25": stated}}


def _drop_recipe(record: Document) -> Document:
    return {key: value for key, value in record.items() if key != "recipe"}


def _list_weight_files(record: Document) -> Document:
    """Turn each name such as `untuned+phase1/last` into its list of files."""

    def listed(names: Any) -> Any:
        if isinstance(names, dict):  # UIA names its towers and its personal network.
            return {part: listed(name) for part, name in names.items()}
        return names and names.split("+")

    return record | {key: listed(record[key]) for key in ("weights", "evaluated") if key in record}


# By document, and then by the format that the steps start from.
STEPS: dict[str, dict[int, list[Callable[[Document], Document]]]] = {
    "config": {2: [_drop_recipe, old_signals.shop_config]},
    "catalogue": {1: [_name_signals], 2: [_state_keywords, old_signals.catalogue]},
    "serving": {
        1: [lambda record: {"settings": None, "evaluated": None} | record],
        2: [_list_weight_files, old_signals.serving],
    },
    "policy": {2: [old_signals.policy]},
}


def current(kind: str, document: Document) -> Document:
    """Return `document` as today's release would have written it."""
    for version in range(document.get("format_version", 1), FORMAT_VERSION):
        for step in STEPS[kind].get(version, ()):
            document = step(document)
    return stamped(document)


def stamped(document: Document) -> Document:
    """Return `document` with today's format version."""
    return document | {"format_version": FORMAT_VERSION}
