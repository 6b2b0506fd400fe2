"""Rewrites a module without changing what it does, so that its text says nothing of whether it is right.

Each function gets branches that never run. They hold the expressions that it has in the other versions
and lacks in this one, so the reference contains every mutant's edit, and each mutant the line that it broke.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import NamedTuple

NEVER = ("if not __name__:", "if __name__ is None:", "while not __name__:", "if __name__ == '':")
MAX_REPEATS = 4
MAX_ADDED = 50  # to a function, or the time to compile would grow as the square of the number of mutants
_CHANGES_ITS_FUNCTION = re.compile(r"\b(yield|await|async)\b|:=")  # even where it never runs
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class FunctionOutline(NamedTuple):
    """What the rewriter needs to know of one function."""

    name: str
    gaps: list[tuple[int, str]]  # each line that a statement may go before, with its indentation
    expressions: list[str]


def expressions_in(sources: Iterable[str]) -> dict[str, list[str]]:
    """All that any of the sources has, by the name of the function."""
    found: dict[str, dict[str, None]] = {}
    for source in sources:
        for function in outline(source):
            found.setdefault(function.name, {}).update(dict.fromkeys(function.expressions))
    return {name: list(expressions) for name, expressions in found.items()}


def rewritten(source: str, expressions: Mapping[str, Sequence[str]], random: Random) -> str:
    lines = _lines(source)
    for name, gaps, own in outline(source):
        added = [each for each in expressions.get(name, ()) if each not in own]
        added = random.sample(added, min(len(added), MAX_ADDED))
        added += random.choices([*added, *own, "None"], k=random.randint(1, MAX_REPEATS))
        random.shuffle(added)
        while added and gaps:
            line, indent = random.choice(gaps)
            size = random.randint(1, len(added))
            body, added = "; ".join(f"({each})" for each in added[:size]), added[size:]
            blank = "\n" * random.randrange(3)
            lines[line] = f"{indent}{random.choice(NEVER)} {body}\n{blank}{lines[line]}"
    return "\n".join(lines)


@lru_cache(maxsize=512)
def outline(source: str) -> list[FunctionOutline]:
    lines = [line.encode() for line in _lines(source)]  # columns count bytes
    scopes: list[ast.AST] = [ast.parse(source)]
    for scope in scopes:
        scopes += [node for node in statements_in(scope) if isinstance(node, _Function | ast.ClassDef)]
    return [_outline(scope, lines) for scope in scopes if isinstance(scope, _Function)]


def _outline(function: _Function, lines: list[bytes]) -> FunctionOutline:
    statements = list(statements_in(function))
    parts = (part for node in statements for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    texts = [text for part in parts if not _CHANGES_ITS_FUNCTION.search(text := _text(part, lines))]
    gaps = []
    # A name may not be used before it is declared global.
    if not any(isinstance(node, ast.Global | ast.Nonlocal) for node in statements):
        for node in function.body[ast.get_docstring(function, clean=False) is not None :]:
            indent = lines[node.lineno - 1][: node.col_offset]
            continues = lines[node.lineno - 2].endswith(b"\\")
            if indent.isspace() and not continues and not getattr(node, "decorator_list", None):
                gaps.append((node.lineno - 1, indent.decode()))
    return FunctionOutline(function.name, gaps, texts)


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Those of one scope."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            if isinstance(child, ast.stmt):
                yield child
            if not isinstance(child, _Function | ast.ClassDef):
                yield from statements_in(child)


def _text(node: ast.expr, lines: list[bytes]) -> str:
    """As `ast.get_source_segment`, which splits the whole source anew for each node."""
    own = lines[node.lineno - 1 : node.end_lineno]
    own[-1] = own[-1][: node.end_col_offset]
    own[0] = own[0][node.col_offset :]
    return b"\n".join(own).decode()


def _lines(source: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", source)
