"""What a line of a log says that its user did, and how much that counts."""

import enum
import functools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankcore.config import DataConfig
from rankcore.data import cells, names, tables
from rankcore.errors import NeedsSettings, UserError


class Kind(enum.IntEnum):
    """What a user did with an item. Stored events hold these numbers, so they never change."""

    UNKNOWN = 0
    PURCHASE = 1
    CART = 2
    CLICK = 3
    VIEW = 4


class Meaning(NamedTuple):
    kind: Kind
    weight: float
    undoes: bool = False  # It takes back an earlier event of its kind.
    is_charge: bool = False


MEANINGS = {
    "purchase": Meaning(Kind.PURCHASE, 1),
    "cart": Meaning(Kind.CART, 0.5),
    "click": Meaning(Kind.CLICK, 0.2),
    "view": Meaning(Kind.VIEW, 0.1),
    "refund": Meaning(Kind.PURCHASE, 0, undoes=True),
    "removal": Meaning(Kind.CART, 0, undoes=True),
    "ignore": Meaning(Kind.UNKNOWN, 0),
    "charge": Meaning(Kind.UNKNOWN, 0, is_charge=True),
}
# Each also with a final s. Letter case, spaces and punctuation do not count.
SPELLINGS = {
    "purchase": "purchased buy bought order ordered sale sold transaction payment paid conversion "
    "order_completed order_placed checkout_completed product_purchased purchase_complete line_item",
    "cart": "add_to_cart added_to_cart add_cart cart_add add_to_basket add_to_bag basket add atc "
    "product_added product_added_to_cart view_cart cart_viewed checkout begin_checkout "
    "start_checkout checkout_started add_payment_info add_shipping_info add_to_wishlist wishlist "
    "fav favorite favourite like save bookmark",
    "click": "clicked select_item select_content select_promotion product_click product_clicked "
    "item_click search watch play read listen",
    "view": "viewed view_item item_view product_view product_viewed view_product page_view pv "
    "detail detail_page_view browse",
    "refund": "refunded return returned order_refunded cancel canceled cancelled cancellation "
    "order_cancelled chargeback credit_note",
    "removal": "remove removed remove_from_cart removed_from_cart remove_cart cart_remove "
    "remove_from_basket product_removed product_removed_from_cart remove_from_wishlist",
    "ignore": "impression view_item_list view_promotion product_list_viewed dislike skip",
    "charge": "shipping fee tax coupon discount",
}
VOID_STATUS = r"(?i)^(wc-)?(refunded|returned|cancell?ed|void(ed)?|failed|declined|fraud|trash)$"
FLAG = r"(?i)^(true|false|yes|no|y|n|t|f)$"
YES = r"(?i)^(true|yes|y|t)$"
MAX_SPELLINGS = 100  # A column with more distinct values holds something else.
TOP_RATING = 10  # A column with higher values may be percentages, or counts of plays.


class Actions(NamedTuple):
    """What each line of a table says."""

    kind: np.ndarray
    weight: np.ndarray
    units: np.ndarray  # The size of its quantity, or NaN.
    undoes: np.ndarray
    is_charge: np.ndarray
    is_sale: np.ndarray  # Its quantity is not 0 or less, so its text names a product.
    void: dict[str, np.ndarray]  # The lines that are no positive, by reason.


def meanings(data: DataConfig) -> Mapping[str, Meaning]:
    """Return what each spelling means, by its `names.key`, after `data.event_weights`."""
    return _meanings(tuple(data.event_weights))


@functools.cache
def _meanings(event_weights: tuple[str, ...]) -> dict[str, Meaning]:
    stated = {}
    for entry in event_weights:
        name, value = (part.strip(" '\"{}") for part in re.split("[=:]", f"={entry}")[-2:])
        stated[names.key(name)] = value = value.lower()
        is_weight = re.fullmatch(r"\d*\.?\d+(e-?\d)?", value) and math.isfinite(float(value))
        if not name or not (is_weight or value in MEANINGS):
            raise UserError(
                f"data.event_weights: write {entry!r} as NAME=WEIGHT, with a weight of 0 or more, "
                f"or as NAME=KIND, with one of {', '.join(MEANINGS)}."
            )
    weights = {name: float(value) for name, value in stated.items() if value not in MEANINGS}
    kinds = {n: m._replace(weight=weights.get(n, m.weight)) for n, m in MEANINGS.items()}
    found = {"": Meaning(Kind.UNKNOWN, 1)} | {
        names.key(spelling) + ending: meaning
        for name, meaning in kinds.items()
        for spelling in (name, *SPELLINGS[name].split())
        for ending in ("", "s")
    }
    for name, value in stated.items():
        weighted = Meaning(found.get(name, found[""]).kind, weights.get(name, 0))
        if name not in kinds or value in kinds:
            found[name] = kinds.get(value, weighted)
    return found


def named(column: pa.Array, data: DataConfig) -> np.ndarray:
    """Return the kind that each filled value names, or -1."""
    row, values = tables.numbered(column)
    if len(values) > MAX_SPELLINGS:
        return np.full(len(row), -1)
    known = meanings(data)
    found = [known.get(names.key(value[:100])) for value in values.to_pylist()]
    return np.array([each.kind if each else -1 for each in found], int)[row[row >= 0]]


def _events(table: tables.Table, data: DataConfig) -> list[np.ndarray]:
    """Return each field of `Meaning` for every line."""
    known = meanings(data)
    if "event" not in table:
        plain = Meaning(Kind.PURCHASE if "quantity" in table else Kind.UNKNOWN, 1)
        return [np.full(len(table), value) for value in plain]
    row, values = tables.numbered(table["event"])
    found = [known.get(names.key(value)) for value in [*values.to_pylist(), ""]]
    unknown = np.array([each is None for each in found])[row] & ~table.blank("item_id")
    if unknown.any():
        strange = table["event"].filter(unknown).unique().to_pylist()[:20]
        raise NeedsSettings(
            f"{table.where(int(unknown.argmax()))}: unknown kinds of event: "
            f"{', '.join(map(repr, strange))}. Give each a weight (a purchase has 1, and 0 leaves "
            f"it out) or one of {', '.join(MEANINGS)}; or pass --config.data.columns.event=none.",
            {"data.event_weights": ",".join([*data.event_weights, *(f"{n}=1" for n in strange)])},
        )
    fields = zip(*(each or MEANINGS["ignore"] for each in found), strict=True)
    return [np.array(field)[row] for field in fields]


def _numbers(table: tables.Table, name: str, flags: bool = False) -> np.ndarray:
    """Return a column's numbers, NaN where blank or absent. With `flags`, yes is infinite."""
    if name not in table:
        return np.full(len(table), np.nan)
    encoded = table[name].dictionary_encode()
    values, rows = encoded.dictionary, np.asarray(encoded.indices)
    is_flag = cells.matches(values, FLAG) & flags
    wrong = ~(cells.matches(values, f"^$|{cells.AMOUNT}") | is_flag)[rows] & ~table.blank("item_id")
    for row in np.flatnonzero(wrong)[:1]:
        value = table[name][row].as_py()
        raise UserError(f"{table.where(row)}: the {name} {value!r} is not a number.")
    truth = np.where(cells.matches(values, YES), np.inf, 0)
    return np.where(is_flag, truth, cells.amounts(values))[rows]


def prices(table: tables.Table) -> np.ndarray:
    return cells.amounts(table["price"]) if "price" in table else np.full(len(table), np.nan)


def _low_ratings(table: tables.Table, data: DataConfig) -> dict[str, np.ndarray]:
    ratings = _numbers(table, "rating")
    if data.min_rating is not None:
        return {f"ratings below {data.min_rating:g}": ratings < data.min_rating}
    if (top := np.nanmax(ratings, initial=0)) > TOP_RATING:
        raise NeedsSettings(
            f"{table.where(int(np.nanargmax(ratings)))}: a rating of {top:g} is on no usual scale. "
            "Say which is the lowest that counts as liking.",
            {"data.min_rating": f"{top / 2:g}"},
        )
    return {f"ratings of {top / 2:g} or less": ratings <= top / 2}


def actions(table: tables.Table, data: DataConfig) -> Actions:
    """Read a table's kinds, quantities, statuses, ratings and labels, where it has them.

    Without `data.min_rating` the table's own top rating sets the scale, so pass one with few rows.
    """
    kind, weight, undoes, is_charge = _events(table, data)
    quantity, counted = _numbers(table, "quantity"), kind <= Kind.CART  # A view has no quantity.
    negative = counted & ((quantity < 0) | (prices(table) < 0))
    nothing = counted & (quantity == 0) & ~undoes
    units, returned = np.abs(quantity), np.abs(_numbers(table, "returned", flags=True))
    status = table["status"] if "status" in table else pa.repeat("", len(table))
    void = {
        "returns": nothing,
        "events of a kind that does not count": (weight == 0) & ~undoes & ~is_charge,
        "lines of cancelled or refunded orders": cells.matches(status, VOID_STATUS),
        "purchases that were returned": returned >= np.nan_to_num(units, nan=1),
        "events with a negative label": _numbers(table, "label", flags=True) <= 0,
        **_low_ratings(table, data),
    }
    return Actions(
        kind.astype(np.int8),
        weight.astype(np.float32),
        units,
        undoes | negative,
        is_charge,
        ~(negative | nothing),
        void | {"lines of charges": is_charge},
    )
