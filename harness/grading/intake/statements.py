"""Splits cells into top-level statements, and says which names each one reads, binds and alters."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from harness.grading.intake.alterations import Alteration, Alterations, Definition, run_at_once
from harness.grading.intake.cells import Cell
from harness.grading.intake.imports import bare_code, imports_in, parse
from harness.grading.intake.newer_syntax import older_spelling
from harness.grading.intake.tree import CellLine

ANY_NAME = "*"
_STATEMENT_START = re.compile(r"(?<=\n)(?!(?:else|elif|except|finally)\b)[^\s#)\]}]")
_MOST_STARTS = 500
_COMPREHENSIONS = ("listcomp", "setcomp", "dictcomp", "genexpr")
_MAIN = ("__name__ == '__main__'", "'__main__' == __name__")


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement of a notebook, with the names that it touches."""

    cell: Cell
    line: int
    text: str
    node: ast.stmt | None  # None for a whole cell that does not parse
    binds: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()  # read as it runs
    uses_later: frozenset[str] = frozenset()  # read when a function that it defines is called
    alterations: frozenset[Alteration] = frozenset()
    is_newer: bool = False  # it has no node, since it is written for a later Python
    is_optional: bool = False  # set by slicing: the rest can go on if this fails

    @property
    def places(self) -> list[CellLine]:
        return [self.cell.place(self.line + step) for step in range(self.text.count("\n") + 1)]

    @property
    def alters(self) -> frozenset[str]:
        return frozenset(each.name for each in self.alterations if each.is_certain)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, Definition)

    @property
    def is_import(self) -> bool:
        return self.node is not None and not self.is_definition and any(imports_in(self.node))


def statements_of(cells: Iterable[Cell]) -> list[Statement]:
    found: list[Statement] = []
    alterations = Alterations()
    for cell in cells:
        try:
            found.extend(list(_of_cell(cell, alterations)))
        except SyntaxError:
            names = re.findall(r"^(?:class|def)[ \t]+(\w+)", bare_code(cell.text), re.MULTILINE)
            found.append(Statement(cell, 1, cell.text, None, frozenset(names)))
    return found


def _of_cell(cell: Cell, seen: Alterations) -> Iterator[Statement]:
    """Syntax that only a later Python has ran for the student, so it costs no more than its own statement."""
    lines, text = cell.text.encode().split(b"\n"), cell.text
    if module := parse(text):
        yield from _split(cell, lines, module.body, seen)
        return
    starts = [found.start() for found in _STATEMENT_START.finditer(text)]
    if len(starts) > _MOST_STARTS or older_spelling(text) is None:
        raise SyntaxError
    start = 0
    for stop in [*starts, len(text)]:
        part, above = text[start:stop], text.count("\n", 0, start)
        if module := parse("\n" * above + part):
            yield from _split(cell, lines, module.body, seen)
        elif older := older_spelling(part):
            binds = _names(older)[0]
            yield Statement(cell, above + 1, part.rstrip(), None, binds, is_newer=True)
        else:
            continue  # that line lies inside a statement
        start = stop


def reindented(text: str, node: ast.stmt, first_line: int, remove: int = 0, add: str = "") -> str:
    """Moves a statement's further lines, except those that lie inside a string."""
    strings = (part for part in ast.walk(node) if isinstance(part, ast.Constant | ast.JoinedStr))
    fixed = {first_line, *(n + 1 for part in strings for n in range(part.lineno, part.end_lineno or 0))}
    return "\n".join(
        line if number in fixed else add + line[:remove].lstrip() + line[remove:]
        for number, line in enumerate(text.split("\n"), first_line)
    )


def _split(cell: Cell, lines: list[bytes], body: list[ast.stmt], seen: Alterations) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN:  # always true in a notebook
            yield from _split(cell, lines, node.body, seen)
            continue
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        own = lines[first - 1 : node.end_lineno]
        own[-1] = own[-1][: node.end_col_offset]
        own[0] = own[0][node.col_offset :]
        text = b"\n".join(own).decode()
        if node.col_offset:
            text = reindented(text, node, first, remove=node.col_offset)
        statement = Statement(cell, first, text, node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from _single_imports(statement, node)
        else:
            yield from _with_names(statement, node, seen)


def _single_imports(statement: Statement, node: ast.Import | ast.ImportFrom) -> Iterator[Statement]:
    """One statement a name, so that a plotting library on the same line is not needed."""
    start = f"from {'.' * node.level}{node.module or ''} " if isinstance(node, ast.ImportFrom) else ""
    for alias, imported in zip(node.names, imports_in(node), strict=True):
        text = f"{start}import {ast.unparse(alias)}"
        yield replace(statement, text=text, binds=frozenset([imported.bound]))


def _with_names(statement: Statement, node: ast.stmt, seen: Alterations) -> Iterator[Statement]:
    binds, uses, uses_later = _names(statement.text)
    parts = list(run_at_once(node))
    loops = [part for part in parts if isinstance(part, ast.For | ast.comprehension)]
    uses -= {name for loop in loops for name in _stored(loop.target)}
    uses |= {name for part in parts if isinstance(part, ast.AugAssign) for name in _stored(part.target)}
    alterations, rebinds = seen.made_by(node)
    imports_all = any(isinstance(part, ast.alias) and part.name == ANY_NAME for part in parts)
    binds |= rebinds | ({ANY_NAME} if imports_all or any(map(_writes_globals, parts)) else set())
    leaves = any(isinstance(part, ast.Break) for part in parts)
    if isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and not leaves:
        return  # it never ends, or never starts
    if isinstance(node, ast.Delete):
        binds = frozenset()
    # To leave a loop's variable at its last value, there is no need to run the training inside it.
    counters: set[str] = set()
    if isinstance(node, ast.For) and not leaves:
        counters = _stored(node.target) - {name for inner in node.body for name in _stored(inner)}
    yield replace(
        statement,
        binds=binds - counters,
        uses=uses,
        uses_later=uses_later,
        alterations=alterations,
    )
    if isinstance(node, ast.For) and counters:
        text = f"for {ast.unparse(node.target)} in {ast.unparse(node.iter)}: pass"
        yield replace(statement, text=text, binds=frozenset(counters), uses=global_names(text)[1])


def _writes_globals(node: ast.AST) -> bool:
    match node:
        case (
            ast.Call(ast.Name("exec"))
            | ast.Attribute(ast.Call(ast.Name("globals")), "update")
            | ast.Subscript(ast.Call(ast.Name("globals")), ctx=ast.Store())
        ):
            return True
    return False


def _stored(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def global_names(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """Those that the code binds, and those that it reads."""
    binds, uses, uses_later = _names(text)
    return binds, uses | uses_later


def _names(text: str) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    with warnings.catch_warnings(action="ignore"):
        top = symtable.symtable(text, "<cell>", "exec")
    binds = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    uses: dict[bool, set[str]] = {False: set(), True: set()}
    tables = [(top, False)]
    for table, is_later in tables:
        # A class body reads the global of a name that it has yet to assign.
        is_open = table.get_type() != "function"
        is_later |= not is_open and table.get_name() not in _COMPREHENSIONS
        tables.extend((child, is_later) for child in table.get_children())
        symbols = table.get_symbols()
        uses[is_later] |= {s.get_name() for s in symbols if s.is_referenced() and (is_open or s.is_global())}
    return frozenset(binds), frozenset(uses[False]), frozenset(uses[True])
