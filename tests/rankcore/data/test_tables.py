"""Files as people save them give the clean file's result, or a message that names the cause."""

import datetime
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankcore.config import DataConfig
from rankcore.data import schema, sources, tables, timestamps
from rankcore.errors import UserError
from rankcore.io import files

CLEAN = {"item_id": ["007", "NA"], "text": ['12" pan, "Chef"', "抹茶\nCrème"]}
CSV = 'item_id,text\n007,"12"" pan, ""Chef"""\nNA,"抹茶\nCrème"\n'


def other(delimiter):
    return CSV.replace("id,", f"id{delimiter}").replace(',"', f'{delimiter}"')


def read(tmp_path, name, content, encoding="utf-8"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    table = tables.read(
        files.Path(tmp_path / name), {column: column for column in CLEAN}, {}, encoding
    )
    return {name: column.to_pylist() for name, column in table.columns.items()}


SAVED = {
    "clean.csv": CSV,
    "semicolons.csv": "sep=;\n" + other(";"),
    "tabs.tsv": other("\t"),
    "spaced.csv": other(", "),
    "bom-crlf.csv": "\ufeff" + CSV.replace('"\n', '"\r\n').replace("text\n", "text\r\n"),
    "header.CSV": CSV.replace("item_id,text", " Item ID , TEXT "),
    "title-and-blanks.csv": "Catalogue, March\n\n" + CSV.replace("\nNA", "\n,\n\nNA") + ",\n",
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": '{"Item_ID":"007","text":"12\\" pan, \\"Chef\\""}\n\n'
    '{"Item_ID":"NA","text":"抹茶\\nCrème"}',
}


@pytest.mark.parametrize("name", SAVED)
def test_same_as_the_clean_file(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == CLEAN


def test_unquoted_tsv_keeps_its_quotes(tmp_path):
    assert read(tmp_path, "a.tsv", 'item_id\ttext\n1\t"Best" pan\n2\t"open\n')["text"] == [
        '"Best" pan',
        '"open',
    ]


def test_numeric_ids_become_their_digits(tmp_path):
    pq.write_table(
        pa.table({"item_id": [12.0, 123456789012.0], "text": ["a", "b"]}), tmp_path / "a"
    )
    assert read(tmp_path, "a.parquet", (tmp_path / "a").read_bytes())["item_id"] == [
        "12",
        "123456789012",
    ]
    assert read(tmp_path, "a.jsonl", '{"item_id": 12, "text": "a"}')["item_id"] == ["12"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_option(tmp_path, encoding):
    content = "item_id,text\n1,Crème\n".encode(encoding)
    with pytest.raises(UserError, match=r"not UTF-8.*data\.encoding"):
        read(tmp_path, "a.csv", content)
    assert read(tmp_path, "a.csv", content, encoding)["text"] == ["Crème"]


BROKEN = {
    "pointer.parquet": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "cut.parquet": (b"PAR1\x15\x04", "truncated"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "truncated"),
    "cut.csv": (CSV[:-6], "line 3: a quoted field"),
    "short.csv": ("item_id,text\n1,a\n2", "line 3: 1 fields"),
    "comma.csv": ("item_id,text\n1,pan, large\n", "line 2: 3 fields"),
    "column.csv": ("item_id,title\n1,a\n", "no column 'text'.*'title'.*columns.text"),
    "twice.csv": ("item_id,text,Text\n1,a,b\n", "2 columns"),
    "empty.csv": ("", "no column"),
    "array.json": ('[{"item_id": 1}]', "one object"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_cause(tmp_path, name):
    with pytest.raises(UserError, match=f"{name}.*{BROKEN[name][1]}"):
        read(tmp_path, name, BROKEN[name][0])


def seconds(*texts, order=None):
    table = tables.from_memory("events", {"timestamp": texts}, {"timestamp": "timestamp"}, {})
    return timestamps.parse(table, order).tolist()


def test_every_spelling_of_a_moment_agrees():
    moment = datetime.datetime(2024, 3, 14, tzinfo=datetime.UTC).timestamp()
    spellings = [
        "2024-03-14",
        "2024-03-14T01:00:00+01:00",
        "2024-03-14 00:00:00Z",
        "20240314",
        "2024/03/14",
    ]
    spellings += [
        f"{moment:.0f}",
        f"{moment:.1f}",
        f"{moment:.0f}000",
        "14.03.2024",
        "March 14, 2024",
    ]
    assert seconds(*spellings) == [moment] * len(spellings)
    assert seconds("3/14/2024 12:00:00 AM") == [moment]


def test_an_ambiguous_date_needs_its_option():
    with pytest.raises(UserError, match=r"row 2.*date_order"):
        seconds("2024-01-01", "01/02/2024")
    assert seconds("01/02/2024", order="day_first") == seconds("2024-02-01")
    assert seconds("01/02/2024", "13/02/2024")[:1] == seconds("2024-02-01")


def test_a_spreadsheets_day_numbers_keep_their_order_but_do_not_mix_with_dates():
    assert np.argsort(seconds("46083.5", "46082.375")).tolist() == [1, 0]
    with pytest.raises(UserError, match=r"row 2.*day number"):
        seconds("2026-03-01", "46083")


@pytest.mark.parametrize("text", ["1.7E+12", "12:30", "soon", "14/03/2024"])
def test_an_unreadable_timestamp_is_refused(text):
    with pytest.raises(UserError, match="cannot read the timestamp"):
        seconds(text, order="month_first")


def read_shop(items, events):
    source = sources.Memory(
        {
            "items": [dict(zip(("item_id", "text"), row, strict=True)) for row in items],
            "events": [
                dict(zip(("task", "request", "item_id"), row, strict=True)) for row in events
            ],
        }
    )
    dropped = sources.Dropped()
    found = schema.read_items(source, DataConfig(), dropped)
    return schema.read_events(source, DataConfig(), found, ("task", "request"), dropped), dropped


def test_every_row_left_out_is_counted():
    items = [("a", "pan"), ("a", "pan"), ("b", " "), ("c", "lid")]
    events = [("search", "pan", "a")] * 2 + [
        ("similar", "z", "a"),
        ("search", "", "a"),
        ("search", "x", "b"),
    ]
    kept, dropped = read_shop(items, [*events, ("Complement", "a", "c")])
    assert (kept.task.tolist(), kept.request.tolist(), kept.item.tolist()) == (
        [0, 2],
        [2, 0],
        [0, 1],
    )
    assert dropped == {
        "items with empty text": 1,
        "duplicate items": 1,
        "events with an empty request": 1,
        "events with an unknown item": 2,
        "duplicate events": 1,
    }


def test_contradictions_are_refused():
    with pytest.raises(UserError, match=r"row 2: item 'a' has another text on row 1"):
        read_shop([("a", "pan"), ("a", "pot")], [])
    with pytest.raises(UserError, match=r"row 1: unknown task 'simlar'. Did you mean 'similar'"):
        read_shop([("a", "pan")], [("simlar", "a", "a")])
    with pytest.raises(UserError, match=r"'7'.*'007'"):
        read_shop([("007", "pan")], [("search", "pan", "7")])
