"""Decides which of a table's columns is which of ours, and stops where that is not certain."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rankcore.config import DataConfig
from rankcore.config.data import AUTO
from rankcore.data import cells, kinds, names, sheets, tables
from rankcore.data.sources import Source
from rankcore.errors import NeedsSettings, UserError
from rankcore.runtime import progress

LINKS = ("user_id", "session_id", "query")  # What ties a log's line to others. A log needs one.
ATTRIBUTES = ("price", "brand", "category", "image")  # What a one-file log says of its items.
OF_ITEMS = ("text", *ATTRIBUTES)
MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATE = (
    r"(?i)^(\pL+,? )?((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d"
    r"|\d\d?/\d\d?/\d\d"
    rf"|(\d\d?[-. ]+({MONTH})\pL*|({MONTH})\pL*[-. ]+\d\d?\pL*)[-., ]+\d{{2,4}})($|[ T,])"
)
CLOCK = r"(?i)^\d\d?:\d\d(:[\d.]+)? ?([ap]m)?$"
# What most values of a column look like, if it is ours.
VALUES = {
    "session_id": r"^#\w*\d$",
    "timestamp": rf"{DATE}|^\d+(\.\d+)?$",
    "returned": rf"{cells.AMOUNT}|{kinds.FLAG}",
    "rating": cells.AMOUNT,
    "label": rf"^-?\d(\.0)?$|{kinds.FLAG}",
}
ID = "( (id|no|nr|num|number|ref|reference|code|key|name|uuid|hash))?$"
# The words of a name that is not in the table of names, but suggests one of our columns.
LOOKS = {
    "item_id": rf"\b(product|prod|item|article|artikel|sku|part|style|material){ID}",
    "text": r"\b(name|title|desc|description)\b",
    "user_id": rf"\b(customer|cust|user|client|buyer|member|shopper|account|kunde){ID}",
    "session_id": rf"\b(order|invoice|receipt|basket|transaction|txn|session|bill|ticket){ID}",
    "timestamp": r"(date|datum|timestamp)\b|\b(fecha|epoch|ts)\b",
    "quantity": r"\b(qty|quantity|quantit[éeà]|units|pcs|pieces|anzahl|cantidad)\b",
    "event": r"\b(event|action|behaviou?r|interaction|activity)( (type|kind|name|code))?$",
}


def _share(values: pa.Array, pattern: str) -> float:
    given = values.filter(pc.not_equal(values, ""))
    return float(cells.matches(given, pattern).mean()) if len(given) else 0


def _words(header: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).replace("#", " number")
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower()


@dataclasses.dataclass
class _Choice:
    """The columns taken so far, judged by their names and by the table's first rows."""

    sample: Mapping[str, pa.Array]
    data: DataConfig
    is_log: bool
    taken: dict[str, str]

    @property
    def free(self) -> list[str]:
        used = {sheets.plain(p) for name in self.taken.values() for p in (name, *name.split(","))}
        return [header for header in self.sample if sheets.plain(header) not in used]

    def _fits(self, ours: str, header: str) -> bool:
        if ours == "event":
            named = kinds.named(self.sample[header], self.data)
            if "status" in _words(header) and not (named > kinds.Kind.PURCHASE).any():
                return False  # Paid or refunded is the state of one purchase, not a second event.
            return bool(2 * (named >= 0).sum() > len(named))
        if ours == "rating" and not _share(self.sample[header], "."):
            return True  # Few lines may have one.
        return _share(self.sample[header], VALUES[ours]) > 0.9

    def _is_poor(self, ours: str, header: str) -> bool:
        """Tell whether the values speak against a column, should there be another candidate."""
        values = self.sample[header]
        blank = pc.equal(values, "").true_count
        if ours == "item_id" and self.is_log:
            numbers_lines = len(values.unique()) == len(values) and _share(values, r"^\d+$") == 1
            return numbers_lines or blank > len(values) / 2
        if ours == "text" and (ids := self.sample.get(self.taken.get("item_id", ""))) is not None:
            varies = len(cells.joined([ids, values]).unique()) > 2 * len(ids.unique())
            return varies or blank == len(values)  # A customer's name varies within an item.
        return blank == len(values)

    def _keys(self, ours: str, header: str) -> set[str]:
        """Return what a column answers to. `device.category` says nothing of an item."""
        record = header.rpartition(".")[0]
        is_foreign = record != self.taken.get("item_id", "").rpartition(".")[0]
        return {names.key(header)} if is_foreign and ours in OF_ITEMS else names.keys(header)

    def candidates(self, ours: str, preferred: str | None) -> list[str]:
        """Return the columns with the best claim to be `ours`."""
        known = list(names.of(ours, self.data.reader_version))
        if ours == "item_id" and self.data.cleans and (preferred or not self.is_log):
            rank = -1 if preferred else len(known)
            known.append(names.Name(rank, names.key(preferred or names.ITEMS_ID), "", False))
        present = {key for header in self.sample for key in names.keys(header)} | {""}
        if not self.data.cleans:
            return [h for h in self.sample if known and sheets.plain(h) == known[0].key]
        claims = [
            ((self._is_poor(ours, header), name.rank, name.key != names.key(header)), header)
            for header in self.free
            for name in known
            if name.key in self._keys(ours, header) and name.beside in present
            if not name.needs_values or self._fits(ours, header)
        ]
        return list(dict.fromkeys(header for claim, header in claims if claim == min(claims)[0]))

    def look_alikes(self, ours: str) -> list[str]:
        """Return the unused columns that could be `ours`, under a name that we do not know."""

        def looks(header: str) -> bool:
            values, words = self.sample[header], _words(header)
            if ours == "timestamp" and _share(values, DATE) > 0.9:
                return True
            if ours == "timestamp" and re.search(r"\b(time|at|on|when|created)$", words):
                return _share(values, r"^1\d{9}(\d{3})*(\.\d+)?$") > 0.9  # Unix times.
            if ours == "event" and len(tables.numbered(values)[1]) > 1 and self._fits(ours, header):
                return True
            return bool(re.search(LOOKS[ours], words)) and _share(values, ".") > 0

        return list(filter(looks, self.free)) if ours in LOOKS and self.data.cleans else []

    def with_clock(self, date: str) -> str:
        """Join a column of days with the one that holds their times, as tills export them."""
        clocks = [h for h in self.free if "time" in _words(h) and _share(self.sample[h], CLOCK) > 0]
        joins = len(clocks) == 1 and _share(self.sample[date], r"^[^:]*\d[-/. ][^:]*\d$") > 0.9
        return f"{date},{clocks[0]}" if joins and self.data.cleans else date


def _listed(headers: Sequence[str], word: str) -> str:
    return f" {word} ".join(map(repr, headers))


def recognise(
    sheet: sheets.Sheet,
    data: DataConfig,
    stated: Mapping[str, str | None],
    required: Sequence[str],
    is_log: bool,
    items_id: str | None = None,
) -> dict[str, str]:
    """Return the table's name for each of the `stated` columns that it has.

    `items_id` is what the table of items calls its id, which its events may well do too.
    """
    if not sheet.header:
        raise UserError(f"{sheet.name} is empty. Export it again.")
    given = {ours: theirs for ours, theirs in stated.items() if theirs and theirs != AUTO}
    choice = _Choice(tables.sample(sheet), data, is_log, given)
    doubts: dict[str, tuple[str, str]] = {}  # A sentence, and the likeliest column.
    sought = [ours for ours in names.NAMES if stated.get(ours) == AUTO]
    for ours in sought:
        if found := choice.candidates(ours, items_id):
            choice.taken[ours] = choice.with_clock(found[0]) if ours == "timestamp" else found[0]
        if len({*map(sheets.plain, found)}) > 1 and ours not in ATTRIBUTES:
            doubts[ours] = f"{_listed(found, 'or')} could be the {ours}.", found[0]
    for ours in sought:
        if ours not in choice.taken and (alike := choice.look_alikes(ours)):
            choice.taken[ours] = alike[0]
            doubts[ours] = f"{_listed(alike, 'or')} may be the {ours}.", alike[0]
    stand_ins = {"item_id": choice.taken.get("text"), "text": choice.taken.get("item_id")}
    for ours in required:
        if ours not in choice.taken:
            doubts[ours] = f"It has no column {ours!r}.", stand_ins.get(ours) or "NAME"
    needs_link = "query" in stated and not {*LINKS, "request"} & choice.taken.keys()
    if needs_link:
        doubts["user_id"] = "A log needs a user_id, a session_id or a query.", "NAME"
    if doubts:
        key = {"item_id": "event_item_id" if items_id else "item_id"}
        can_omit = " Use `none` for a column that it lacks." * bool(doubts.keys() - {*required})
        raise NeedsSettings(
            f"{sheet.name}: {' '.join(sentence for sentence, _ in doubts.values())} Its columns "
            f"are {', '.join(map(repr, sheet.header))}.{can_omit}",
            {f"data.columns.{key.get(ours, ours)}": guess for ours, (_, guess) in doubts.items()},
        )
    return choice.taken


def hints(stated: Mapping[str, str | None], data: DataConfig, is_log: bool) -> sheets.Hints:
    def keys(ours: str) -> set[str]:
        if (theirs := stated.get(ours)) == AUTO:
            return {name.key for name in names.of(ours, data.reader_version)}
        return sheets.keys_of([theirs] if theirs else [])

    read = [ours if theirs == AUTO else theirs for ours, theirs in stated.items() if theirs]
    expected = {key for ours in stated for key in keys(ours)}
    return sheets.Hints(expected, sheets.keys_of(read), keys("item_id") if is_log else set())


def _announce(table: tables.Table) -> None:
    if "request" not in table or any(ours != theirs for ours, theirs in table.names.items()):
        took = {ours: f"{theirs!r} for {ours}" for ours, theirs in table.names.items()}
        extra = [took.pop(ours) for ours in ATTRIBUTES if ours in took]
        also = f" As the items' attributes: {', '.join(extra)}." if extra else ""
        progress.say(f"{table.name}: took {', '.join(took.values())}.{also}")


def read_items(source: Source, data: DataConfig) -> tables.Table:
    """Read the `items` table with all its columns."""
    stated = {"item_id": data.columns.item_id, "text": data.columns.text}
    sheet = source.sheet("items", hints(stated, data, is_log=False))
    taken = recognise(sheet, data, stated, list(stated), is_log=False)
    table = tables.select(sheet, sheets.Selection(taken, {}, others=True))
    if any(ours != theirs for ours, theirs in taken.items()):
        _announce(table)
    return table


def read_events(
    source: Source,
    data: DataConfig,
    required: Sequence[str],
    optional: Sequence[str],
    items_id: str | None,
) -> tables.Table:
    """Read the `events` table's `item_id` and these columns."""
    settings = dataclasses.asdict(data.columns)
    settings["item_id"] = data.columns.event_item_id or data.columns.item_id
    required = ("item_id", *required)
    stated = {ours: settings[ours] for ours in (*required, *optional)}
    sheet = source.sheet("events", hints(stated, data, is_log=True))
    taken = recognise(sheet, data, stated, required, True, items_id)
    needed = {ours: taken.pop(ours) for ours in required}
    table = tables.select(sheet, sheets.Selection(needed, taken))
    _announce(table)
    return table
