"""Any column as trimmed text, the way its owner would print it, and what such text stands for."""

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
# Without leading zeros or more digits than a float holds: those are codes.
WHOLE = r"(0|[1-9]\d{0,14})"
NUMBER = rf"^[-+]?({WHOLE}(\.\d*)?|\.\d+)([eE][-+]\d\d?)?$"
CURRENCY = r"[$€£¥₹]"
# Digits and signs, as East Asian keyboards type them.
FULL_WIDTH = r"^[\x{ff04}-\x{ff19}\x{ffe5}]+$"
# A decimal mark, and what then separates thousands.
NOTATIONS = {".": r"[,'\x{a0}\x{202f}]", ",": r"[.'\x{a0}\x{202f}]"}


def literal(value: str) -> pa.Scalar:
    return pa.scalar(value, TEXT)


def matches(column: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(column, pattern))


def blanked(column: pa.Array, markers: Sequence[str] = NULL_MARKERS) -> pa.Array:
    marked = pc.is_in(column, pa.array(markers, TEXT))
    return pc.if_else(marked, literal(""), column) if marked.true_count else column


def unfloated(ids: pa.Array) -> pa.Array:
    """A single gap makes pandas write the id 2 as 2.0. Among ids such as 2.1, it stays."""
    if not pc.ends_with(ids, ".0").true_count:
        return ids
    encoded = ids.dictionary_encode()
    if matches(encoded.dictionary, r"^-?\d+\.\d*[1-9]").any():
        return ids
    whole = pc.replace_substring_regex(encoded.dictionary, r"^(-?\d+)\.0$", r"\1")
    return whole.take(encoded.indices)


def printed(value: Any) -> str:
    """Pandas marks gaps with NaN, NaT or NA, and so turns a column of whole ids into floats."""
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
    """Text, or lists of text if some values are lists. Anything deeper gives a useless struct."""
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
    """A missing value is the empty string. Raises an ArrowException for a nested column."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return text(column.dictionary, is_id).take(column.indices).fill_null("")
    if pa.types.is_floating(kind):
        column = _floats(column)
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
    """The parts that are not blank, with spaces between them."""
    whole = parts[0]
    for part in parts[1:]:
        whole = pc.utf8_trim_whitespace(pc.binary_join_element_wise(whole, part, literal(" ")))
    return whole


def too_long(column: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(column)) > MAX_BYTES


def past_limit(where: str, field: str) -> UserError:
    return UserError(f"{where}: {field} is over the limit of {MAX_BYTES:,} bytes. Shorten it.")


def attribute(column: pa.Array) -> pa.Array | None:
    """Text or lists of text, null where blank or past the limit. None for a column of no use."""
    is_list = hasattr(column.type, "value_field")
    kind = column.type.value_type if is_list else column.type
    if "binary" in str(kind) or (is_list and pa.types.is_floating(kind)):  # An image, a vector.
        return None
    try:
        values = text(column.flatten() if is_list else column)
    except pa.ArrowException:
        return None
    values = pc.if_else(too_long(values) | np.asarray(pc.equal(values, "")), None, values)
    if not is_list:
        return values
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))


def stacked(parts: Sequence[pa.Array]) -> pa.Array:
    """An attribute's batches as one column, of lists if any has them."""
    if len({part.type for part in parts}) > 1:
        return from_python([value for part in parts for value in part.to_pylist()])
    return pa.concat_arrays(parts)


def _all(column: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _plain_numbers(column: pa.Array) -> pa.Array:
    """Amounts such as $1,249.50 or 19,99 € as plain numbers, if one notation alone fits all."""
    if (wide := pc.match_substring_regex(column, FULL_WIDTH)).true_count:
        column = pc.if_else(wide, pc.utf8_normalize(column, "NFKC"), column)
    symbols = pc.extract_regex(column, f"(?P<symbol>{CURRENCY})").flatten()[0]
    bare = column
    if pc.count_distinct(symbols).as_py() == 1:
        bare = pc.replace_substring_regex(column, rf"^{CURRENCY}\pZ?|\pZ?{CURRENCY}$", "")
    if _all(bare, NUMBER):
        return bare
    fitting = [
        mark
        for mark, group in NOTATIONS.items()
        if _all(bare, rf"^-?({WHOLE}|[1-9]\d?\d?({group}\d{{3}}){{1,4}})([{mark}]\d+)?$")
    ]
    if len(fitting) != 1:
        return column
    ungrouped = pc.replace_substring_regex(bare, NOTATIONS[fitting[0]], "")
    return pc.replace_substring(ungrouped, ",", ".")


def typed(column: pa.Array) -> pa.Array:
    """An attribute as float64 or bool, if all its values are such."""
    if column.type != TEXT:
        return column
    given = pc.if_else(pc.is_in(column, pa.array(NULL_MARKERS, TEXT)), None, column)
    if _all(given, "(?i)^(true|false)$"):
        return given.cast(pa.bool_())
    if _all(given, r"^[^\pL]*([eE][-+]\d+)?$") and _all(numbers := _plain_numbers(given), NUMBER):
        return numbers.cast(pa.float64())
    return column


def strays(column: pa.Array) -> np.ndarray:
    """The rows whose words keep a column of mostly numbers from being one."""
    if column.type != TEXT:
        return np.zeros(0, int)
    values = blanked(column.fill_null(""))
    if not (numeric := matches(values, NUMBER)).any():
        return np.zeros(0, int)
    worded = matches(values, r"\pL")
    return np.flatnonzero(worded & ~numeric & (numeric.sum() > 2 * worded.sum()))
