"""Picks the statements of a notebook that some names need, so that scratch work never runs."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from harness.grading.intake.cells import Cell
from harness.grading.intake.imports import bare_code, imports_in, parse

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement of a notebook, with the names that it touches."""

    cell: int
    line: int
    text: str
    node: ast.stmt | None  # None for a whole cell that does not parse
    binds: frozenset[str]
    uses: frozenset[str] = frozenset()
    changes: frozenset[str] = frozenset()  # names whose objects it alters

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _Definition)

    @property
    def is_import(self) -> bool:
        return self.node is not None and not self.is_definition and any(imports_in(self.node))


def statements_of(cells: Iterable[Cell]) -> list[Statement]:
    found: list[Statement] = []
    for cell in cells:
        try:
            found.extend(list(_split(cell)))
        except (SyntaxError, RecursionError):
            names = re.findall(r"^(?:class|def)[ \t]+(\w+)", bare_code(cell.text), re.MULTILINE)
            found.append(Statement(cell.number, 1, cell.text, None, frozenset(names)))
    return found


def needed(statements: list[Statement], names: Iterable[str], given: Collection[str] = ()) -> list[Statement]:
    """In notebook order, what defines `names` and all that they use, apart from the `given` names."""
    pending = list(names)
    last_cell = max((s.cell for s in statements if s.binds.intersection(pending)), default=0)
    seen = {*pending, *given}
    kept: set[Statement] = set()
    for name in pending:
        makers = _makers(statements, name, last_cell)
        if not makers and not hasattr(builtins, name):
            makers = [statement for statement in statements if "*" in statement.binds]
        for statement in (*makers, *_changers(statements, name, makers, last_cell)):
            kept.add(statement)
            pending.extend(sorted(statement.uses - seen))
            seen |= statement.uses
    futures = [s for s in statements if isinstance(s.node, ast.ImportFrom) and s.node.module == "__future__"]
    return futures + [statement for statement in statements if statement in kept and statement not in futures]


def _makers(statements: list[Statement], name: str, last_cell: int) -> list[Statement]:
    binders = [statement for statement in statements if name in statement.binds]
    sound = [statement for statement in binders if statement.node]
    if definitions := [statement for statement in sound if statement.is_definition]:
        # The last definition wins, as when the notebook runs from the top. It may extend an earlier one.
        fresh = [index for index, statement in enumerate(definitions) if not _extends(statement, name)]
        definitions = definitions[max(fresh, default=0) :]
        wrappers = [s for s in sound if _rewraps(s, name) and s.cell >= definitions[0].cell]
        return definitions + wrappers
    if not sound:
        return binders[-1:]  # kept as it is, so that the student is shown the syntax error
    # Scratch cells further down, and their loops, reuse names freely.
    early = [statement for statement in sound if statement.cell <= last_cell] or sound[:1]
    imports = [statement for statement in early if statement.is_import]
    return imports or [s for s in early if not isinstance(s.node, ast.For | ast.While)] or early


def _extends(statement: Statement, name: str) -> bool:
    bases = getattr(statement.node, "bases", [])
    return any(isinstance(base, ast.Name) and base.id == name for base in bases)


def _rewraps(statement: Statement, name: str) -> bool:
    """Whether it reads `name = decorator(name)`."""
    call = statement.node.value if isinstance(statement.node, ast.Assign) else None
    return isinstance(call, ast.Call) and any(isinstance(a, ast.Name) and a.id == name for a in call.args)


def _changers(
    statements: list[Statement], name: str, makers: list[Statement], last_cell: int
) -> list[Statement]:
    """Methods attached to a class in later cells, and entries added to a table."""
    if not makers or makers[0].is_import:
        return []
    changers = [s for s in statements[statements.index(makers[0]) :] if name in s.changes]
    if makers[0].is_definition:
        return [s for s in changers if not isinstance(s.node, ast.Expr) or s.text.startswith("setattr")]
    return [statement for statement in changers if statement.cell <= last_cell]


def _split(cell: Cell) -> Iterator[Statement]:
    module = parse(cell.text)
    if module is None:
        raise SyntaxError
    lines = cell.text.encode().split(b"\n")
    for node in module.body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        own = lines[first - 1 : node.end_lineno]
        own[-1] = own[-1][: node.end_col_offset]
        own[0] = own[0][node.col_offset :]
        statement = Statement(cell.number, first, b"\n".join(own).decode(), node, frozenset())
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from _single_imports(statement, node)
        else:
            binds, uses = global_names(statement.text)
            yield replace(statement, binds=binds, uses=uses, changes=_changed(node))


def _single_imports(statement: Statement, node: ast.Import | ast.ImportFrom) -> Iterator[Statement]:
    """One statement a name, so that a plotting library on the same line is not needed."""
    start = f"from {'.' * node.level}{node.module or ''} " if isinstance(node, ast.ImportFrom) else ""
    for alias, imported in zip(node.names, imports_in(node), strict=True):
        text = f"{start}import {ast.unparse(alias)}"
        yield replace(statement, text=text, binds=frozenset([imported.bound]))


def global_names(text: str) -> tuple[frozenset[str], frozenset[str]]:
    with warnings.catch_warnings(action="ignore"):
        tables = [symtable.symtable(text, "<cell>", "exec")]
    binds = {s.get_name() for s in tables[0].get_symbols() if s.is_assigned() or s.is_imported()}
    uses = set()
    for table in tables:
        tables.extend(table.get_children())
        # A class body reads the global of a name that it has yet to assign.
        is_open = table.get_type() != "function"
        symbols = table.get_symbols()
        uses |= {s.get_name() for s in symbols if s.is_referenced() and (is_open or s.is_global())}
    return frozenset(binds), frozenset(uses)


def _changed(node: ast.stmt) -> frozenset[str]:
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = [target for target in node.targets if not isinstance(target, ast.Name)]
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        is_setattr = isinstance(call.func, ast.Name) and call.func.id == "setattr"
        targets = call.args[:1] if is_setattr else [call.func] if isinstance(call.func, ast.Attribute) else []
    elif isinstance(node, _Definition) and not node.name.lower().startswith("test"):
        targets = [arg for mark in node.decorator_list if isinstance(mark, ast.Call) for arg in mark.args[:1]]
    names = set()
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return frozenset(names)
