"""Tells an assertion that allows for rounding from one that does not."""

import ast
import re

from harness.grading.intake.imports import parse

FINEST = 1e-15  # a tolerance of less is none
_ALLOWS = re.compile(r"close|approx|almost|gradcheck|assertLess", re.IGNORECASE)
_RELATIVE = ("rtol", "rel", "rel_tol")
_ABSOLUTE = ("atol", "abs", "abs_tol")


def has_tolerance(source: str, line: int) -> bool:
    """Of the innermost statement at that line."""
    statements = [node for node in ast.walk(parse(source) or ast.Pass()) if isinstance(node, ast.stmt)]
    around = [node for node in statements if getattr(node, "lineno", 0) <= line <= (node.end_lineno or 0)]
    return bool(source and around) and any(map(_allows_rounding, ast.walk(around[-1])))


def _allows_rounding(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return isinstance(node.ops[0], ast.Lt | ast.LtE) and not _is_nothing(node.comparators[0])
    if not (isinstance(node, ast.Call) and _ALLOWS.search(ast.unparse(node.func).rpartition(".")[2])):
        return False
    given = {each.arg: each.value for each in node.keywords if each.arg in (*_RELATIVE, *_ABSOLUTE)}
    return given.keys().isdisjoint(_RELATIVE) or not all(map(_is_nothing, given.values()))


def _is_nothing(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float) and node.value < FINEST
