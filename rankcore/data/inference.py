"""Types an item's attributes by their values: numbers, flags, text or lists of text."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.data import cells
from rankcore.data.cells import NUMBER, TEXT, WHOLE
from rankcore.runtime import progress

CURRENCY = r"[$€£¥₹]"
# Digits and signs, as East Asian keyboards type them.
FULL_WIDTH = r"^[\x{ff04}-\x{ff19}\x{ffe5}]+$"
# A decimal mark, and what then separates thousands.
NOTATIONS = {".": r"[,'\x{a0}\x{202f}]", ",": r"[.'\x{a0}\x{202f}]"}
MEASURES = re.compile(r"(?i)price|cost|stock|inventory|quantity|qty|weight|rating|year")
LISTS = re.compile(r"(?i)(tags|genres|categories|keywords|labels|collections|colou?rs|sizes)$")
SEPARATORS = "|;,"
MAX_ENTRY = 60  # In characters. Longer parts are prose.

Where = Callable[[int], str]


def _all(column: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, pattern)).as_py())


def _unspaced(column: pa.Array) -> pa.Array:
    """Join the thousands of 1 249,50. If every value is just such groups, they may be phones."""
    groups = r"[1-9]\d?\d?(\pZ\d{3})+"
    if _all(column, f"^{groups}$"):
        return column
    spaced = pc.match_substring_regex(column, rf"^-?{groups}([.,]\d+)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(column, r"\pZ", ""), column)


def _plain_numbers(column: pa.Array, cleans: bool) -> pa.Array:
    """Make plain numbers of $1,249.50 or 19,99 €, if one notation alone fits all values."""
    if (wide := pc.match_substring_regex(column, FULL_WIDTH)).true_count:
        column = pc.if_else(wide, pc.utf8_normalize(column, "NFKC"), column)
    symbols = pc.extract_regex(column, f"(?P<symbol>{CURRENCY})").flatten()[0]
    bare = column
    if pc.count_distinct(symbols).as_py() == 1:
        bare = pc.replace_substring_regex(column, rf"^{CURRENCY}\pZ?|\pZ?{CURRENCY}$", "")
    bare = _unspaced(bare) if cleans else bare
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


def typed(column: pa.Array, cleans: bool = True) -> pa.Array:
    """Return an attribute as float64 or bool, if all its values are such."""
    if column.type != TEXT:
        return column
    blanks = cells.BLANKS if cleans else cells.NULL_MARKERS
    given = pc.if_else(pc.is_in(column, pa.array(blanks, TEXT)), None, column)
    if _all(given, "(?i)^(true|false)$"):
        return given.cast(pa.bool_())
    has_no_words = _all(given, r"^[^\pL]*([eE][-+]\d+)?$")
    if has_no_words and _all(numbers := _plain_numbers(given, cleans), NUMBER):
        return numbers.cast(pa.float64())
    return column


def tidied(column: pa.Array) -> pa.Array:
    """Undo what exports do to text: HTML's entities, and a spreadsheet's '-2 for -2."""
    if column.type != TEXT:
        return column
    column = pc.replace_substring_regex(cells.unescaped(column), r"^'([-+][\d.,]+)$", r"\1")
    return pc.replace_substring_regex(column, r"^\x{2212}(\d)", r"-\1")


def split(column: pa.Array) -> pa.Array:
    """Split each text at the column's separator. `['a', 'b']` is how pandas saves a list."""
    mark = next((m for m in SEPARATORS if pc.match_substring(column, m).true_count), ",")
    bare = pc.replace_substring_regex(column, r"""^\[['"]?(.*?)['"]?\]$""", r"\1")
    lists = pc.split_pattern_regex(bare, rf"""['"], ?['"]|\s*[{mark}]\s*""")
    return cells.attribute(lists)


def _holds_lists(name: str, column: pa.Array) -> bool:
    """Tell `Comedy|Drama` and `tools, sale` from `Acme, Inc.` and from prose."""
    values = column.drop_null().unique()
    separated = cells.matches(values, r"[|;]|,($|\D)|\D,")  # A comma between digits is a number's.
    if not separated.any() or cells.matches(values, "://").any():
        return False
    lists = split(values)
    if (pc.max(pc.utf8_length(lists.flatten())).as_py() or 0) > MAX_ENTRY:
        return False
    if LISTS.search(name) or _all(values, r"^\[.*\]$"):
        return True
    rows = [row for row in lists.to_pylist() if row]
    leading, several = {row[0] for row in rows}, [row for row in rows if len(row) > 1]
    # An entry of a list also comes first, or alone, in another. The tail of a name does not.
    recurring = sum(not leading.isdisjoint(row[1:]) for row in several)
    return bool(cells.matches(values, r"\S\|\S").any()) or 2 * recurring >= len(several) > 0


def _measured(name: str, column: pa.Array, where: Where) -> pa.Array:
    """Blank the few words in a column such as `price`, or else say why it is not numbers."""
    values = cells.blanked(column.fill_null(""))
    numeric = cells.matches(values, r"^[^\pL]*\d[^\pL]*$")
    strays = np.flatnonzero(~numeric & np.asarray(pc.not_equal(values, "")))
    if numeric.sum() <= 2 * len(strays) or not (len(strays) or MEASURES.search(name)):
        return column
    numbers = typed(pc.if_else(numeric, column, None))
    row = strays[0] if len(strays) else int(np.argmax(~cells.matches(values, f"^$|{NUMBER}")))
    problem = f"{where(row)}: {values[row].as_py()[:40]!r} is not a plain number, so {name!r} is"
    if MEASURES.search(name) and numbers.type != TEXT:
        progress.say(f"{problem} blank for {len(strays):,} items.")
        return numbers
    progress.say(f"{problem} text, and filters cannot ask for a range of it.")
    return column


def inferred(name: str, column: pa.Array) -> pa.Array:
    """Return a column of text as what its values are."""
    column = typed(tidied(column))
    return split(column) if column.type == TEXT and _holds_lists(name, column) else column


def attributes(columns: Mapping[str, pa.Array], where: Where, cleans: bool) -> pa.Table:
    """Type the items' attributes. `where` names the source's line for an item's row."""
    if not cleans:
        return pa.table({name: typed(each, cleans) for name, each in columns.items()})
    found = {name: inferred(name, column) for name, column in columns.items()}
    return pa.table(
        {
            name: _measured(name, each, where) if each.type == TEXT else each
            for name, each in found.items()
        }
    )
