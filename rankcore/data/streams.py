"""Opens users' files, zipped or not, and yields their lines. Each failure names its cause."""

import contextlib
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from rankcore.errors import UserError
from rankcore.io import files

MAX_LINE_CHARACTERS = 2**24
OTHER_ENCODING = "Save it as UTF-8, or name its encoding: --config.data.encoding=cp1252, say."


def _is_lfs_pointer(file: IO[bytes]) -> bool:
    start = file.read(64)
    file.seek(0)
    return start.startswith(b"version https://git-lfs")


@contextlib.contextmanager
def opened(path: files.Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """The bytes of a file, or of the zip member with that base name."""
    try:
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if file.seekable() and _is_lfs_pointer(file):
                raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            if member:
                archive = zipfile.ZipFile(file)
                inside = [name for name in archive.namelist() if name.split("/")[-1] == member]
                if len(inside) != 1:
                    raise UserError(f"{path} should hold one {member}, but holds {len(inside)}.")
                file = archive.open(inside[0])
            if path.name.lower().endswith(".gz"):
                file = stack.enter_context(gzip.open(file))
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowException) as error:
        raise UserError(f"{path} is truncated or damaged ({error}). Get it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None


def decode(file: IO[bytes], name: str, encoding: str, remedy: str) -> Iterator[str]:
    """The lines of a stream, with their endings and without a byte-order mark."""
    try:
        text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise UserError(f"{name}, line {number}: over {len(line):,} characters long.")
            if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
                raise UserError(f"{name}, line {number}: not {encoding.upper()} text. {remedy}")
            yield line.removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise UserError(f"{name}: {error}. {remedy}") from None


def lines(
    path: files.Path, encoding: str, member: str | None = None, remedy: str = OTHER_ENCODING
) -> Iterator[str]:
    with opened(path, member) as file:
        yield from decode(file, str(path), encoding, remedy)


def json_values(text: Iterable[str], name: str) -> Iterator[tuple[int, Any]]:
    """The number and value of each line that is not blank."""
    for number, line in enumerate(text, 1):
        if line.strip():
            try:
                value = json.loads(line)
                if "\\ud" in line.lower():
                    json.dumps(value, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise UserError(
                    f"{name}, line {number}: not valid JSON ({cause}). Write one value a line."
                ) from None
            yield number, value


def tab_fields(
    path: files.Path, encoding: str, counts: Sequence[int], member: str | None = None
) -> Iterator[tuple[str, list[str]]]:
    """The place and fields of each line of a headerless TSV file, in which quotes are text."""
    name = f"{path}/{member}" if member else str(path)
    for number, line in enumerate(lines(path, encoding, member), 1):
        if line.strip():
            fields = line.rstrip("\r\n").split("\t")
            if len(fields) not in counts:
                raise UserError(
                    f"{name}, line {number}: {len(fields)} tab-separated fields instead of "
                    f"{counts[-1]}. The file is truncated or in another format."
                )
            yield f"{name}, line {number}", fields
