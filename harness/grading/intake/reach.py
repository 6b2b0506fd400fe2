"""Finds the top-level statements that a class or function needs, over several files. Nothing is run."""

import ast
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from harness.grading.intake.imports import parse

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Reached(NamedTuple):
    """It goes by names alone, and so may hold more than is needed."""

    names: set[str]
    statements: dict[PurePosixPath, list[ast.stmt]]


def reach_of(
    sources: Mapping[PurePosixPath, str], names: Collection[str], never: Collection[str] = ()
) -> Reached:
    """A file that does not parse has no statements. No statement that binds a name in `never` is taken."""
    bodies: dict[PurePosixPath, list[ast.stmt]] = {
        path: [each for node in getattr(parse(text), "body", []) for each in _one_name_each(node)]
        for path, text in sources.items()
    }
    waiting = {node: bound for body in bodies.values() for node in body if (bound := set(bound_by(node)))}
    waiting = {node: bound for node, bound in waiting.items() if bound.isdisjoint(never)}
    reached, kept = {"*", *names}, set()
    while taken := [node for node, bound in waiting.items() if bound & reached]:
        for node in taken:
            del waiting[node]
            kept.add(node)
            reached.update(_used_by(node))
    return Reached(reached, {path: [node for node in body if node in kept] for path, body in bodies.items()})


def bound_by(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement sets, or whose values it changes. `*` for any."""
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.ImportFrom) and node.module == "__future__":
        yield "*"
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(getattr(node, "ctx", None), ast.Store):
        yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    elif not (isinstance(node, ast.If) and "__main__" in ast.dump(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from bound_by(child)


def _used_by(node: ast.AST) -> Iterator[str]:
    for each in ast.walk(node):
        if isinstance(each, ast.Name):
            yield each.id
        elif isinstance(each, ast.Attribute):
            yield each.attr
        elif isinstance(each, ast.alias):
            yield each.name


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.ImportFrom):
        return [ast.ImportFrom(node.module, [alias], node.level) for alias in node.names]
    return [node]
