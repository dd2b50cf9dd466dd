"""`predict` and `recommend`. Every line is checked before any is answered."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

from rankcore.data import cells, streams
from rankcore.errors import UserError
from rankcore.io import files
from rankcore.runtime import hosts, progress
from rankcore.serving.base import Parsed, Predictor, Service
from rankjax.cli import sheets

STANDARD_STREAM = (None, "-")
BLOCK = 4096  # Lines. It holds several of a predictor's own blocks, which then overlap.
TEXT_FIELDS = ("request", "history", "candidates")


def lines(path: str | None) -> Iterator[str]:
    remedy = "Save it as UTF-8."
    if path is None or path == "-":
        return streams.decode(sys.stdin.buffer, "standard input", "utf-8", remedy)
    return streams.lines(files.resolve(path), "utf-8", remedy=remedy)


def _within_limit(where: str, value: Any) -> tuple[str, Any]:
    """Refuse an overlong text while reading, since all lines are then held in memory."""
    for field in TEXT_FIELDS if isinstance(value, dict) else ():
        entries = value[field] if isinstance(value.get(field), list) else [value.get(field)]
        texts = (each.get("request") if isinstance(each, dict) else each for each in entries)
        if any(isinstance(text, str) and len(text) > cells.MAX_BYTES for text in texts):
            raise cells.past_limit(where, f"a text in {field!r}")
    return where, value


def read(path: str | None) -> list[tuple[str, Any]]:
    """Return each line's place, for messages, and its value."""
    if path is None and sys.stdin.isatty():
        raise UserError("--mode=predict needs --input=FILE, or JSON lines on standard input.")
    name = "standard input" if path in STANDARD_STREAM else str(path)
    return [
        _within_limit(f"{name}, line {number}", value)
        for number, value in streams.json_values(lines(path), name)
    ]


@contextlib.contextmanager
def _opened(path: str | None) -> Iterator[IO[bytes]]:
    if path is None or path == "-":
        yield sys.stdout.buffer
    elif os.path.exists(path) and not os.path.isfile(path):  # A pipe or device cannot be replaced.
        with open(path, "wb") as file:
            yield file
    else:
        with files.writing(files.resolve(path)) as file:
            yield file


def answer(predictor: Predictor, values: list[tuple[str, Any]], output: str | None) -> None:
    parsed = []
    for place, value in values:
        try:
            parsed.append(predictor.parse(value))
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
    columns = sheets.header(parsed) if sheets.is_table(output) else None
    blocks = (parsed[block] for block in progress.blocks(len(parsed), BLOCK, "Predicting"))
    with _opened(output) as file:
        if columns:
            rows = (list(sheets.rows(each, predictor.answer(each), columns)) for each in blocks)
            sheets.write(str(output), file, columns, rows)
            return
        for block in blocks:
            _write_lines(file, predictor.answer(block))


def _write_lines(file: IO[bytes], answers: Iterable[Any]) -> None:
    if hosts.is_lead():
        file.write("".join(json.dumps(a, ensure_ascii=False) + "\n" for a in answers).encode())
        file.flush()


def recommend(service: Service, fields: str | None, output: str | None) -> None:
    """Answer `recommend` for every user, with the `fields` of a JSON object."""
    try:
        shared = {**json.loads(fields or "{}"), "task": "recommend"}
    except (ValueError, TypeError):
        raise UserError("""--fields takes a JSON object, such as '{"k": 20}'.""") from None
    predictor, users = service.predictor, service.user_ids()
    columns = sheets.header([predictor.parse(shared)])

    def answered() -> Iterator[tuple[list[Parsed], list[Any]]]:
        for block in progress.blocks(len(users), BLOCK, "Recommending"):
            parsed = [predictor.parse(shared | {"user_id": user}) for user in users[block]]
            yield parsed, predictor.answer(parsed)

    with _opened(output) as file:
        if sheets.is_table(output):
            rows = (list(sheets.rows(*each, columns)) for each in answered())
            sheets.write(str(output), file, columns, rows)
        else:
            for parsed, answers in answered():
                pairs = zip(parsed, answers, strict=True)
                _write_lines(file, ({"user_id": vars(p.line)["user_id"], **a} for p, a in pairs))
    progress.say(f"Recommended for {len(users):,} users.")
