"""The comparison table as plain text, CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import dataclasses
import io
import re
from collections.abc import Sequence

from rankcore.evaluation.report.comparison import LEGEND, Cell, by_task

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "†": r"\dag{}",
    **{character: "\\" + character for character in "&%$#_{}"},
}


def _grid(cells: Sequence[Cell], intervals: bool) -> list[list[str]]:
    def shown(cell: Cell | None) -> str:
        if cell is None:
            return ""
        text = f"{cell.mean:.3f}{cell.mark}"
        if intervals:
            text += f" [{cell.low:.3f}, {cell.high:.3f}]"
        return text + ("" if cell.published is None else f" (published {cell.published:.3f})")

    metrics = list(dict.fromkeys(cell.metric for cell in cells))
    body = [
        [task, label, *(shown(row.get(metric)) for metric in metrics)]
        for task, rows in by_task(cells).items()
        for label, row in rows.items()
    ]
    return [["task", "system", *metrics], *body]


def plain(cells: Sequence[Cell]) -> str:
    grid = _grid(cells, intervals=False)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
    marks = {"*": "* differs from the first row, p < 0.05", "†": "† another test set"}
    used = [text for mark, text in marks.items() if any(cell.mark == mark for cell in cells)]
    return "\n".join(lines + used)


def as_csv(cells: Sequence[Cell]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value

    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(Cell))
    writer.writerows(map(inert, dataclasses.astuple(cell)) for cell in cells)
    return output.getvalue()


def markdown(cells: Sequence[Cell]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))

    header, *body = ([*map(escaped, row[:2]), *row[2:]] for row in _grid(cells, intervals=True))
    lines = ["| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *body]]
    return "\n".join([*lines, "", escaped(LEGEND), ""])


def latex(cells: Sequence[Cell]) -> str:
    def line(row: list[str]) -> str:
        escaped = ("".join(LATEX.get(c, c) for c in " ".join(text.split())) for text in row)
        return " & ".join(escaped) + r" \\"

    header, *body = _grid(cells, intervals=True)
    opening = rf"\begin{{tabular}}{{{'l' * len(header)}}}"
    return "\n".join(
        [f"% {LEGEND}", opening, line(header), r"\hline", *map(line, body), r"\end{tabular}", ""]
    )
