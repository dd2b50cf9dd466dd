"""Items and events: what is left out, and who is who."""

import pytest

from rankcore.config import DataConfig
from rankcore.data import inference, schema, sources, tables
from rankcore.errors import UserError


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
    with pytest.raises(UserError, match=r"row 1: unknown task 'simlar'. Did you mean 'similar'"):
        read_shop([("a", "pan")], [("simlar", "a", "a")])
    with pytest.raises(UserError, match=r"'7'.*'007'"):
        read_shop([("007", "pan")], [("search", "pan", "7")])


def test_renamed_items_are_counted_and_a_setting_chooses():
    rows = {"item_id": list("abacab"), "text": ["A1", "B1", "A2", "C", "A3", "B2"]}
    source = sources.Memory({"items": rows | {"price": range(6)}})
    with pytest.raises(
        UserError, match=r"2 of its ids .* 'a' on rows 1 and 3; 'b' .*renamed_items"
    ):
        schema.read_items(source, DataConfig(), sources.Dropped())
    for choice, kept in {"first": [0, 1, 3], "last": [3, 4, 5]}.items():
        items = schema.read_items(source, DataConfig(renamed_items=choice), sources.Dropped())
        assert items.texts.to_pylist() == [rows["text"][row] for row in kept]
        assert items.attributes["price"].to_pylist() == kept


def read_users(users, item="1", **options):
    count, data, dropped = len(users), DataConfig(**options), sources.Dropped()
    events = {"item_id": [item] * count, "user_id": users, "timestamp": range(count)}
    source = sources.Memory({"items": {"item_id": ["1"], "text": ["pan"]}, "events": events})
    found = schema.read_events(source, data, schema.read_items(source, data, dropped), (), dropped)
    return [found.users[row].as_py() if row >= 0 else None for row in found.user], dropped


def test_ids_that_pandas_wrote_as_floats_are_whole_again():
    assert read_users(["2.0", "", "2", "007", "7.0"], item="1.0")[0] == ["2", None, "2", "007", "7"]
    assert read_users(["2.0", "2.1"])[0] == ["2.0", "2.1"]


def test_null_markers_are_guests_and_a_crowd_under_one_id_is_reported(capsys):
    users = ["NULL", r"\N", "nan", "Nan", *map(str, range(1, 9)), *["99"] * 20]
    found, dropped = read_users(users)
    assert found == [None] * 3 + users[3:]
    assert dropped == {"events of the one user '99' (kept)": 20}
    assert "--config.data.guest_ids=99" in capsys.readouterr().err
    assert read_users(users, guest_ids=("99",)) == ([None] * 3 + users[3:12] + [None] * 20, {})
    assert read_users(["a", "b", "c"] * 30)[1] == {}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["$1,249.50", "$35", "#N/A"], [1249.5, 35, None]),
        (["1.249,5 €", "19,99 €"], [1249.5, 19.99]),
        (["+1.5", "-.5", "1e+03"], [1.5, -0.5, 1000]),
        (["１９．９", "5"], [19.9, 5]),
        (["￥１，２４９，０００", "¥5"], [1_249_000, 5]),
        (["10²"], ["10²"]),
        *((texts, texts) for texts in (["1,249"], ["$5", "€5"], ["007"], ["1e3"], ["9" * 16])),
    ],
)
def test_an_attribute_is_a_number_only_where_that_is_certain(written, expected):
    assert inference.typed(tables.strings(written)).to_pylist() == expected


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f"])
def test_spaces_may_separate_thousands(space):
    def read(*texts):
        column = tables.strings([text.replace(" ", space) for text in texts])
        return inference.inferred("price", column).to_pylist()

    assert read("1 249,50 €", "4,5 €") == [1249.5, 4.5]
    assert read("1 249 000", "89") == [1_249_000, 89]
    assert all(isinstance(each, str) for each in read("555 123 456", "612 345 678"))


def attribute(name, values):
    items = [{"item_id": n, "text": "pan", name: value} for n, value in enumerate(values)]
    found = schema.read_items(sources.Memory({"items": items}), DataConfig(), sources.Dropped())
    return found.attributes[name].to_pylist()


def test_a_word_among_prices_is_blank_and_among_sizes_makes_text(capsys):
    values = ["1", "2", "N/A", "on request", "3", ""]
    assert attribute("price", values) == [1, 2, None, None, 3, None]
    assert attribute("size", values) == [*values[:-1], None]
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("items, row 4: 'on request' is not a plain number, so 'price' is blank")
    assert "'size' is text" in second


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("left", ["5", "'-2", "—", "−3"], [5, -2, None, -3]),
        ("kind", ["Jazz|Soul", "Folk"], [["Jazz", "Soul"], ["Folk"]]),
        ("tags", ["tools, sale", "garden"], [["tools", "sale"], ["garden"]]),
        ("room", ["hall; bath", "bath"], [["hall", "bath"], ["bath"]]),
        ("room", ["['hall', 'bath']", "['attic']"], [["hall", "bath"], ["attic"]]),
        ("brand", ["Acme, Inc.", "Bolt, Inc.", "A&amp;B"], ["Acme, Inc.", "Bolt, Inc.", "A&B"]),
    ],
)
def test_attributes_as_exports_spell_them(name, written, expected):
    assert attribute(name, written) == expected


def test_entities_in_a_text_are_their_characters():
    texts = ["Salt &amp; pepper", "Caf&eacute; &#8364;2 &amp;amp; more", "R&D; AT&T &copy"]
    source = sources.Memory({"items": {"item_id": [1, 2, 3], "text": texts}})
    items = schema.read_items(source, DataConfig(), sources.Dropped())
    assert items.texts.to_pylist() == ["Salt & pepper", "Café €2 & more", texts[2]]
