"""Any column as trimmed text, the way its owner would print it, and what such text stands for."""

import html
import html.entities
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.errors import UserError

TEXT = pa.large_string()
COLLECTIONS = (list, tuple, set, np.ndarray)
MAX_BYTES = 500_000  # Of one field. Encoders read its first few thousand at most.
# What databases, R, pandas, spreadsheets and JavaScript write for a missing value.
NULL_MARKERS = (
    *("NULL", "null", "Null", "(null)", r"\N", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"),
    *("NaT", "None", "nil", "undefined", "#DIV/0!", "#VALUE!", "#REF!"),
)
# What analytics tools and reports write for one.
REPORT_MARKERS = ("(not set)", "(none)", "(other)", "(blank)", "(empty)", "-", "--", "–", "—")
BLANKS = (*NULL_MARKERS, *REPORT_MARKERS)
# Those of them that name no item. NA may be an id.
NO_ITEM = (*REPORT_MARKERS, "NULL", "null", "(null)", r"\N", "#N/A", "undefined")
# Without leading zeros or more digits than a float holds: those are codes.
WHOLE = r"(0|[1-9]\d{0,14})"
NUMBER = rf"^[-+]?({WHOLE}(\.\d*)?|\.\d+)([eE][-+]\d\d?)?$"
# A number as a report prints it, with any separators, and negative as -1, 1- or (1).
AMOUNT = r"^'?[-+\x{2212}(]? ?[.,]?\d[\d.,' \x{a0}\x{202f}]*[-)]?$"
ENTITY = re.compile(r"&(?:amp;)*(#?\w+;)")


def literal(value: str) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def matches(column: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(column, pattern))


def blanked(column: pa.Array, markers: Sequence[str] = BLANKS) -> pa.Array:
    marked = pc.is_in(column, pa.array(markers, TEXT))
    return pc.if_else(marked, literal(""), column) if marked.true_count else column


def unfloated(ids: pa.Array) -> pa.Array:
    """Turn the 2.0 that pandas writes beside gaps into 2, unless there are ids such as 2.1."""
    if not pc.ends_with(ids, ".0").true_count:
        return ids
    encoded = ids.dictionary_encode()
    if matches(encoded.dictionary, r"^-?\d+\.\d*[1-9]").any():
        return ids
    whole = pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)\.0$", r"\1")
    return whole.take(encoded.indices)


def spaced(column: pa.Array) -> pa.Array:
    return pc.replace_substring(column, "\xa0", " ")


def unescaped(column: pa.Array) -> pa.Array:
    """Replace HTML's entities, such as `&amp;`, and no-break spaces with plain characters."""
    marked = pc.match_substring_regex(column, r"&#?\w+;").fill_null(False)
    if not marked.true_count:
        return spaced(column)

    def character(match: re.Match[str]) -> str:
        known = match[1].startswith("#") or match[1] in html.entities.html5
        return html.unescape(f"&{match[1]}") if known else match[0].replace("&amp;", "&")

    texts = [ENTITY.sub(character, text).strip() for text in column.filter(marked).to_pylist()]
    return spaced(pc.replace_with_mask(column, marked, pa.array(texts, TEXT)))


def _amount(text: str) -> float:
    digits = re.sub(r"[^\d.,]", "", text)
    if not re.search(r"\d", digits):
        return np.nan
    whole, *fraction = re.split(r"(?:\.|,(?!\d{3}$))(?=\d*$)", digits)  # 1,000 is a thousand.
    value = float(f"0{re.sub('[.,]', '', whole)}.{''.join(fraction)}")
    return -value if re.search(r"^[^\d]*[-\u2212(]|-$", text) else value


def amounts(column: pa.Array) -> np.ndarray:
    """Read quantities or prices well enough to compare them. Without a digit, one is NaN."""
    encoded = column.dictionary_encode()
    texts = encoded.dictionary
    pointed = matches(texts, r"\.")
    grouped = matches(texts, r"^\D*[1-9]\d?\d?(\.\d{3})+(,\d+)?\D*$")
    if (pointed == grouped).all() and matches(texts, r"^[^.]*\d[^.]*$").any():  # 1.200 beside 5.
        texts = pc.replace_substring(texts, ".", "")
    return np.array([*map(_amount, texts.to_pylist())], float)[encoded.indices]


def printed(value: Any) -> str:
    """Return a Python value as text. A gap of pandas is blank, and a whole float has no `.0`."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return _decoded(value)
    if value is None or type(value).__name__ == "NAType" or value != value:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def _decoded(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()


def from_python(values: Sequence[Any]) -> pa.Array:
    """Return text, or lists of text if some values are lists. Records give an empty struct."""
    kinds = set(map(type, values))
    if any(issubclass(kind, Mapping) for kind in kinds):
        return pa.nulls(len(values), pa.struct([]))
    if not any(issubclass(kind, COLLECTIONS) for kind in kinds):
        return pa.array(map(printed, values), TEXT)
    lists = [list(v) if isinstance(v, COLLECTIONS) else [v] if printed(v) else None for v in values]
    flat = from_python([each for listed in lists for each in listed or ()])
    offsets = np.cumsum([0, *(len(listed or ()) for listed in lists)])
    absent = pa.array([listed is None for listed in lists])
    return pa.ListArray.from_arrays(offsets, flat, mask=absent)


def _floats(column: pa.Array) -> pa.Array:
    values = column.to_numpy(zero_copy_only=False).astype(float)
    whole = (np.abs(values) < 2**63) & (values == np.trunc(values))
    digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(TEXT)
    others = pc.if_else(whole | np.isnan(values), None, column).cast(TEXT)
    return pc.if_else(whole, digits, others)


def text(column: pa.Array, is_id: bool = False) -> pa.Array:
    """Return a column as text, blank where missing. A nested one raises an ArrowException."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return text(column.dictionary, is_id).take(column.indices).fill_null("")
    if pa.types.is_floating(kind):
        column = _floats(column)
    elif pa.types.is_decimal(kind):  # Arrow would print every place, and zero as 0E-9.
        digits = (None if value is None else f"{value:f}" for value in column.to_pylist())
        column = pc.replace_substring_regex(pa.array(digits, TEXT), r"\.0*$|(\.\d*?)0+$", r"\1")
    elif isinstance(kind, pa.UuidType):
        column = from_python(column.to_pylist())
    elif isinstance(kind, pa.BaseExtensionType):
        return text(column.storage, is_id)
    try:
        column = column.cast(TEXT)
    except pa.ArrowInvalid:  # Bytes that are not text, such as a hash.
        if not is_id:
            raise
        column = from_python(column.to_pylist())
    return pc.utf8_trim_whitespace(column.fill_null(""))


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """Join the parts that are not blank, with spaces between them."""
    whole = parts[0]
    for part in parts[1:]:
        whole = pc.utf8_trim_whitespace(pc.binary_join_element_wise(whole, part, literal(" ")))
    return whole


def is_list(column: pa.Array) -> bool:
    return hasattr(column.type, "value_field")


def sentences(lists: pa.Array) -> pa.Array:
    """Join each list of texts into one text. Lists of anything deeper stay as they are."""
    if pa.types.is_nested(lists.type.value_type):
        return lists
    rows = lists.to_pylist()
    return pa.array([" ".join(filter(None, map(printed, row or ()))) for row in rows], TEXT)


def too_long(column: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(column)) > MAX_BYTES


def past_limit(where: str, field: str) -> UserError:
    return UserError(f"{where}: {field} is over the limit of {MAX_BYTES:,} bytes. Shorten it.")


def attribute(column: pa.Array) -> pa.Array | None:
    """Return text or lists of text, null where blank or too long; None for a useless column."""
    listed = is_list(column)
    kind = column.type.value_type if listed else column.type
    if "binary" in str(kind) or (listed and pa.types.is_floating(kind)):  # An image, a vector.
        return None
    try:
        values = text(column.flatten() if listed else column)
    except pa.ArrowException:
        return None
    values = pc.if_else(too_long(values) | np.asarray(pc.equal(values, "")), None, values)
    if not listed:
        return values
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))


def stacked(parts: Sequence[pa.Array]) -> pa.Array:
    """Return an attribute's batches as one column, of lists if any has them."""
    if len({part.type for part in parts}) > 1:
        return from_python([value for part in parts for value in part.to_pylist()])
    return pa.concat_arrays(parts)
