"""Runs a student's file so that a statement which fails costs only what needs its result."""

import ast
import re
import sys
import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

GUARD = "__guard__"
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_CANNOT_IMPORT = re.compile(r"cannot import name '(\w+)'")


class FailedStatement(NamedTuple):
    """One that raised, outside any test."""

    file: str
    error: BaseException
    test: str  # the test or the class of tests that it would have defined, if any


class StatementRunner:
    """Notes each failure, and which names it left undefined."""

    def __init__(self) -> None:
        self.failed: list[FailedStatement] = []
        self._undefined: dict[str, BaseException] = {}
        self._guarded: list[tuple[str, ast.stmt, str]] = []
        self._optional: set[str] = set()  # modules that the student is ready to do without

    def run(self, statements: Sequence[ast.stmt], file: str, namespace: dict[str, Any]) -> None:
        for node in statements:
            if isinstance(node, ast.Try):
                self._optional.update(_imported_modules(node.body))
        namespace[GUARD] = self._guard
        module = ast.Module(self._with_guards(statements, file, ""), [])
        exec(compile(module, file, "exec", dont_inherit=True), namespace)

    def origin(self, error: BaseException) -> BaseException | None:
        """The earlier failure, if this one is for lack of a name that it left undefined."""
        if isinstance(error, NameError):
            return self._undefined.get(error.name or "") or self._undefined.get("*")
        if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
            return self._undefined.get(error.name or "")
        wanted = _CANNOT_IMPORT.match(error.msg or "") if isinstance(error, ImportError) else None
        return self._undefined.get(wanted[1]) if wanted else None

    def load_files_in(self, folder: str, instead: Callable[[str, dict[str, Any]], list[ast.stmt]]) -> None:
        """Takes over their import. `instead` gives a file's statements, and may fill its namespace."""
        runner = self

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                if self.name in runner._optional:
                    super().exec_module(module)
                else:
                    runner.run(instead(self.path, vars(module)), self.path, vars(module))

        def finder(path: str) -> FileFinder:
            absolute = Path(path).absolute()  # a test may add "../lib" to sys.path
            is_ours = (
                absolute.is_relative_to(folder) or absolute == Path(folder).parent
            )  # it may be a package
            if not is_ours or not absolute.is_dir():
                raise ImportError
            return FileFinder(str(absolute), (Loader, SOURCE_SUFFIXES))

        sys.path_hooks.insert(0, finder)

    def _with_guards(self, statements: Sequence[ast.stmt], file: str, owner: str) -> list[ast.stmt]:
        guarded: list[ast.stmt] = []
        for node in single_imports(statements):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if is_text or is_future(node):
                guarded.append(node)
                continue
            if isinstance(node, ast.ClassDef) and any(map(_is_test, node.body)):
                node.body = self._with_guards(node.body, file, f"{owner}{node.name}::")
            call = ast.Call(ast.Name(GUARD, ast.Load()), [ast.Constant(len(self._guarded))], [])
            block = ast.With([ast.withitem(call)], [node])
            for part in (block, call, call.func, *call.args):
                ast.copy_location(part, node)
            self._guarded.append((file, node, owner))
            guarded.append(block)
        return guarded

    @contextmanager
    def _guard(self, index: int) -> Iterator[None]:
        file, node, owner = self._guarded[index]
        try:
            yield
        except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as error:
            is_skip = isinstance(error, pytest.skip.Exception | unittest.SkipTest)
            if isinstance(error, pytest.exit.Exception) or (is_skip and not _skips_for_import(node)):
                raise
            cause = self.origin(error) or error
            self._undefined.update(dict.fromkeys(bound_names(node), cause))
            test = f"{owner}{node.name}" if isinstance(node, Definition) and _is_test(node) else ""
            self.failed.append(FailedStatement(file, cause, test))


def single_imports(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """With one import statement a name."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([name]), node) for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in node.names:
                yield ast.copy_location(ast.ImportFrom(node.module, [name], node.level), node)
        else:
            yield node


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def bound_names(node: ast.AST) -> set[str]:
    """In the scope that the statement stands in. An import of everything binds "*"."""
    if isinstance(node, Definition):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    children = () if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return {name for child in children for name in bound_names(child)}


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(_is_test(part.body[0] if isinstance(part, ast.With) else part) for part in node.body)
    return isinstance(node, Definition) and node.name.startswith("test")


def _skips_for_import(node: ast.stmt) -> bool:
    """The student had the package, so their other tests ran."""
    return "importorskip" in ast.unparse(node)


def _imported_modules(statements: Sequence[ast.stmt]) -> Iterator[str]:
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
