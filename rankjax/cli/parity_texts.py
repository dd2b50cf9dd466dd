"""The texts on which `--mode=parity` compares a model with its twin."""

from collections.abc import Iterator

from rankcore.errors import UserError
from rankjax.cli import demo, prediction

FEWEST, MOST = 4, 40


def _of_requests(path: str) -> Iterator[str]:
    for _, line in prediction.read(path):
        fields = line if isinstance(line, dict) else {"text": line}
        for value in map(fields.get, ("text", *prediction.TEXT_FIELDS)):
            entries = value if isinstance(value, list) else [value]
            yield from (each for each in entries if isinstance(each, str))


def read(path: str | None) -> list[str]:
    """Return a text file's lines or the texts of `predict` lines, and by default the demo's."""
    usual = list(demo.texts().values())[::5][:MOST]
    if path is None:
        return usual
    is_json = path.lower().endswith((".jsonl", ".json"))
    found = _of_requests(path) if is_json else map(str.strip, prediction.lines(path))
    if not (texts := list(dict.fromkeys(filter(None, found)))):
        raise UserError(f"{path} holds no texts. Write one a line.")
    return texts[:MOST] + usual[: max(0, FEWEST - len(texts))]
