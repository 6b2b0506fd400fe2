"""Keeps a broken file from costing the parts that import it without using it, as through an __init__.py."""

import ast
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import PurePosixPath

from harness.grading.intake.definitions import makes
from harness.grading.intake.entry import GradedModule
from harness.grading.intake.imports import Import, imported_files, imports_in, parse
from harness.grading.intake.part_layout import PartLayout
from harness.grading.intake.reach import bound_by, reach_of
from harness.grading.intake.tree import FileTree

# On the statement's own line, so that no line changes its number.
_GUARD = 'with __import__("contextlib").suppress(Exception, SystemExit): '


def guard_unused_imports(tree: FileTree, module: GradedModule, layout: PartLayout) -> None:
    """Lets an import of the student's code, or a trial of another part, fail if this part can do without."""
    packages = [path for above in module.path.parents if (path := above / "__init__.py") in tree.files]
    files = imported_files([module.path, *packages], module.import_roots, tree.source).files
    sources = {path: tree.files[path].text for path in files}
    bodies = {path: getattr(parse(text), "body", []) for path, text in sources.items()}
    own = {*layout.modules, *(name.removesuffix(".py") for path in tree.sources() for name in path.parts)}
    built = [name for name in layout.wanted_names if name not in layout.targets]
    needed = reach_of(sources, [layout.class_name, *built]).names
    at_import = (name for body in bodies.values() for node in body for name in _read_at_once(node))
    used = reach_of(sources, [layout.class_name, *built, *at_import]).names - {"*"}

    def is_unused(path: PurePosixPath, found: Import) -> bool:
        if not found.level and found.top not in own:
            return False
        if found.name != "*":
            return found.bound not in used
        reached = imported_files([path], module.import_roots, tree.source, found.__eq__).files
        gives = (sources[file] for file in reached[1:] if file in sources and file.stem == found.parts[-1])
        text = next(gives, None) if found.parts else None
        # Any other file may count on the names that its source merely imports, such as `np`.
        return path.name == "__init__.py" and not any(makes(text or "", name) for name in used)

    for path, body in bodies.items():
        lines = sources[path].split("\n")
        imports = (node for node in body if isinstance(node, ast.Import | ast.ImportFrom))
        unused = [node for node in imports if all(is_unused(path, found) for found in imports_in(node))]
        for node in (*unused, *_trials(body, set(layout.targets) - {layout.class_name}, needed)):
            if not node.col_offset and ";" not in lines[(node.end_lineno or 1) - 1]:
                lines[node.lineno - 1] = _GUARD + lines[node.lineno - 1]
        tree.files[path] = replace(tree.files[path], data="\n".join(lines).encode())


def without_guards(text: str) -> str:
    return text.replace(_GUARD, "")


def _trials(body: Sequence[ast.stmt], others: Set[str], needed: Set[str]) -> Iterator[ast.stmt]:
    """Top-level statements that try out the other parts, or use what came of that."""
    tried = set(others)
    for node in (node for node in body if isinstance(node, ast.Expr | ast.Assert | ast.Assign)):
        if not tried.isdisjoint(_read_at_once(node)) and needed.isdisjoint(bound := set(bound_by(node))):
            tried.update(bound)
            yield node


def _read_at_once(node: ast.stmt) -> Iterator[str]:
    """As the file is imported. To let their import fail would only hide why these do."""
    if isinstance(node, ast.If) and "__main__" in ast.dump(node.test):
        return
    pending: list[ast.AST] = [node]
    for each in pending:
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
            yield each.id
        body = each.body if isinstance(each, ast.FunctionDef) else []
        pending.extend(child for child in ast.iter_child_nodes(each) if child not in body)
