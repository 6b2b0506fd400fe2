"""Replaces each notebook in a tree with the module, the tests and the files that its cells hold."""

import ast
from collections.abc import Iterable
from pathlib import PurePosixPath

from harness.base.text import without_coding_line
from harness.grading.intake import limits
from harness.grading.intake.cells import Cell, code_cells
from harness.grading.intake.imports import defines, imports_of
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, original_stem, printable
from harness.grading.intake.slicing import Statement, needed, statements_of
from harness.grading.intake.tree import FileTree, SubmittedFile

_Piece = tuple[int, int, str]  # cell, first line, text
_PYTEST_NAMES = ("pytestmark", "setup_module", "setup_function", "teardown_module", "teardown_function")


def expand_notebooks(tree: FileTree, layout: SubmissionLayout) -> None:
    for path in sorted(path for path in tree.files if code_suffix(path.name) == ".ipynb"):
        notebook = tree.files.pop(path)
        try:
            cells = code_cells(notebook.text)
        except ValueError as error:
            tree.left_out.append(f"{notebook.shown} is not a readable notebook ({printable(error)})")
            continue
        if sum(len(cell.text) for cell in cells) > limits.SOURCE_BYTES:
            tree.left_out.append(
                f"{notebook.shown} holds more than {limits.SOURCE_BYTES // limits.MB} MB of code"
            )
            continue
        written = _written_files(cells)
        for target, pieces in written.items():
            tree.add(path.parent / target, _file(notebook.shown, pieces))
        statements = statements_of(cell for cell in cells if cell.writes is None)
        stem = original_stem(path.name)
        texts = (text for pieces in written.values() for *_, text in pieces)
        is_written = any(defines(text, layout.class_name) for text in texts)
        if not is_written and any(layout.class_name in s.binds and not s.is_import for s in statements):
            module = needed(statements, layout.graded_names)
            tree.add(path.with_name(f"{stem}.py"), _file(notebook.shown, _pieces(module)))
            tree.notes.extend(
                f"left out cell {statement.cell} of {notebook.shown}, which has a syntax error"
                for statement in statements
                if statement.node is None and statement not in module
            )
        if tests := _tests(statements, cells, layout):
            tree.add(path.with_name(f"test_{stem.removeprefix('test_')}.py"), _file(notebook.shown, tests))


def _written_files(cells: list[Cell]) -> dict[PurePosixPath, list[_Piece]]:
    written: dict[PurePosixPath, list[_Piece]] = {}
    for cell in cells:
        target = PurePosixPath(printable(cell.writes or "").replace("\\", "/"))
        if target.is_absolute() or ".." in target.parts:
            target = PurePosixPath(target.name)
        if target.name not in ("", ".."):
            earlier = written.get(target, []) if cell.appends else []
            written[target] = [*earlier, (cell.number, cell.first_line, cell.text.removesuffix("\n"))]
    return written


def _tests(statements: list[Statement], cells: list[Cell], layout: SubmissionLayout) -> list[_Piece]:
    """The notebook's tests, importing the graded names so that they can be run on other code."""
    tests = [name for statement in statements if _is_test(statement) for name in sorted(statement.binds)]
    if not tests:
        return []
    fixtures = [name for s in statements if "fixture" in _decorators(s) for name in sorted(s.binds)]
    kept = needed(statements, [*tests, *fixtures, *_PYTEST_NAMES], given=layout.graded_names)
    on_engine = any(found.top == layout.engine for cell in cells for found in imports_of(cell.text))
    module = layout.course_module if on_engine else layout.module
    header = (kept[0].cell, kept[0].line, f"from {module} import {', '.join(layout.graded_names)}")
    futures = sum(statement.text.startswith("from __future__") for statement in kept)
    return [*_pieces(kept[:futures]), header, *_pieces(kept[futures:])]


def _is_test(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _decorators(statement: Statement) -> str:
    return " ".join(map(ast.unparse, getattr(statement.node, "decorator_list", ())))


def _pieces(statements: Iterable[Statement]) -> list[_Piece]:
    return [(statement.cell, statement.line, statement.text) for statement in statements]


def _file(shown: str, pieces: list[_Piece]) -> SubmittedFile:
    places = [(cell, first + step) for cell, first, text in pieces for step in range(text.count("\n") + 1)]
    text = "".join(f"{text}\n" for *_, text in pieces)
    return SubmittedFile(without_coding_line(text).encode(), shown, tuple(places))
