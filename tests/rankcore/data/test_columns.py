"""An export's columns are recognised, or the run stops with the settings that would do."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankcore.data import names
from rankcore.errors import NeedsSettings, UserError
from rankcore.retrieval import filters, updates
from rankcore.run import migrations
from tests.rankcore.data.reading import histories, read, settings, written

LINES = [
    {"n": 1, "order": 11, "user": "ann", "day": "2026-03-01", "sku": "pan", "name": "Steel pan"},
    {"n": 2, "order": 11, "user": "ann", "day": "2026-03-01", "sku": "lid", "name": "Glass lid"},
    {"n": 3, "order": 12, "user": "bo", "day": "2026-03-02", "sku": "pan", "name": "Steel pan"},
]
EXPORTS = {
    "shopify": (
        "Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,"
        "Lineitem price,Lineitem sku,Billing Name,Vendor,Id",
        "#{order},{user},paid,2027-01-01,{day},1,{name},9.50,{sku},A B,Acme,9{n}",
    ),
    "woocommerce": (
        "Order Number,Order Status,Order Date,Email (Billing),SKU,Item #,Item Name,"
        "Quantity (- Refund),Item Cost",
        "{order},Completed,{day},{user},{sku},{n},{name},1,9.50",
    ),
    "magento": (
        "item_id,order_id,customer_id,created_at,updated_at,product_id,product_type,sku,name,"
        "description,qty_ordered,qty_refunded",
        "{n},{order},{user},{day},2027-01-01,7,simple,{sku},{name},Long,1.0000,0.0000",
    ),
    "numbered lines": (
        "item_id,order_id,user_id,date,sku,title",
        "{n},{order},{user},{day},{sku},{name}",
    ),
    "ga4": (
        "event_date,event_timestamp,event_name,user_id,user_pseudo_id,transaction_id,item_id,item_name",
        "20270101,{day},purchase,,{user},{order},{sku},{name}",
    ),
    "personalize": (
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,SESSION_ID,TITLE",
        "{user},{sku},{day},Purchase,{order},{name}",
    ),
    "recbole": (
        "user_id:token,item_id:token,session_id:token,timestamp:float,title:token_seq",
        "{user},{sku},{order},{day},{name}",
    ),
    "online retail": (
        "Invoice,StockCode,Description,Quantity,InvoiceDate,Price,Customer ID,Country",
        "{order},{sku},{name},1,{day},9.50,{user},Spain",
    ),
    "till": (
        "Date,Time,Receipt Number,Customer,SKU,Item,Qty",
        "{day},00:00,{order},{user},{sku},{name},1",
    ),
}


def export(header, row, lines=LINES):
    return "\n".join([header, *(row.format(**line) for line in lines)])


def check(items, events, _):
    assert items.texts.to_pylist() == ["Steel pan", "Glass lid"]
    assert histories(items, events) == {"ann": ["pan", "lid"], "bo": ["pan"]}
    assert events.session.tolist() == [0, 0, 1]
    assert (events.time / 86400).tolist() == [20513, 20513, 20514]


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_needs_no_settings(tmp_path, name):
    check(*read(written(tmp_path, events=export(*EXPORTS[name]))))


def test_one_message_holds_every_setting_and_they_then_work(tmp_path):
    header = "Bill No,customer_id,client_id,Wann,sku,title,Qty Sold"
    written(tmp_path, events=export(header, "{order},{user},x,{day},{sku},{name},1"))
    with pytest.raises(NeedsSettings, match="'customer_id' or 'client_id'") as caught:
        read(tmp_path)
    chosen = {"user_id": "customer_id", "session_id": "Bill No", "timestamp": "Wann"}
    chosen |= {"quantity": "Qty Sold"}
    assert [flag.replace("'", "") for flag in caught.value.flags] == [
        f"--config.data.columns.{ours}={theirs}" for ours, theirs in chosen.items()
    ]
    check(*read(tmp_path, **{f"columns__{ours}": theirs for ours, theirs in chosen.items()}))


def test_a_column_of_kinds_is_noticed_under_any_name_and_none_declines_it(tmp_path):
    written(
        tmp_path,
        events="user_id,item_id,text,what,type,label\nu,a,A,view,mug,EMI\nu,b,B,buy,mug,EMI",
    )
    with pytest.raises(NeedsSettings, match=r"pass them: --config.data.columns.event=what$"):
        read(tmp_path)
    assert read(tmp_path, columns__event="none")[1].weight.tolist() == [1, 1]


@pytest.mark.parametrize(("name", "other"), [("orders_export_", "notes"), ("week-", None)])
def test_several_exports_in_a_folder_are_one_log(tmp_path, name, other):
    parts = {
        f"{name}{n}": export(*EXPORTS["shopify"], LINES[at])
        for n, at in enumerate([slice(2), slice(2, 3)])
    }
    check(*read(written(tmp_path, **parts, **({other: "a,b"} if other else {}))))


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_orders_that_hold_their_lines(tmp_path, suffix):
    orders = [
        {
            "created_at": lines[0]["day"],
            "customer": {"id": lines[0]["user"]},
            "ecommerce": {"transaction_id": lines[0]["order"]},
            "device": {"category": "mobile"},
            "params": [{"key": "page"}],
            "items": [{"item_id": line["sku"], "item_name": line["name"]} for line in lines],
        }
        for lines in (LINES[:2], LINES[2:])
    ]
    (tmp_path / "a.json").write_text("\n".join(map(json.dumps, orders)))
    pq.write_table(pa.Table.from_pylist(orders), tmp_path / "a.parquet")
    check(*(found := read(tmp_path / f"a.{suffix}")))
    assert not found[0].attributes.column_names
    check(*read(tmp_path / f"a.{suffix}", columns__item_id="items.item_id"))


def test_recboles_atomic_files(tmp_path):
    (tmp_path / "shop.item").write_text("item_id:token\tmovie_title:token_seq\n1\tUp\n2\tJaws\n")
    (tmp_path / "shop.inter").write_text(
        "user_id:token\titem_id:token\trating:float\nu\t1\t1\nu\t2\t5"
    )
    assert histories(*read(tmp_path)[:2]) == {"u": ["2"]}


def test_an_update_may_use_the_names_that_the_run_recognised(tmp_path):
    items, _, dropped = read(written(tmp_path, events=export(*EXPORTS["online retail"])))
    rows = [{"StockCode": "pan", "Description": "Pot &amp; lid", "Price": "3"}]
    known = filters.Attributes.of(items.attributes)
    update = updates.read(rows, settings(), known, dropped, items.names)
    assert update.edits == {"pan": updates.Edit("Pot & lid", attributes={"price": 3})}


def test_a_log_gives_its_items_the_attributes_of_their_last_sale(tmp_path):
    log = """user_id,sku,title,date,Unit Price,Vendor,Product Category,Image Src,qty
    u,a,Pan,2026-03-02,$12.00,,Kitchen,https://example.com/a.jpg,1
    u,a,Pan,2026-03-01,$9.00,Acme,Pots,,1
    v,a,Pan,2026-03-03,$1.00,,,,-1
    v,b,Lid,2026-03-03,$3.50,,,,1"""
    assert read(written(tmp_path, events=log))[0].attributes.to_pydict() == {
        "price": [12, 3.5],
        "brand": ["Acme", None],
        "category": ["Kitchen", None],
        "image": ["https://example.com/a.jpg", None],
    }


def test_a_released_workdir_takes_lines_as_they_stand(tmp_path):
    log = """item_id,text,user_id,timestamp,quantity,order_id,event
    a,A &amp; B,0,5,1,1,refund
    p,Postage,0,,1,1,view
    a,A &amp; B,0,7,-1,2,view"""
    stored = migrations.OLD_VALUES["shop"]
    old = {key: stored[f"data.{key}"] for key in ("reader_version", "charges", "max_unknown")}
    items, events, _ = read(written(tmp_path, events=log), **old)
    assert items.texts.to_pylist() == ["A &amp; B", "Postage"]
    assert histories(items, events) == {"0": ["a", "p"]}
    np.testing.assert_equal(
        [events.time, events.session, events.weight], [[5, 5], [-1, -1], [1, 1]]
    )


def test_a_released_version_keeps_its_names():
    """A new name goes into `names.SINCE` with a new version, or stored workdirs would change."""
    known = [[list(names.of(column, version)) for column in names.NAMES] for version in (1, 2)]
    assert hashlib.sha256(repr(known).encode()).hexdigest()[:12] == "162dcd074dfe"


@pytest.mark.parametrize("name", ["orders.csv", "orders.jsonl"])
def test_a_failed_export_is_called_empty(name, tmp_path):
    (tmp_path / name).write_text("\n")
    with pytest.raises(UserError, match=f"{name} is empty"):
        read(tmp_path / name)
