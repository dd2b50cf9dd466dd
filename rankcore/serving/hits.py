"""Turns rankings into the results that their askers see."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rankcore.data import request_checks
from rankcore.data.schema import Items
from rankcore.retrieval import filters
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.requests import NO_ROWS
from rankcore.serving.schema import Hit

TEXT = "text"  # Groups by the items' texts, not by an attribute.
FEW = 32  # So many values are read one by one faster than Arrow starts a `take`.


def _values(column: Any, rows: np.ndarray) -> list[Any]:
    if len(rows) <= FEW and isinstance(column, pa.Array):
        return [column[row].as_py() for row in rows.tolist()]
    return column.take(rows).to_pylist()


def listed(rankings: Sequence[Ranking], items: Items) -> list[list[Hit]]:
    """Return each ranking's results. All are read together, since a `take` has its price."""
    rows = np.concatenate([NO_ROWS, *(each.rows for each in rankings)])
    named = zip(_values(items.ids, rows), _values(items.texts, rows), strict=True)
    return [
        [
            {"item_id": item, "score": score, "text": text}
            for score, (item, text) in zip(each.scores.tolist(), named, strict=False)
        ]
        for each in rankings
    ]


def attribute_columns(catalogue: Catalogue, names: Collection[str]) -> dict[str, Any]:
    """Return the columns that a line's `attributes` names, or raise UserError."""
    attributes = catalogue.attributes
    for name in names:
        if name not in attributes:
            raise attributes.mistake(f"attributes: unknown attribute {request_checks.shown(name)}.")
    return {name: attributes[name].values for name in names}


def add_attributes(hits: list[Hit], rows: np.ndarray, columns: dict[str, Any]) -> None:
    """Give the hits their values. Those past `rows` are unknown candidates, which have none."""
    unknown = [None] * (len(hits) - len(rows))
    values = {name: column.take(rows).to_pylist() + unknown for name, column in columns.items()}
    for at, hit in enumerate(hits):
        hit["attributes"] = {name: each[at] for name, each in values.items()}


def group_column(catalogue: Catalogue, name: str) -> Any:
    """Return the column that a line's `group_by` names, or raise UserError."""
    attributes = catalogue.attributes
    if name == TEXT:
        return catalogue.items.texts
    if name not in attributes or attributes[name].kind == filters.TEXTS:
        raise attributes.mistake("group_by takes `text`, or an attribute that is not a list.")
    return attributes[name].values


def best_of_groups(ranking: Ranking, column: Any) -> Ranking:
    """Keep the first result with each value. An item without a value is a group of its own."""
    firsts: dict[Any, int] = {}
    for at, value in enumerate(column.take(ranking.rows).to_pylist()):
        firsts.setdefault((at,) if value in (None, "") else value, at)
    return ranking.take(np.array(list(firsts.values()), int))


def unknown_last(hits: list[Hit], unknown: list[str]) -> list[Hit]:
    """Append candidates that the catalogue lacks, with falling scores below all others."""
    lowest = hits[-1]["score"] if hits else 0
    return hits + [Hit(item_id=i, score=lowest - n, text="") for n, i in enumerate(unknown, 1)]
