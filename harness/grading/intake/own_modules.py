"""Finds the files of a submission through which tests reach the graded names."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from harness.grading.intake.imports import Import, defines, files_run, imports_of, parse
from harness.grading.intake.tree import FileTree

_FIXTURES_BY_NAME = ("pytestmark", "setup_module", "teardown_module", "setup_function", "teardown_function")
_UNITTEST_FIXTURES = ("setUpModule", "tearDownModule")


@dataclass(frozen=True)
class OwnModule:
    """A file that tests get with our graded names in place of its own. Its other names stay the student's."""

    source: PurePosixPath
    names: dict[str, str]  # the graded name that each of these stands for


def trace_names(
    tree: FileTree, start: PurePosixPath, graded: Sequence[str], roots: Sequence[PurePosixPath]
) -> dict[PurePosixPath, OwnModule]:
    """`start`, and each file that it takes a graded name from, under whatever name that has there."""
    found: dict[PurePosixPath, OwnModule] = {}
    pending = [(start, name, name) for name in graded]
    for path, name, stands_for in pending:
        names = found.setdefault(path, OwnModule(path, {})).names
        if name not in names:
            names[name] = stands_for
            pending.extend((*origin, stands_for) for origin in _origins(tree, path, name, roots))
    return found


def names_for_pytest(text: str) -> list[str]:
    """The tests in a module, and their fixtures. Empty if it has no tests."""
    tests, fixtures = [], []
    for node in getattr(parse(text), "body", ()) if "test" in text else ():
        if isinstance(node, ast.FunctionDef):
            if any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list):
                fixtures.append(node.name)
            elif node.name.startswith("test"):
                tests.append(node.name)
        elif isinstance(node, ast.ClassDef):
            methods = (each.name for each in node.body if isinstance(each, ast.FunctionDef))
            if any(name.startswith("test") for name in methods) and (node.bases or node.name[:4] == "Test"):
                tests.append(node.name)
    fixtures += [name for name in (*_FIXTURES_BY_NAME, *_UNITTEST_FIXTURES) if name in text]
    return list(dict.fromkeys([*tests, *fixtures])) if tests else []


def _origins(
    tree: FileTree, path: PurePosixPath, name: str, roots: Sequence[PurePosixPath]
) -> Iterator[tuple[PurePosixPath, str]]:
    """Where the file gets `name` from, one step back."""
    text = tree.files[path].text
    if defines(text, name):
        return
    imports = imports_of(text)
    for found in imports:
        if found.name and found.bound in (name, "*") and (file := _file_of(tree, path, found, roots)):
            if found.name != "*":
                yield file, found.name
            elif name in tree.files[file].text:
                yield file, name
    for node in getattr(parse(text), "body", ()):
        if isinstance(node, ast.Assign) and name in map(ast.unparse, node.targets):
            owner, _, member = ast.unparse(node.value).rpartition(".")
            if not owner and member.isidentifier():
                yield path, member
            for found in imports if member.isidentifier() else ():
                whole = Import(".".join(found.parts), found.level, "", "", False)
                if owner in (found.bound, found.module) and (file := _file_of(tree, path, whole, roots)):
                    yield file, member


def _file_of(
    tree: FileTree, importer: PurePosixPath, found: Import, roots: Sequence[PurePosixPath]
) -> PurePosixPath | None:
    """Of the module that an import names."""
    module = Import(found.module, found.level, "", "", False)
    above = importer.parents[found.level - 1 : found.level] if found.level else (importer.parent, *roots)
    candidates = (file for base in above for file in list(files_run(base, module))[-2:])
    return next((file for file in candidates if file in tree.files), None)
