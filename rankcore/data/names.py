"""The names that shops' exports and research data sets give to our columns.

They come from Shopify, WooCommerce, Magento, eBay, Amazon's order reports, GA4, Amazon Personalize,
RecBole, MovieLens and Online Retail. Letter case, spaces and punctuation do not count.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

# An earlier string wins over a later one, and two names of one string in one table are ambiguous.
# `A & B` is the column A in a table that also has B. `A?` needs values that fit as well.
NAMES: dict[str, tuple[str, ...]] = {
    "item_id": (
        "sku & qty_ordered",  # Magento's item_id numbers the lines.
        "item_id",
        "Lineitem sku, line_items.sku, sku, product sku, item sku, StockCode, parent_asin",
        "product id, movie id, article id, book id, track id, business id, Item Number, iid, aid",
        "variant sku, product code, item code, article number, item no, Artikelnummer, asin",
        "variant id, isbn, ean, gtin, upc, barcode",
        "product, item, article, skus, product ids, item ids",
    ),
    "session_id": (
        "session_id",
        "user_session, ga_session_id, session, visit id",
        "order id, amazon-order-id, InvoiceNo, invoice id, transaction id, basket id, receipt id",
        "order number, order no, invoice number, receipt number, increment_id, Bestellnummer",
        "Name & Lineitem name, Name & Lineitem sku, id & line_items.sku",
        "invoice, order, basket, receipt, transaction, cart id, Name?",
    ),
    "user_id": (
        "user_id",
        "customer id, customer user id, client id, buyer id, member id, shopper id, reviewer id",
        "customer number, customer no, Kundennummer, Buyer Username, uid",
        "user_pseudo_id, visitor id, anonymous id",
        "customer email, buyer email, Email (Billing), billing email",
        "email, email address",
        "customer, user, client, buyer, shopper, username",
    ),
    "text": (
        "text",
        "Lineitem name, line_items.name, product name, item name, product title, item title",
        "title, movie title, article name, Artikelname, Produktname, Bezeichnung",
        "product, item, products",
        "name",
        "description, product description, item description",
    ),
    "timestamp": (
        "timestamp",
        "event_timestamp, event time, unixReviewTime",
        "InvoiceDate, order date, ordered at, purchase date, purchased at, Sale Date, Bestelldatum",
        "transaction date, order time, transaction time, event date",
        "created at, date created, order created at",
        "datetime, ts",
        "date, Datum",
        "time?",
    ),
    "quantity": (
        "quantity",
        "Lineitem quantity, qty_ordered, qty, quantity purchased, quantity ordered, product_qty",
        "item quantity, product quantity, order quantity, Quantity (- Refund), units, Menge",
    ),
    "event": (
        "event",
        "event type, event name, behavior type, interaction type",
        "action?, action type?, behavior?, interaction?, transaction type?, order_item_type?",
        "type?, kind?",
        "status?",
    ),
    "status": ("Financial Status", "order status", "item status", "payment status", "status"),
    "returned": (
        "qty_refunded, refunded quantity, returned quantity, quantity returned",
        "returned?, is_returned?",
        "refunded?, is_refunded?",
    ),
    "rating": ("rating?", "stars?, star rating?, overall?, user rating?, review score?"),
    "label": ("label?", "clicked?, click?, is_click?, liked?, relevant?"),
    "query": ("query", "search term, search query, search keyword"),
    "task": ("task",),
    "request": ("request",),
    "split": ("split",),
    "price": ("Lineitem price", "UnitPrice", "price", "item price", "product price", "Item Cost"),
    "brand": ("brand", "item_brand", "product brand", "manufacturer", "Vendor"),
    "category": ("category", "item_category", "product category", "category_code", "categories"),
    "image": ("image", "image url", "image link", "Image Src", "product image", "thumbnail"),
}
ITEMS_ID = "id"  # In a table of items, this too names the item.

# The `data.reader_version` that first knew a name, if it is not 2. A name added later is listed
# here, so that stored workdirs keep their columns.
SINCE = {
    **dict.fromkeys(("item_id", "text", "task", "request", "user_id", "timestamp", "split"), 1),
    **dict.fromkeys(("session_id", "query", "quantity"), 1),
}


class Name(NamedTuple):
    rank: int
    key: str
    beside: str  # The key of a column that the table must have too, or "".
    needs_values: bool


def key(header: str) -> str:
    """Return a column's name as it is compared, without a RecBole type such as `:token`."""
    bare = re.sub(r":(token|float)(_seq)?$", "", unicodedata.normalize("NFKC", header).strip())
    return re.sub(r"[\W_]+", "", bare.replace("#", "number")).casefold()


def keys(header: str) -> set[str]:
    """Return what a column answers to: `items.item_id` is also an `item_id`."""
    return {key(header), key(header.rpartition(".")[2])} - {""}


def of(column: str, version: int) -> Iterator[Name]:
    """Yield the names that this version of the reader knows for one of our columns."""
    for rank, listed in enumerate(NAMES[column]):
        for entry in listed.split(", "):
            name, _, beside = entry.partition(" & ")
            if SINCE.get(entry, 2) <= version:
                yield Name(rank, key(name), key(beside), name.endswith("?"))
