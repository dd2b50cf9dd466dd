"""Whole-or-nothing writes to a disk or bucket.

Every host makes the same calls in the same order, and only the lead's bytes are kept.
"""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TypeAlias

import numpy as np
from etils import epath

from rankcore.errors import UserError
from rankcore.runtime import hosts

os.environ.setdefault("EPATH_USE_TF", "0")  # Or an installed TensorFlow would handle our files.

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

# NumPy parses a header with `ast`, which is not thread-safe in early releases of Python 3.11.
_PARSING = threading.Lock()


class Damaged(UserError):
    """A stored file that is gone, or is no longer what was written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(path, cause)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is missing or damaged ({self.args[1]}). Restore it from a copy."


def is_local(path: PathLike) -> bool:
    return "://" not in str(path)


def resolve(path: PathLike) -> Path:
    """Return an absolute path, or a bucket's as it is."""
    if not is_local(path):
        import fsspec.config

        # gcsfs would keep a folder's listing for ever, and deny what another host adds to it.
        fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
        return Path(path)
    whole = os.path.abspath(os.path.expanduser(path))
    if not is_local(resolved := Path(whole)):
        raise UserError(
            f"{whole} would be taken for {resolved}. Reach it by a link of another name."
        )
    return resolved


def exists(path: Path) -> bool:
    """Return whether the lead host sees the path, so that all hosts skip the same stages.

    The others do not look: NFS would remember a "no" after the lead has written the file.
    """
    return hosts.agree(hosts.is_lead() and path.exists())


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only once it is complete."""
    if hosts.is_lead():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.parent / f".{path.name}.partial"
        try:
            with partial.open("wb") as file:
                yield file
                if is_local(path):
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    else:
        with open(os.devnull, "wb") as file:
            yield file
    hosts.agree(True)


def remove(folder: Path) -> None:
    if hosts.is_lead():
        folder.rmtree(missing_ok=True)


def size(path: Path) -> int:
    """Return the bytes of a file, or of all the files under a folder."""
    if path.is_dir():
        return sum(map(size, path.iterdir()))
    return path.stat().length if path.exists() else 0


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def json_gently(value: Any, **options: Any) -> str:
    """Do as `json.dumps`, whose fast encoder would stop a server's threads for a large value."""
    return "".join(json.JSONEncoder(**options).iterencode(value))


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json_gently(value, indent=indent) + "\n")


def _is_damage(path: Path, error: Exception) -> bool:
    """Return whether an error means a bad file, and not a passing fault of machine or storage."""
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return True
    if isinstance(error, MemoryError | SystemError | TimeoutError | ConnectionError):
        return False
    if isinstance(error, OSError) and (error.errno or "os error" in str(error)):
        return False
    # Each format's library has error types of its own, and so has each bucket's client.
    return is_local(path) or isinstance(error, ValueError | EOFError)


@contextlib.contextmanager
def reading_stored(path: Path) -> Iterator[None]:
    """Name a stored file that something else has removed or damaged."""
    try:
        yield
    except UserError:
        raise
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        if _is_damage(path, error):
            raise Damaged(path, error) from None
        raise


def checksum_of(blocks: Iterable[bytes | memoryview]) -> str:
    """Return the blocks' size and CRC-32: enough against accidents, and faster than a hash."""
    size = crc = 0
    for block in blocks:
        size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size}:{crc:08x}"


def checksum(path: Path) -> str:
    with reading_stored(path), path.open("rb") as file:
        return checksum_of(iter(lambda: file.read(2**20), b""))


def read_json(path: Path) -> Any:
    with reading_stored(path):
        return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    array = np.ascontiguousarray(array)
    with writing(path) as file:  # `np.save` would hide why a write failed.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).data)


def read_array(path: Path) -> np.ndarray:
    """Read a stored array, memory-mapped where the file is on a disk."""
    with reading_stored(path), _PARSING:
        if is_local(path):
            return np.asarray(np.load(path, mmap_mode="r"))
        with path.open("rb") as file:
            return np.load(file)


def digest(value: Any) -> str:
    """Return a short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the SHA-256 of each file."""
    hashes = {}
    for name, path in paths.items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes
