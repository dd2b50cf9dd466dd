"""Puts a retriever on a later version of its catalogue."""

import dataclasses
from typing import Any

from rankcore.signals import patches
from rankcore.signals.catalogue import Catalogue
from rankcore.signals.dense import Dense
from uia_jax.rank.retrieval import Retriever


def moved(retriever: Retriever, catalogue: Catalogue) -> Retriever:
    """Hands on the items' personal vectors, so that the network only sees those that are new."""
    result = dataclasses.replace(retriever, catalogue=catalogue.serving())
    signals: Any = vars(retriever).get("_personal_signals")
    before, after = retriever.catalogue.towers.vectors, catalogue.towers.vectors
    if retriever.personal and signals and patches.base(before) is patches.base(after):
        dense, known = signals[Dense.name], patches.layers(before)
        if len(rows := patches.rows_of([p for p in patches.layers(after) if p not in known])):
            vectors = retriever.personal("items", after[rows], catalogue.origin[rows])
            dense = dense.patched(rows, vectors)
        vars(result)["_personal_signals"] = catalogue.signals | {Dense.name: dense}
    return result
