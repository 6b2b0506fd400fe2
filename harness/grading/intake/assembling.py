"""Joins a notebook's cells or statements into a file that knows where each of its lines came from."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Sequence

from harness.base.text import without_coding_line
from harness.grading.intake.cells import Cell
from harness.grading.intake.imports import ATTEMPT
from harness.grading.intake.statements import Statement, reindented
from harness.grading.intake.tree import CellLine, SubmittedFile

Piece = tuple[str, Sequence[CellLine]]

# This runs in the student's module, which cannot import the harness.
_ATTEMPT_CLASS = (
    f"class {ATTEMPT}:"
    + '''
    """Added in grading, around a statement of the notebook that the rest may be able to do without."""

    def __init__(self, *names):
        self.names, self.before = names, dict(globals())

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback):
        def is_code(value):
            return callable(value) or type(value).__name__ == "module"

        def fail(*_, **__):
            raise error

        def attribute(_, name):
            return object.__getattribute__(_, name) if name.startswith("_") else fail()

        for name, old in self.before.items():  # scratch work may reuse the name of a module or function
            if is_code(old) and not is_code(globals().get(name)):
                globals()[name] = old
        for name in self.names if kind else ():  # what does use it gets the real error
            globals().setdefault(name, type("Failed", (), {"__getattr__": attribute, "__call__": fail})())
        return kind is not KeyboardInterrupt'''
)
_IPYTHON_NAMES = {"display": "display = print", "get_ipython": "get_ipython = lambda: None"}


def file_of(
    shown: str, pieces: Iterable[Piece], whole: str = "", graded: tuple[str, ...] = ()
) -> SubmittedFile:
    pieces = list(pieces)
    text = without_coding_line("".join(f"{text}\n" for text, _ in pieces))
    places = tuple(place for _, places in pieces for place in places)
    return SubmittedFile(text.encode(), shown, places, whole, graded)


def cell_piece(cell: Cell) -> Piece:
    text = cell.text.removesuffix("\n")
    return text, cell.places[: text.count("\n") + 1]


def pieces_of(statements: list[Statement], header: Sequence[str] = ()) -> Iterator[Piece]:
    """`header` holds code to put first, after any import from `__future__`."""
    used = {name for s in statements for name in s.uses | s.uses_later}
    header = [*header, *(text for name, text in _IPYTHON_NAMES.items() if name in used)]
    header += [_ATTEMPT_CLASS] * any(map(_may_fail, statements))
    for statement in statements:
        text, places = statement.text, statement.places
        if not text.startswith("from __future__"):
            yield from ((added, places[:1] * (added.count("\n") + 1)) for added in header)
            header = []
        if not _may_fail(statement):
            yield text, places
        elif statement.node and _compiles(text):
            names = sorted(name for name in statement.binds if name.isidentifier() and statement.is_import)
            body = reindented(text, statement.node, statement.line, add="    ")
            yield f"with {ATTEMPT}({', '.join(map(repr, names))}):\n    {body}", [places[0], *places]


def syntax_trees(statements: list[Statement]) -> tuple[str, ...]:
    """Of all but the imports. They are the same in a notebook and in its export."""
    own = (s for s in statements if not isinstance(s.node, ast.Import | ast.ImportFrom))
    return tuple(ast.dump(s.node) if s.node else s.text.strip() for s in own)


def _may_fail(statement: Statement) -> bool:
    return statement.is_optional and (bool(statement.uses) or not isinstance(statement.node, ast.FunctionDef))


def _compiles(text: str) -> bool:
    """A cell may `await` at its top level, and a module may not."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "<cell>", "exec", dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return True
