"""Fetches public data files once, into the user's cache."""

import os
import sys
from collections.abc import Mapping, Sequence

import pooch

from rankcore.errors import UserError
from rankcore.io import files
from rankcore.runtime import progress

TIMEOUT_SECONDS = 15


def cache_folder() -> files.Path:
    return files.resolve(os.environ.get("RANKJAX_CACHE") or pooch.os_cache("rankjax"))


def locate(
    path: str | None, data_set: str, base_url: str, names: Sequence[str]
) -> dict[str, files.Path]:
    """Find files that have no published checksum in the user's folder, or else download them."""
    folder = files.resolve(path) if path else fetch(data_set, base_url, dict.fromkeys(names))
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UserError(f"{folder} lacks {', '.join(missing)}. Check --config.data.path.")
    return {name: folder / name for name in names}


def fetch(data_set: str, base_url: str, hashes: Mapping[str, str | None]) -> files.Path:
    """Return the folder with every named file. A partial or corrupt download is never kept."""
    folder = cache_folder() / data_set
    pooch.get_logger().setLevel("ERROR")
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_SECONDS)
    for name, sha256 in hashes.items():
        if not (folder / name).exists():
            progress.say(f"Downloading {name} to {folder}")
        try:
            pooch.retrieve(base_url + name, sha256, name, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
            raise UserError(
                f"Could not download {name} ({cause}). This experiment needs {', '.join(hashes)} "
                f"from {base_url} . Try again, or put them in a folder and pass "
                "--config.data.path=FOLDER."
            ) from None
    return folder
