"""Finds a config by its file or shipped name, and a workdir's stored one."""

import pathlib
import runpy
from collections.abc import Mapping
from typing import Any

from rankcore import config as configs
from rankcore.config import RunConfig, own_code
from rankcore.errors import UserError, unknown
from rankcore.run.workdir import Workdir
from rankjax.families import FAMILIES

PACKAGE = pathlib.Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def _split(name: str) -> tuple[pathlib.Path, str]:
    file, _, variant = name.rpartition(":")
    if not file or variant.endswith(".py"):
        file, variant = name, ""
    path = pathlib.Path(file).expanduser()
    if path.is_file():
        return path, variant
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.py"))}
    if path.stem not in shipped or str(path.parent) not in (".", "configs"):
        raise unknown("config", path.stem, shipped, f"There is no file {file}")
    return shipped[path.stem], variant


def default_workdir(name: str) -> str:
    path, variant = _split(name)
    return f"runs/{path.stem}{'-' if variant else ''}{variant}"


def load(name: str, overrides: Mapping[str, Any]) -> RunConfig:
    """Return the config `name`, which is `FILE[:variant]` or a shipped config's bare name."""
    path, variant = _split(name)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        config = get_config(variant) if variant else get_config()
    except UserError:
        raise
    except Exception as error:  # The user's own code.
        raise UserError(
            f"{path} must define a get_config(variant) that runs; it gave {error!r}."
        ) from None
    if not isinstance(config, RunConfig):
        raise UserError(f"get_config in {path} must return a UiaConfig or a UnitrecConfig.")
    config = configs.override(config, overrides)
    own_code.allow(configs.flatten(config), path.parent)
    return config


def for_study(name: str, overrides: Mapping[str, Any]) -> RunConfig:
    """Return the config that a study's rows vary. A file's `STUDY` names its default variant."""
    config, (path, variant) = load(name, overrides), _split(name)
    is_plain_sweep = config.study.sweep and not config.study.rows
    default = None if variant or is_plain_sweep else runpy.run_path(str(path)).get("STUDY")
    return load(f"{path}:{default}", overrides) if default else config


def resumed(workdir: Workdir, overrides: Mapping[str, Any]) -> RunConfig:
    """Return the config with which the workdir's run goes on."""
    own_code.allow(overrides)
    return configs.override(workdir.config(FAMILIES[workdir.record["model"]].config), overrides)


def stored(workdir: Workdir, overrides: Mapping[str, Any], free: tuple[str, ...] = ()) -> RunConfig:
    """Return the workdir's config.

    Only execution keys, `free` ones and an import's data may differ.
    """
    own_code.allow(overrides)
    before = workdir.config(FAMILIES[workdir.record["model"]].config)
    # The device that opens the workdir chooses these anew.
    config = configs.override(before, {"precision": None, "chunk_tokens": None, **overrides})
    free += ("data.", "evaluation.") if workdir.imported else ()
    binding = {key: value for key, value in overrides.items() if not key.startswith(free)}
    workdir.check_same(configs.override(before, binding))
    return config
