"""Small expressions over sizes and options, such as `2 * Dq`, `1 / sqrt(A)` or `causal != "none"`."""

import math
from collections.abc import Mapping
from functools import cache
from types import CodeType
from typing import Any

_FUNCTIONS = {"sqrt": math.sqrt, "min": min, "max": max}


@cache
def _compiled(text: str) -> CodeType | None:
    try:
        return compile(text.strip(), "<expression>", "eval")
    except (SyntaxError, ValueError):
        return None


def names_in(text: str) -> set[str] | None:
    """The sizes and options that `text` refers to; None if it is no expression."""
    code = _compiled(text)
    return None if code is None else set(code.co_names) - set(_FUNCTIONS)


def evaluate(value: Any, scope: Mapping[str, Any]) -> Any:
    """A string that is an expression over `scope` gives its result. Anything else stands for itself."""
    if not isinstance(value, str) or (code := _compiled(value)) is None:
        return value
    if not all(name in scope or name in _FUNCTIONS for name in code.co_names):
        return value
    # A binding names code to run, so its expressions are trusted as much as that code.
    return eval(code, {"__builtins__": _FUNCTIONS}, dict(scope))
