"""The manual is complete, and its commands and examples run."""

import re
import shlex
import shutil

import numpy as np

from rankcore import config as configs
from rankjax import settings
from tests import helpers
from tests.helpers import ROOT


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )


def test_the_manuals_commands_and_examples_run(
    bert_folder, bart_folder, shop, tmp_path, monkeypatch
):
    """As written, but with tiny backbones and few steps."""

    def shrunk(config, changes, real=configs.override):
        if (
            type(config).__name__ in ("UiaConfig", "UnitrecConfig")
            and "/" in config.model.backbone[1:]
            and config.model.backbone[0] != "/"
        ):
            changes = {
                "model.backbone": bert_folder if config.family == "uia" else bart_folder,
                "train.max_steps": 2,
                **changes,
            }
        return real(config, changes)

    monkeypatch.setattr(configs, "override", shrunk)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shop, "my_shop")
    (tmp_path / "requests.jsonl").write_text(blocks("own-data.md", "json")[0])
    commands = [
        line
        for block in blocks("own-data.md", "sh") + blocks("unitrec.md", "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    outputs = [helpers.ok(*shlex.split(line, comments=True)[1:]) for line in commands]
    assert sum('"results"' in output for output in outputs) >= 2
    scope = {}
    for example in blocks("python-api.md", "python"):
        exec(example, scope)
    assert np.isfinite(scope["loss"])


def test_every_key_is_documented():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    keys = {
        key
        for path in settings.SHIPPED.glob("*.py")
        for key in configs.flatten(settings.load(path.stem, {}))
    }
    assert [
        key for key in keys if f"`{key}`" not in manual and not key.startswith("data.columns.")
    ] == []
