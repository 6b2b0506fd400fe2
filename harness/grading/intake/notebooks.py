"""Replaces each notebook in a tree, or export of one, with the module, tests and files that it holds."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from harness.grading.intake import limits
from harness.grading.intake.assembling import Piece, cell_piece, file_of, pieces_of, syntax_trees
from harness.grading.intake.cells import Cell, code_cells
from harness.grading.intake.imports import defines, imports_of, names_taken, parse
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, importable_stem, is_test_name, original_stem, printable
from harness.grading.intake.part_layout import PartLayout, module_name
from harness.grading.intake.scripts import script_cells
from harness.grading.intake.slicing import defined_names, needed
from harness.grading.intake.statements import ANY_NAME, Statement, statements_of
from harness.grading.intake.tree import FileTree, SubmittedFile

_PYTEST_NAMES = ("pytestmark", "setup_module", "setup_function", "teardown_module", "teardown_function")


@dataclass
class _Notebook:
    path: PurePosixPath
    file: SubmittedFile
    cells: list[Cell]

    def __post_init__(self) -> None:
        self.is_script = code_suffix(self.path.name) == ".py"
        self.run = [cell for cell in self.cells if cell.writes is None]
        self.statements = statements_of(self.run)
        self.code = "\n".join(cell.text for cell in self.run)


def expand_notebooks(tree: FileTree, layout: SubmissionLayout) -> None:
    # An export goes first, and so keeps its name where its notebook is there too.
    notebooks = sorted(_read(tree), key=lambda notebook: not notebook.is_script)
    texts = {path: tree.files[path].whole or tree.files[path].text for path in tree.sources()}
    texts |= {notebook.path: notebook.code for notebook in notebooks}
    for notebook in notebooks:
        others = [
            text for path, text in texts.items() if path.with_suffix("") != notebook.path.with_suffix("")
        ]
        _expand(notebook, tree, layout, others)


def _read(tree: FileTree) -> Iterator[_Notebook]:
    """Takes the notebooks out of the tree."""
    for path, file in sorted(tree.files.items()):
        if code_suffix(path.name) == ".py" and not file.cell_lines and (cells := script_cells(file.text)):
            notebook = _Notebook(path, file, cells)
            if len(notebook.statements) <= limits.NOTEBOOK_STATEMENTS:
                del tree.files[path]
                yield notebook
        elif code_suffix(path.name) == ".ipynb":
            del tree.files[path]
            try:
                cells = code_cells(file.text)
            except ValueError as error:
                tree.left_out.append(f"{file.shown} is not a readable notebook ({printable(error)})")
                continue
            if sum(len(cell.text) for cell in cells) > limits.SOURCE_BYTES:
                most = f"{limits.SOURCE_BYTES // limits.MB} MB of code"
            elif len((notebook := _Notebook(path, file, cells)).statements) > limits.NOTEBOOK_STATEMENTS:
                most = f"{limits.NOTEBOOK_STATEMENTS:,} statements"
            else:
                yield notebook
                continue
            tree.left_out.append(f"{file.shown} holds more than {most}")


def _expand(notebook: _Notebook, tree: FileTree, layout: SubmissionLayout, others: list[str]) -> None:
    path, shown, statements = notebook.path, notebook.file.shown, notebook.statements
    stem = original_stem(path.name)
    wrote_module = _write_files(notebook, tree, layout)
    is_module = not wrote_module and _is_module(statements, layout)
    wanted = _imported_by(others, importable_stem(path.name))
    tests = list(_tests(notebook, layout))
    target = path if notebook.is_script else path.with_name(f"{stem}.py")
    is_suite = is_test_name(path.name) or stem == "conftest"
    if is_module:
        graded = needed(statements, layout.required_names)
        extra = {*(wanted or ()), *layout.wanted_names}.difference(layout.required_names)
        kept = needed(statements, layout.required_names, extra=extra) if extra else graded
        tree.add(target, file_of(shown, pieces_of(kept), notebook.code, syntax_trees(graded)))
        tree.notes.extend(
            f"left out {_where(s)} of {shown}, which has a syntax error"
            for s in statements
            if s.node is None and not s.is_newer and all(each.cell is not s.cell for each in kept)
        )
    elif notebook.is_script and is_suite and _is_plain(notebook.file.text):
        tree.add(path, notebook.file)
        return
    elif notebook.is_script and is_suite and not tests:
        tree.add(path, file_of(shown, map(cell_piece, notebook.run), notebook.code))
    elif not (is_suite and tests) and (notebook.is_script or wanted is not None) and target not in tree.files:
        kept = needed(statements, (), extra={*defined_names(statements), *(wanted or ())})
        helper = target if notebook.is_script else target.with_stem(importable_stem(path.name))
        tree.add(helper, file_of(shown, pieces_of(kept), notebook.code))
    if tests:
        name = path.name if notebook.is_script and is_suite else f"test_{stem.removeprefix('test_')}.py"
        tree.add(path.with_name(name), file_of(shown, tests, notebook.code))


def _is_module(statements: list[Statement], layout: SubmissionLayout) -> bool:
    """Whether it has the class, and itself makes one of the graded names or a part of one."""
    own = [s for s in statements if not s.is_import or _defines_target(s.text, layout)]
    has_class = any(statement.binds.intersection(layout.targets) for statement in statements)
    names = {*layout.graded_names, *layout.targets}
    return has_class and any((s.binds | s.alters) & names for s in own)


def _defines_target(text: str, layout: SubmissionLayout) -> bool:
    return any(defines(text, name) for name in layout.targets)


def _is_plain(script: str) -> bool:
    """Whether it is only divided by `# %%`, for an editor, and pytest can run it as it stands."""
    return bool(parse(script)) and not re.search(r"(?m)^# In ?\[|by Colab|get_ipython|ipytest", script)


def _where(statement: Statement) -> str:
    cell, line = statement.places[0]
    return f"cell {cell}" if cell else f"the cell at line {line}"


def _imported_by(texts: list[str], module: str) -> set[str] | None:
    """The names that these sources may take from a module. None if none of them imports it."""
    names: set[str] | None = None
    for text in (text for text in texts if module in text):
        for found in (found for found in imports_of(text) if module in found.parts):
            names = (names or set()) | {found.name} | names_taken(text, found)
            if found.name == ANY_NAME:
                own = statements_of([Cell(0, text)])
                used = {name for s in own for name in s.uses | s.uses_later}
                used -= {name for s in own if not s.is_definition for name in s.binds}
                names |= used if own and own[0].node else set(re.findall(r"\w+", text))
    return names and names - {ANY_NAME}


def _write_files(notebook: _Notebook, tree: FileTree, layout: SubmissionLayout) -> bool:
    """Does what the `%%writefile` cells do. Returns whether they write the class."""
    written: dict[PurePosixPath, list[Piece]] = {}
    for cell in notebook.cells:
        target = PurePosixPath(printable(cell.writes or "").replace("\\", "/"))
        if target.is_absolute() or ".." in target.parts:
            target = PurePosixPath(target.name)
        if target.name not in ("", ".."):
            written[target] = [*(written.get(target, []) if cell.appends else []), cell_piece(cell)]
    files = {
        notebook.path.parent / target: file_of(notebook.file.shown, written[target]) for target in written
    }
    holders = [path for path, file in files.items() if _defines_target(file.text, layout)]
    is_the_work = not any(_defines_target(tree.files[path].text, layout) for path in tree.sources())
    for path, file in files.items():
        # Run All replaces a helper. But between two versions of the work itself, we do not guess.
        if is_the_work and path not in holders and not is_test_name(path.name):
            tree.files.pop(path, None)
        tree.add(path, replace(file, whole=f"{notebook.code}\n{file.text}"))
    return bool(holders)


def _tests(notebook: _Notebook, layout: SubmissionLayout) -> Iterator[Piece]:
    """The notebook's tests, importing the graded names so that they can be run on other code."""
    statements = notebook.statements
    if not (tests := [statement for statement in statements if _is_test(statement)]):
        return
    # Tests in a cell run with that cell, so they do not see what further cells assign.
    stop = statements.index(tests[-1]) + 1
    stop += sum(s.cell is tests[-1].cell for s in statements[stop:]) * (not notebook.is_script)
    bound = {name for statement in statements[:stop] for name in statement.binds}
    later = [s for s in statements[stop:] if s.is_definition or (s.binds and not s.binds & bound)]
    fixtures = [statement for statement in statements if "fixture" in _decorators(statement)]
    names = [*(name for statement in (*tests, *fixtures) for name in statement.binds), *_PYTEST_NAMES]
    kept = needed([*statements[:stop], *later], names, given=(*layout.graded_names, *layout.targets))
    if isinstance(layout, PartLayout):
        yield from pieces_of(kept, [f"from {module_name(file)} import {name}" for file, name in layout.parts])
        return
    tops = {found.top for cell in notebook.cells for found in imports_of(cell.text)}
    on_engine = layout.engine in tops
    module = layout.course_module if on_engine else layout.module
    yield from pieces_of(kept, [f"from {module} import {', '.join(layout.graded_names)}"])


def _is_test(statement: Statement) -> bool:
    node = statement.node
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _decorators(statement: Statement) -> str:
    return " ".join(map(ast.unparse, getattr(statement.node, "decorator_list", ())))
