"""A notebook's code cells as plain Python, line for line."""

import json
import re
import textwrap
from dataclasses import dataclass

from harness.grading.intake.imports import parse_or_raise

_CELL_MAGIC = re.compile(r"%%(\w+)(.*)")
_MAGICS_AROUND_PYTHON = {"time", "capture", "prun", "ipytest", "run_pytest", "pytest"}
_IPYTHON_LINE = re.compile(
    r"\s*(?:[%!?]|[\w.,() ]+=\s*[%!]|[\w.*]+\?{1,2}\s*$|(?:pip|conda|cd|ls|cat|pwd|mkdir)\s+[^=\s])"
)
_MAX_IPYTHON_LINES = 200


@dataclass(frozen=True)
class Cell:
    """A code cell of a notebook."""

    number: int  # counts every cell from the top, as the student scrolls
    text: str
    first_line: int = 1
    writes: str | None = None  # the target of %%writefile
    appends: bool = False


def code_cells(notebook: str) -> list[Cell]:
    """Raises ValueError when the text is not a notebook."""
    try:
        document = json.loads(notebook)
        raw = document["cells"] if "cells" in document else document["worksheets"][0]["cells"]
        sources = [
            (number, "".join(cell.get("source") or cell.get("input") or ""))
            for number, cell in enumerate(raw, 1)
            if cell["cell_type"] == "code"
        ]
    except (KeyError, IndexError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("it has no list of cells") from error
    return [cell for number, source in sources if (cell := _cell(number, source))]


def _cell(number: int, source: str) -> Cell | None:
    lines = re.split(r"\r\n?|\n", source.encode(errors="replace").decode())
    first = next((index for index, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), 0)
    if magic := _CELL_MAGIC.match(lines[first].strip()):
        words = magic[2].split()
        targets = [word.strip("'\"") for word in words if not word.startswith("-")]
        if magic[1] in ("writefile", "file") and targets:
            appends = "-a" in words or "--append" in words
            return Cell(number, "\n".join(lines[first + 1 :]), first + 2, " ".join(targets), appends)
        if magic[1] not in _MAGICS_AROUND_PYTHON:
            return None
        lines[first] = ""
    return Cell(number, _without_ipython(textwrap.dedent("\n".join(lines)).split("\n")))


def _without_ipython(lines: list[str]) -> str:
    """Blanks only lines that Python rejects: a line of a formula or a docstring may start with `%` too."""
    for _ in range(_MAX_IPYTHON_LINES):
        try:
            parse_or_raise("\n".join(lines))
            break
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            if not (0 <= index < len(lines) and _IPYTHON_LINE.match(lines[index])):
                break
            line = lines[index]
            lines[index] = line[: len(line) - len(line.lstrip())] + "pass"
            while line.endswith("\\") and index + 1 < len(lines):
                index += 1
                line, lines[index] = lines[index], ""
    return "\n".join(lines)
