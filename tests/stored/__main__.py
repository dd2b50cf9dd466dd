"""Archives a tiny workdir of each model in the current format: `python -m tests.stored`."""

import contextlib
import pathlib
import shutil
import tempfile

from rankcore.run.workdir import FORMAT_VERSION
from tests import helpers, tiny

HISTORY = [{"task": "search", "request": "tent", "item_id": "tent-1"}]
LINES = {
    "uia": [
        {"task": "search", "request": "green tea", "k": 3},
        {"task": "similar", "request": "tent-1", "k": 3, "user_id": "u3"},
        {"task": "complement", "request": "tea-1", "k": 3, "history": HISTORY},
    ],
    "unitrec": [{"history": ["Dome tent", "Kettle"], "candidates": ["Camp stove", "Green tea"]}],
}
SETTINGS = {
    "uia": {"personalization.enabled": True, "personalization.id_width": 4, "model.dropout": 0.1},
    "unitrec": {"model.history_tokens": 128, "model.local_layers": 1, "data.candidates": 6},
}


def archive(model, backbone):
    """Paths are relative, so that the stored config names no machine."""
    settings = {"data.path": "shop", "model.backbone": backbone, "train.max_steps": 2}
    flags = helpers.flags(settings | SETTINGS[model])
    helpers.ok(f"--config={model}_custom", f"--workdir={model}", *flags)
    answers = helpers.predict(model, LINES[model])
    expected = [
        line | {"expected": helpers.scores_of(answer)}
        for line, answer in zip(LINES[model], answers, strict=True)
    ]
    helpers.write_lines(pathlib.Path(model, "expected.jsonl"), expected)
    pathlib.Path(model, ".lock").unlink(missing_ok=True)
    shutil.rmtree(pathlib.Path(model, "tensorboard"))  # Its file names hold the host's.
    name = pathlib.Path(__file__).with_name(f"{model}-v{FORMAT_VERSION}")
    if name.with_suffix(".zip").exists():
        raise SystemExit(f"{name}.zip exists, and must stay as it is.")
    shutil.make_archive(str(name), "zip", model)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for name, make in [("shop", tiny.shop), ("bert", tiny.bert), ("bart", tiny.bart)]:
        make(pathlib.Path(name))
    archive("uia", "bert")
    archive("unitrec", "bart")
