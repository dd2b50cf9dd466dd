"""Model-written files in the formats of ESCI, MIND, QuoteRec and EngageRec, with awkward cases."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from uia_jax.data import esci


def write_esci(folder, queries=40):
    """Each query has two Exact items, and one each of Substitute, Complement and Irrelevant."""
    folder.mkdir(parents=True, exist_ok=True)
    labels = ["E", "exact", "S", "Complement", "i"]
    common = {"product_locale": "us", "split": "train", "large_version": 1}
    examples = [
        {"query": f"query {q}", "product_id": f"p{q}-{n}", "esci_label": label, **common}
        for q in range(queries)
        for n, label in enumerate(labels)
    ]
    products = [
        {
            "product_id": e["product_id"],
            "product_title": f"thing {n} {e['query']}",
            "product_locale": "us",
        }
        for n, e in enumerate(examples)
    ]
    products[4]["product_title"] = None
    products.append({"product_id": "p0-0", "product_title": "別の物", "product_locale": "jp"})
    examples += [
        examples[0] | {"product_locale": "jp"},
        examples[0] | {"query": "held out", "split": "test"},
    ]
    for name, rows in [(esci.EXAMPLES, examples), (esci.PRODUCTS, products)]:
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet")
    return folder


TITLES = [
    '"Quiet" streets  return, says mayor.',
    "very long " * 200,
    *(f"Story number {n}!" for n in range(2, 9)),
]


def write_mind(folder):
    news = "".join(f"N{n}\tnews\tlocal\t{title}\t\t\t[]\t[]\n" for n, title in enumerate(TITLES))
    train = [("N0 N1", "N2-1 N3-0 N4-0 N5-1 N6-0 N7-0"), ("", "N2-0 N3-1"), ("N1", "N4-1")]
    train += [(f"N{n % 9}", "N8-0 N0-1 N2-0") for n in range(97)]
    behaviors = {
        "train": train,
        "dev": [("N3 N99", "N1-1 N2-0 N4-1"), ("", "N5-0 N6-1"), ("N2", "N0-1")],
        "test": [("N2", "N3 N4 N5")],
    }
    for part, lines in behaviors.items():
        (folder / part).mkdir(parents=True)
        (folder / part / "news.tsv").write_text(
            news + "N0\tnews\tlocal\tA later title\t\t\t[]\t[]\n"
        )
        rows = (f"{n}\tU{n}\t1/2/2019 1:00:00 AM\t{h}\t{c}\n" for n, (h, c) in enumerate(lines, 1))
        (folder / part / "behaviors.tsv").write_text("".join(rows))
    return folder


def write_quotes(folder):
    quotes = ["Less is  more ", "Time is money", "Less is more", "Know thyself"]
    lines = (
        [[f"first  {n}", " ", f"second {n}"], quotes[n % 4], ["null", "null"]] for n in range(20)
    )
    (folder / "Reddit_data.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def write_engage(folder):
    def message(conversation, name, parent, text, user, time):
        return "\t".join(
            [conversation, name, parent, text, text.lower(), user, str(time), "1", "0"]
        )

    periods = {
        "201501": [
            message("c1", "r1", "null", "Root one", "ann", 1),
            message("c1", "m1", "r1", "Reply *one*", "bob", 2),
            message("c1", "m2", "m1", "~~", "cy", 3),
            message("c2", "r2", "null", "**", "cy", 4),
            message("c2", "m3", "r2", "Lost with its root", "bob", 5),
        ],
        "201502": [
            message("c1", "m1", "r1", "Repeated", "bob", 2),
            message("c1", "m4", "m2", "Deep", "ann", 6),
        ],
        "201503": [message("c3", "r3", "null", "Root three", "cy", 7)],
        "201504": [
            message("c3", "m5", "gone", "Orphan", "bob", 8),
            message("c1", "m6", "m4", "Deeper", "dee", 9),
        ],
    }
    for split in ("valid", "test"):
        periods[f"201505_{split}"] = [
            *(
                message(c, f"{c}r", "null", f"{split} {c}", "eve", 10)
                for c in ("c4", "c5", "c6", "c7")
            ),
            message("c6", "m7", "c6r", "A second line", "eve", 11),
            *("c4\tann dee", "c5\tdee", "c6\tann", "c7\tstranger"),
        ]
    for period, lines in periods.items():
        (folder / f"technology_{period}.data").write_text("\n".join(lines) + "\n")
    return folder
