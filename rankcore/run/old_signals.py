"""Brings format 2's signals up to format 3, which gave them and their features plain names."""

import re
from typing import Any

Document = dict[str, Any]
NAMES = {
    "towers": "text_similarity",
    "heads": "task_embedding",
    "together": "bought_together",
    "follows": "bought_next",
    "companions": "basket_model",
    "outlook": "next_order_model",
    "repeats": "buy_again",
    "staples": "repurchase_rate",
    "due": "skipped_last_order",
    "chosen": "query_clicks",
    "neighbours": "semantic_query_clicks",
    "namesakes": "lexical_query_clicks",
    "glossary": "learned_terms",
    "phrases": "bm25_bigrams",
    "ease": "user_ease",
    "recent": "recent_popularity",
}
# The next-visit network read its features by their place, in this order.
_TRAITS = """trend popularity_today popularity_now popularity_lately popularity_usually visits
visit_size share_of_users age repurchase_rate"""
_FEATURES = f"""forecast like_own_by_text user_ease share_of_visits share_of_small_visits
share_of_large_visits share_lately share_usually times_had share_since_first visits_since_last
time_since_last usual_gap overdue user_visits user_age user_absence user_visit_size
user_last_visit_size user_loyalty {_TRAITS}"""
# The keys of UIA that a shop carried without reading them.
_NOT_THE_SHOPS = {
    "": ("phases", "serve", "recipe", "frozen", "negatives", "personalization"),
    "data": ("format", "locale"),
    "model": ("shared_towers", "dropout"),
    "heads": ("tuned",),
    "train": (
        "batch_size",
        "learning_rate",
        "epochs",
        "warmup_share",
        "schedule",
        "beta2",
        "weight_decay",
    ),
}


def _renamed(by_signal: Document) -> Document:
    return {NAMES.get(name, name): value for name, value in by_signal.items()}


def catalogue(manifest: Document) -> Document:
    if "signals" not in manifest:  # It borrows another generation's.
        return manifest
    signals = _renamed(manifest["signals"])
    if (old := signals.pop("next_order_model", None)) and old["network"]:
        signals["next_order_model"] = {
            "network": old["network"] | {"features": _FEATURES.split()},
            "describer": old["knowledge"] | {"trait_names": _TRAITS.split()},
        }
    return manifest | {"signals": signals}


def serving(record: Document) -> Document:
    if "blends" not in record:  # UniTRec has no signals.
        return record
    blends = [each | {"weights": _renamed(each["weights"])} for each in record["blends"]]
    description = re.sub(r"\w+", lambda word: NAMES.get(word[0], word[0]), record["description"])
    return record | {"blends": blends, "description": description}


def policy(manifest: Document) -> Document:
    curves = {
        kind: each | {"signals": [NAMES.get(name, name) for name in each["signals"]]}
        for kind, each in manifest["curves"].items()
    }
    return manifest | {"curves": curves}


def shop_config(record: Document) -> Document:
    if record["model"] != "shop":
        return record

    def kept(section: Document, name: str) -> Document:
        return {key: value for key, value in section.items() if key not in _NOT_THE_SHOPS[name]}

    config = kept(record["config"], "")
    return record | {"config": config | {n: kept(config[n], n) for n in _NOT_THE_SHOPS if n}}
