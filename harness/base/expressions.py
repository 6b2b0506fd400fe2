"""Small expressions over sizes and options, such as `2 * Dq`, `1 / sqrt(A)` or `causal != "none"`."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from threading import get_ident
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes, InvalidExpression

from harness.base.errors import UsageError
from harness.base.syntax import is_too_deep


def _one_of(size: int, *values: int) -> int:
    return size if size in values else values[size % len(values)]


_FUNCTIONS = {"sqrt": math.sqrt, "min": min, "max": max, "one_of": _one_of}


def one_of(name: str, values: Sequence[int]) -> str:
    """An expression that takes any value of `name` to one of these."""
    return f"one_of({name}, {', '.join(map(str, values))})"


def listed_in(text: str) -> tuple[int, ...]:
    """The values, if `one_of` wrote the expression."""
    found = re.fullmatch(r"one_of\(\w+((?:, \d+)+)\)", text)
    return tuple(map(int, found[1].split(",")[1:])) if found else ()


@cache
def _parsed(text: str) -> tuple[ast.expr | None, frozenset[str]]:
    """The tree and its variables. A function's name is no variable where it is called."""
    if is_too_deep(text.strip()):
        raise UsageError(f"the expression {text[:40]!r}... nests too deeply. Write it more simply.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None, frozenset()
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [n for n in nodes if isinstance(n, ast.Name) and not (n in called and n.id in _FUNCTIONS)]
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return tree, frozenset({name.id for name in names} - local | attributes)


@cache
def _evaluator(_thread: int) -> EvalWithCompoundTypes:
    return EvalWithCompoundTypes(DEFAULT_OPERATORS | {ast.Pow: _power}, dict(_FUNCTIONS))


def _power(base: Any, exponent: Any) -> Any:
    math.pow(abs(base), exponent)  # overflows at once, where integers would take minutes
    return base**exponent


def names_in(text: str) -> frozenset[str] | None:
    """The sizes and options that `text` refers to; None if it is no expression."""
    tree, names = _parsed(text)
    return names if tree else None


def evaluate(value: Any, scope: Mapping[str, Any]) -> Any:
    """A string that is an expression over `scope` gives its result. Anything else stands for itself."""
    if not isinstance(value, str) or value in scope:
        return scope[value] if isinstance(value, str) else value
    tree, names = _parsed(value)
    if not tree or not names <= scope.keys():
        return value
    evaluator = _evaluator(get_ident())
    evaluator.names = scope
    try:
        result = evaluator.eval(value, tree)
        if isinstance(result, int):
            float(result)  # which overflows for a number that nothing further on could use
        return result
    except (InvalidExpression, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{value!r} cannot be worked out: {error}.") from None
