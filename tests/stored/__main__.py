"""Archives a tiny workdir of each model in the current format: `python -m tests.stored`."""

import contextlib
import pathlib
import shutil
import tempfile

import rankjax
from rankcore.run.migrations import FORMAT_VERSION
from rankjax.shop.signals.backtested import fitting
from tests import helpers, tiny

HISTORY = [{"task": "search", "request": "tent", "item_id": "tent-1"}]
LINES = {
    "uia": [
        {"task": "search", "request": "green tea", "k": 3},
        {"task": "similar", "request": "tent-1", "k": 3, "user_id": "u3"},
        {"task": "complement", "request": "tea-1", "k": 3, "history": HISTORY},
    ],
    "shop": [
        {"task": "search", "request": "gren tea", "k": 3},
        {"task": "complement", "request": ["tent-1", "tea-1"], "k": 3},
        {"task": "recommend", "user_id": "u3", "k": 3},
        {"task": "recommend", "history": ["tent-1", "tea-1"], "k": 3},
    ],
    "unitrec": [{"history": ["Dome tent", "Kettle"], "candidates": ["Camp stove", "Green tea"]}],
    "joint": [
        {"task": "search", "request": "green tea", "k": 3, "user_id": "u3"},
        {"task": "complement", "request": "tent-1", "k": 3},
        {"task": "recommend", "history": ["tent-1", "tea-1"], "k": 3},
    ],
    "next-item": [{"history": ["tent-1", "tea-1"], "k": 3}, {"user_id": "u3", "k": 3}],
}
CONFIGS = {
    "uia": "uia_custom",
    "unitrec": "unitrec_custom",
    "joint": "uia_joint",
    "next-item": "unitrec_custom:next_item",
    "shop": "shop",
}
SETTINGS = {
    "joint": {"joint.width": 8, "refit": "always"},
    "next-item": {"model.embedding_backbone": "bert", "next_item.width": 8},
    "shop": {"heads.width": 8, "joint.width": 8, "refit": "always"},
    "uia": {"personalization.enabled": True, "personalization.id_width": 4, "heads.width": 8},
    "unitrec": {
        "model.embedding_backbone": "bert",
        "model.history_tokens": 128,
        "model.local_layers": 1,
        "data.candidates": 6,
    },
}


def archive(model, backbone):
    """Paths are relative, so that the stored config names no machine."""
    settings = {"data.path": "shop", "model.backbone": backbone, "train.max_steps": 2}
    flags = helpers.flags(settings | SETTINGS[model])
    workdir = f"{model}-run"
    helpers.ok(
        f"--config={CONFIGS[model]}",
        f"--workdir={workdir}",
        *flags,
    )
    if "unitrec" not in CONFIGS[model]:
        rankjax.load(workdir).update_items([{"item_id": "tea-9", "text": "Green tea"}], ["tea-2"])
    answers = helpers.predict(workdir, LINES[model])
    expected = [
        line
        | {"expected": helpers.scores_of(answer)}
        | {"signals": helpers.scores_by_signal(workdir, line) if model == "shop" else {}}
        for line, answer in zip(LINES[model], answers, strict=True)
    ]
    helpers.write_lines(pathlib.Path(workdir, "expected.jsonl"), expected)
    pathlib.Path(workdir, ".lock").unlink(missing_ok=True)
    shutil.rmtree(pathlib.Path(workdir, "tensorboard"))  # Its file names hold the host's.
    name = pathlib.Path(__file__).with_name(f"{model}-v{FORMAT_VERSION}")
    if name.with_suffix(".zip").exists():
        raise SystemExit(f"{name}.zip exists, and must stay as it is.")
    shutil.make_archive(str(name), "zip", workdir)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for name, make in [("shop", tiny.shop), ("bert", tiny.bert), ("bart", tiny.bart)]:
        make(pathlib.Path(name))
    archive("uia", "bert")
    archive("unitrec", "bart")
    archive("joint", "bert")
    archive("next-item", "bart")
    fitting.MIN_QUERIES = 1  # So that even this log leaves networks.
    archive("shop", "bert")
