"""Which functions of a solution a part may call. It goes by names alone, and so errs towards "may"."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from harness.grading.intake.imports import imports_in, parse
from harness.grading.part import Part
from harness.grading.solution import Solution

_Def = ast.FunctionDef | ast.AsyncFunctionDef
_CALLED_FOR = {"forward": "", "backward": "apply", "setup_context": "apply"}  # by a framework, and when


class SolutionFunction(NamedTuple):
    """A function or a method."""

    file: PurePosixPath
    owner: str  # its class, if it has one
    name: str
    lines: range

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}".removeprefix(".")


def functions_in(solution: Solution) -> list[SolutionFunction]:
    pieces = (piece for file, text in solution.sources.items() for piece in _pieces(file, text))
    return [piece.function for piece in pieces if piece.function]


def reached_by(part: Part, solution: Solution) -> set[SolutionFunction]:
    spec, sources = part.spec, solution.sources
    calls = [*spec.calls, *spec.methods.values(), *([spec.backward.call] if spec.backward else [])]
    by_hand = spec.binding.backward if isinstance(spec.binding.backward, str) else ""
    named = [spec.binding.target, by_hand, str(spec.binding.init), *(call.method for call in calls)]
    used = {"", *re.findall(r"\w+", " ".join(named))}
    pending = [piece for file in solution.run_by(part.file) for piece in _pieces(file, sources[file])]
    reached = set()
    while found := [piece for piece in pending if piece.is_used(used)]:
        pending = [piece for piece in pending if piece not in found]
        used.update(*(piece.uses for piece in found))
        reached |= {piece.function for piece in found if piece.function}
    return reached


class _Piece(NamedTuple):
    owner: str
    binds: frozenset[str]
    uses: frozenset[str]
    function: SolutionFunction | None = None

    def is_used(self, used: set[str]) -> bool:
        implicit = (name.startswith("__") or _CALLED_FOR.get(name) in used for name in self.binds)
        return self.owner in used and bool(self.binds & used or (self.owner and any(implicit)))


def _pieces(file: PurePosixPath, text: str) -> Iterator[_Piece]:
    def within(node: ast.AST, owner: str) -> Iterator[_Piece]:
        if isinstance(node, _Def):
            function = SolutionFunction(
                file, owner, node.name, range(node.lineno, (node.end_lineno or 0) + 1)
            )
            yield _Piece(owner, frozenset([node.name]), _names(node), function)
        elif isinstance(node, ast.ClassDef):
            rest = [*node.bases, *node.decorator_list, *(n for n in node.body if not isinstance(n, _Def))]
            yield _Piece("", frozenset([node.name]), _names(*rest))
            yield from (piece for child in node.body for piece in within(child, node.name))
        elif isinstance(node, ast.ImportFrom):
            yield from (_Piece("", frozenset([i.bound]), frozenset([i.name])) for i in imports_in(node))
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield _Piece(owner, _names(*targets), _names(node))
        elif not isinstance(node, ast.expr):
            yield from (piece for child in ast.iter_child_nodes(node) for piece in within(child, owner))

    return within(parse(text) or ast.Pass(), "")


def _names(*nodes: ast.AST) -> frozenset[str]:
    """Also a string that is a name, as `getattr` takes."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.Constant: "value", ast.alias: "name"}
    inner = (each for node in nodes for each in ast.walk(node) if type(each) in fields)
    values = (getattr(each, fields[type(each)]) for each in inner)
    return frozenset(value for value in values if isinstance(value, str))
