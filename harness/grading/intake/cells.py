"""A notebook's code cells as plain Python, line for line."""

import json
import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from harness.base.syntax import parse_or_raise
from harness.grading.intake.names import importable_stem
from harness.grading.intake.tree import CellLine

_CELL_MAGIC = re.compile(r"%%(\w+)(.*)")
_MAGICS_AROUND_PYTHON = {"time", "capture", "prun", "ipytest", "run_pytest", "pytest"}
_WITHOUT_PERCENT = "pip|conda|cd|ls|cat|pwd|mkdir|run|time|timeit|env|load_ext|autoreload|matplotlib"
_IPYTHON_LINE = re.compile(
    rf"\s*(?:[%!?]|[\w.,() ]+=\s*[%!]|[\w.*]+\?{{1,2}}\s*$|(?:{_WITHOUT_PERCENT})\s+[^=\s])"
)
_LINE_MAGIC = re.compile(r"([\w.,() ]+=\s*)?%?(time|run|cd)\s+(.+)")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\S+""")
_MAX_IPYTHON_LINES = 200


@dataclass(frozen=True)
class Cell:
    """A code cell of a notebook."""

    number: int  # counts every cell from the top, as the student scrolls; 0 in a script
    text: str
    first_line: int = 1
    writes: str | None = None  # the target of %%writefile
    appends: bool = False
    is_quoted: bool = False  # a script holds all of it in a string, on `first_line`

    def place(self, line: int) -> CellLine:
        return self.number, self.first_line + (0 if self.is_quoted else line - 1)

    @property
    def places(self) -> tuple[CellLine, ...]:
        return tuple(self.place(line + 1) for line in range(self.text.count("\n") + 1))


def code_cells(notebook: str) -> list[Cell]:
    """Raises ValueError when the text is not a notebook."""
    try:
        document = json.loads(notebook)
        raw = document["cells"] if "cells" in document else document["worksheets"][0]["cells"]
        cells = [
            Cell(number, "".join(cell.get("source") or cell.get("input") or ""))
            for number, cell in enumerate(raw, 1)
            if cell["cell_type"] == "code"
        ]
    except RecursionError as error:
        raise ValueError("it nests too deeply") from error
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError("it has no list of cells") from error
    return [plain for cell in cells if (plain := as_python(cell))]


def as_python(cell: Cell) -> Cell | None:
    """None for a cell in another language."""
    lines = re.split(r"\r\n?|\n", cell.text.encode(errors="replace").decode())
    for index, line in enumerate(lines):
        if line.strip()[:1] in ("", "#"):
            continue
        if line.startswith(">>> "):
            lines = [re.sub(r"^(>>>|\.\.\.)( |$)", "", line) for line in lines]
        if not (magic := _CELL_MAGIC.match(line.strip())):
            break
        if magic[1] in ("writefile", "file") and (targets := _arguments(magic[2])):
            appends = not {"-a", "--append"}.isdisjoint(magic[2].split())
            text, (_, first) = "\n".join(lines[index + 1 :]), cell.place(index + 2)
            return replace(cell, text=text, first_line=first, writes=" ".join(targets), appends=appends)
        if magic[1] not in _MAGICS_AROUND_PYTHON:
            return None
        lines[index] = ""
    return replace(cell, text=_without_ipython(textwrap.dedent("\n".join(lines)).split("\n")))


def _arguments(text: str) -> list[str]:
    return [word.strip("'\"") for word in _WORD.findall(text) if not word.startswith("-")]


def _without_ipython(lines: list[str]) -> str:
    """Changes only lines that Python rejects: a line of a formula or a docstring may start with `%` too."""
    for _ in range(_MAX_IPYTHON_LINES):
        try:
            parse_or_raise("\n".join(lines))
            break
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            if not (0 <= index < len(lines) and _IPYTHON_LINE.match(lines[index])):
                break
            line = lines[index]
            indent = line[: len(line) - len(line.lstrip())]
            python = _python_for(line.strip(), is_top_level=not indent)
            lines[index] = indent + (python or "pass")
            while not python and line.endswith("\\") and index + 1 < len(lines):
                index += 1
                line, lines[index] = lines[index], ""
    return "\n".join(lines)


def _python_for(line: str, is_top_level: bool) -> str:
    """For the few line magics that bear on what a name means."""
    if not (magic := _LINE_MAGIC.fullmatch(line)):
        return ""
    if magic[2] == "time":
        return (magic[1] or "") + magic[3]
    if not (arguments := _arguments(magic[3])):
        return ""
    if magic[2] == "cd":
        return f"__import__('os').chdir({' '.join(arguments)!r})"
    if not is_top_level:
        return ""
    file = PurePosixPath(arguments[0].replace("\\", "/"))
    module = importable_stem(file.name)
    # The first part only says where the file is. The last adds the private names, which `*` leaves out.
    return (
        f"__import__('sys').path.append({str(file.parent)!r}); from {module} import *; "
        f"globals().update((k, v) for k, v in vars(__import__({module!r})).items() if k[:2] != '__')"
    )
