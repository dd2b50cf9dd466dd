"""Turns a column of dates or Unix times into seconds. Times without a zone are UTC."""

import datetime
import re

import dateutil.parser
import numpy as np

from rankcore.data import tables
from rankcore.errors import UserError

# An upper-case exponent is left out: that is a spreadsheet's rounding, such as 1.7E+12.
NUMBER = re.compile(r"-?\d+(\.\d*)?(e\+?\d+)?")
COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
DAY_AND_MONTH = re.compile(r"(\d\d?)[/.\-](\d\d?)[/.\-]\d{2,4}\b")
LATEST_SECOND = 1e11  # The year 5138. Larger numbers count milli-, micro- or nanoseconds.
SPREADSHEET_DAYS = (1e4, 1e5)  # Its count of days, for 1927 to 2173; as seconds, 1 January 1970.


def _seconds(text: str, day_first: bool) -> float:
    if NUMBER.fullmatch(text) and not COMPACT_DATE.fullmatch(text):
        value = float(text)
        return value / next(
            unit for unit in (1, 1e3, 1e6, 1e9) if abs(value) < LATEST_SECOND * unit
        )
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        numeric = DAY_AND_MONTH.match(text)
        if numeric and int(numeric[2 if day_first else 1]) > 12:
            raise
        # Two defaults, to notice a missing year, month or day.
        moment, other = (
            dateutil.parser.parse(text, dayfirst=day_first and bool(numeric), default=default)
            for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2))
        )
        if moment != other:
            raise
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _day_first(table: tables.Table, texts: list[str], rows: np.ndarray) -> bool:
    """Reads the order off the column, where some day is past the 12th."""
    dates = {at: m for at, text in enumerate(texts) if (m := DAY_AND_MONTH.match(text))}
    day_first, month_first = (any(int(m[part]) > 12 for m in dates.values()) for part in (1, 2))
    if dates and day_first == month_first:
        at = min(dates)
        raise UserError(
            f"{table.where(int(np.argmax(rows == at)))}: {texts[at]!r} could have the day or the "
            "month first. Pass --config.data.date_order=day_first or month_first."
        )
    return day_first


def parse(table: tables.Table, date_order: str | None) -> np.ndarray:
    """The `timestamp` column in seconds; NaN where it is empty."""
    distinct = table["timestamp"].unique()
    rows, texts = tables.positions(table["timestamp"], distinct), distinct.to_pylist()
    day_first = date_order == "day_first" if date_order else _day_first(table, texts, rows)
    seconds = np.full(len(texts), np.nan)
    for at, text in enumerate(texts):
        try:
            seconds[at] = _seconds(text, day_first) if text else np.nan
        except (ValueError, OverflowError, StopIteration):
            order = f" with data.date_order={date_order}" if date_order else ""
            raise UserError(
                f"{table.where(int(np.argmax(rows == at)))}: cannot read the timestamp {text!r}"
                f"{order}. Use ISO dates, Unix seconds or milliseconds, with all their digits."
            ) from None
    # Only the order of times matters, so days are fine unless other rows are real times.
    days = (SPREADSHEET_DAYS[0] < seconds) & (seconds < SPREADSHEET_DAYS[1])
    if days.any() and not all(NUMBER.fullmatch(text) for text in texts if text):
        at = int(days.argmax())
        raise UserError(
            f"{table.where(int(np.argmax(rows == at)))}: {texts[at]!r} looks like a spreadsheet's "
            "day number among dates. Format the whole column as dates."
        )
    return seconds[rows]
