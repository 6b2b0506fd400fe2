"""Runs the text of a reference. A diagnosis loads a hundred that differ in one function each."""

import re
from functools import lru_cache
from types import CodeType
from typing import Any

# A function or a method, with its decorators.
_FUNCTION = re.compile(r"^( {4}|)(?:@.*\n\1)*def .*\n(?:(?:\1[ )].*)?\n)*", re.MULTILINE)
_DEPENDS_ON_ITS_PLACE = re.compile(r"super\(|async |__future__|__class__|\.__[a-z_]*[a-z]\b")


@lru_cache(2048)
def _compiled(text: str) -> CodeType:
    return compile(text, "reference.py", "exec")


def run_source(source: str, namespace: dict[str, Any]) -> None:
    """Each function is compiled by itself, and only once. Line numbers then count from its start."""
    functions: list[CodeType] = []

    def set_aside(function: re.Match[str]) -> str:
        indent = function[1]
        functions.append(_compiled("if True:\n" * bool(indent) + function[0]))
        return f"{indent}exec(_functions[{len(functions) - 1}], globals(), locals())\n"

    try:
        rest = _compiled(source if _DEPENDS_ON_ITS_PLACE.search(source) else _FUNCTION.sub(set_aside, source))
    except SyntaxError:  # the text's own, or a line that continues further to the left
        rest = _compiled(source)
    namespace["_functions"] = functions
    exec(rest, namespace)
