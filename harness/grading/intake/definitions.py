"""Whether a file has a graded name, and whether that has been filled in."""

import ast
import re
from collections.abc import Iterator

from harness.grading.intake.imports import bare_code, imports_of, parse

_Definition = ast.FunctionDef | ast.ClassDef


def makes(text: str, name: str) -> bool:
    """By `def`, `class` or an assignment at the top level. A method of that name is something else."""
    if name not in text:
        return False
    if (module := parse(text)) is None:
        return bool(re.search(rf"(?m)^(?:(?:class|def)[ \t]+{name}\b|{name} *=)", bare_code(text)))
    return any(_is_named(node, name) for node in _top_level(module))


def takes(text: str, name: str) -> bool:
    """Whether an import gives it the name, or may."""
    return any(found.bound in (name, "*") for found in imports_of(text))


def is_stub(text: str, name: str) -> bool:
    """Whether the function, or each ordinary method of the class, is still as a starter file has it."""
    module = parse(text) if name in text else None
    made = [node for node in _top_level(module) if _is_named(node, name)] if module else []
    if len(made) != 1 or not isinstance(node := made[0], _Definition):
        return False
    if isinstance(node, ast.FunctionDef):
        return _is_unfilled(node)
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
    called = [each for each in methods if each.name in ("forward", "__call__")]
    others = [each for each in methods if each.name != "__init__"]
    if re.search(rf"(?m)^{name}\.\w+ *=", text):  # a method is attached later
        return False
    return any(map(_is_unfilled, called)) or (bool(others) and all(map(_is_unfilled, others)))


def _is_unfilled(function: ast.FunctionDef) -> bool:
    def is_idle(node: ast.stmt) -> bool:
        return isinstance(node, ast.Pass) or (
            isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        )

    last = function.body[-1]
    returns = any(isinstance(node, ast.Return) for node in ast.walk(function))
    gives_up = isinstance(last, ast.Raise) and "NotImplemented" in ast.dump(last) and not returns
    return gives_up or all(map(is_idle, function.body))


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    """Also what lies under `if`, `try` and `with`."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _Definition | ast.AsyncFunctionDef | ast.Lambda):
            yield from _top_level(child)


def _is_named(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return isinstance(node, _Definition) and node.name == name
