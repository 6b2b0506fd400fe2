"""Parses other people's Python, which may nest deeper than anything recursive can read."""

import ast
import warnings

_MAX_DEPTH = 120  # `ast.unparse` takes several frames a level


class TooDeep(SyntaxError):
    """The code may be valid, but only a machine would write it."""


def parse_or_raise(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except ValueError as error:
        raise SyntaxError(str(error)) from error
    except (RecursionError, MemoryError):
        raise TooDeep("it nests too deeply") from None
    level: list[ast.AST] = [module]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise TooDeep("it nests too deeply")
    return module


def is_too_deep(text: str) -> bool:
    try:
        parse_or_raise(text)
    except SyntaxError as error:
        return isinstance(error, TooDeep) or "too many nested" in error.msg
    return False
