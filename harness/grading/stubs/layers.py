"""The statements of a constructor that make the layers which a binding names, and what those need."""

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.grading.intake.statements import global_names

LayerPath = tuple[str, ...]
_ADDING = ("append", "extend", "insert", "update")
_REGISTERING = ("add_module", "register_module", "register_parameter", "register_buffer", "__setattr__")
_ANY = "*"  # an attribute whose name is computed


class ConstructorSlice(NamedTuple):
    """What is kept of a constructor."""

    body: list[ast.stmt]
    layers: set[str]  # those that it makes


def layer_paths(spec: CallSpec) -> set[LayerPath]:
    """Not a result or a gradient that is left on the module, since making those is the task."""
    backward = [spec.backward] if spec.backward else []
    whole = [*spec.parameters.values(), *(path for path, _ in spec.inputs_of)]
    left = [*(path for path, _ in spec.attributes), *(p for b in backward for p in b.attributes.values())]
    calls = [*spec.calls, *spec.methods.values(), *(each.call for each in backward)]
    owners = (name.rpartition(".")[0] for name in (*(p.name for p in left), *(c.method for c in calls)))
    return {tuple(name.split(".")) for name in (*(path.name for path in whole), *owners) if name}


def attribute_notes(spec: CallSpec) -> Iterator[str]:
    """Where the binding looks for results and gradients. No signature shows that."""
    for path, entry in spec.attributes:
        result = entry.name if isinstance(entry, ArrayEntry) else "result"
        yield f"# Each call leaves its {result} in self.{path.name}."
    if spec.backward:
        for name, path in spec.backward.attributes.items():
            yield f"# The backward pass leaves the gradient of {name} in self.{path.name}."


def slice_of(constructor: ast.FunctionDef, paths: Iterable[LayerPath]) -> ConstructorSlice:
    """A layer that takes a lambda or a local function is left out, since that is a body."""
    arguments = [*constructor.args.posonlyargs, *constructor.args.args]
    me = arguments[0].arg if arguments else "self"
    made = {name for node in ast.walk(constructor) for name in _binds(node, me)}
    kept: dict[str, set[str]] = {}
    for path in paths:
        names = {".".join((me, *path[:end])) for end in range(1, len(path) + 1)} & made
        names = names or {f"{me}.{_ANY}"} & made
        if names and not any(map(_has_body, _Slicer(me, names).of(constructor.body, set()))):
            kept.setdefault(path[0], set()).update(names)
    body = _Slicer(me, set().union(*kept.values())).of(constructor.body, set())
    return ConstructorSlice([node for node in body if not _has_body(node)], set(kept))


def stored_arguments(constructor: ast.FunctionDef) -> list[ast.stmt]:
    """Of a config class: each `self.x = x`."""
    given = {node.arg for node in ast.walk(constructor.args) if isinstance(node, ast.arg)}
    pieces = (piece for node in constructor.body for piece in split(node))
    return [
        piece
        for piece in pieces
        if (isinstance(piece, ast.Assign | ast.AnnAssign) and getattr(piece.value, "id", None) in given)
        or (_is_super_call(piece) and reads(piece) <= {*given, "super"} and not _has_body(piece))
    ]


def split(node: ast.stmt) -> list[ast.stmt]:
    """`a, b = x, y` as two statements, so that one can be kept without the other."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            if not any(isinstance(each, ast.Starred) for each in (*targets, *values)):
                return [ast.Assign([to], value, lineno=0) for to, value in zip(targets, values, strict=True)]
    return [node]


def reads(node: ast.AST) -> set[str]:
    """The variables, and their attributes such as `self.width`."""
    dotted = (each for each in ast.walk(node) if isinstance(each, ast.Attribute))
    attributes = (
        each for each in dotted if isinstance(each.value, ast.Name) and isinstance(each.ctx, ast.Load)
    )
    return {*global_names(ast.unparse(node))[1], *map(ast.unparse, attributes)}


class _Slicer:
    def __init__(self, me: str, layers: set[str]) -> None:
        self._me, self._layers = me, layers

    def of(self, body: Sequence[ast.stmt], needs: set[str]) -> list[ast.stmt]:
        """Goes backwards. `needs` becomes what must be set before the block."""
        kept: list[ast.stmt] = []
        for node in reversed([piece for each in body for piece in split(each)]):
            if isinstance(node, ast.If | ast.For | ast.With):
                kept += self._block(node, needs)
                continue
            if isinstance(node, ast.Try):
                kept += reversed(self.of(node.body, needs))
                continue
            binds = set(_binds(node, self._me))
            makes_layer = binds & self._layers and not _changes(node, binds)
            if makes_layer or binds & needs or _is_super_call(node):
                kept.append(node)
                needs -= binds
                needs |= reads(node) | (binds if isinstance(node, ast.AugAssign) else set())
        return kept[::-1]

    def _block(self, node: ast.If | ast.For | ast.With, needs: set[str]) -> list[ast.stmt]:
        block, inside, otherwise = copy.copy(node), set(needs), set(needs)
        if isinstance(node, ast.For):
            self.of(node.body, inside)  # a pass may need what the one before it set
            inside |= needs
        block.body = self.of(node.body, inside)
        orelse = self.of(getattr(node, "orelse", ()), otherwise)
        if not block.body and not orelse:
            return []
        block.body = block.body or [ast.Pass()]
        if not isinstance(block, ast.With):
            block.orelse = orelse
        inside -= set(_targets(node.target)) if isinstance(node, ast.For) else set()
        needs.clear()
        needs.update(inside, otherwise, *map(reads, _heading(node)))
        return [block]


def _changes(node: ast.stmt, binds: set[str]) -> bool:
    """Whether it computes with a layer that is made already, as `self.W = self.W * scale` does."""
    value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
    return isinstance(node, ast.AugAssign) or bool(value and binds & reads(value))


def _heading(node: ast.If | ast.For | ast.With) -> list[ast.expr]:
    if isinstance(node, ast.With):
        return [item.context_expr for item in node.items]
    return [node.test if isinstance(node, ast.If) else node.iter]


def _binds(node: ast.AST, me: str) -> Iterator[str]:
    match node:
        case ast.Assign([ast.Subscript(holder, ast.Constant(str()) | ast.Name())], ast.Call()):
            yield ast.unparse(holder)  # a layer goes into a dict
        case ast.Assign(targets):
            yield from (name for target in targets for name in _targets(target))
        case ast.AnnAssign(target, _, ast.expr()) | ast.AugAssign(target):
            yield from _targets(target)
        case ast.FunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.Import(names) | ast.ImportFrom(_, names):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in names)
        case ast.Expr(ast.Call(ast.Name("setattr"), [ast.Name(owner), key, _])) if owner == me:
            yield _attribute(me, key)
        case ast.Expr(ast.Call(ast.Attribute(holder, method), arguments)):
            if ast.unparse(holder) == me and method in _REGISTERING and arguments:
                yield _attribute(me, arguments[0])
            elif method in (*_ADDING, *_REGISTERING):
                yield ast.unparse(holder)


def _attribute(me: str, name: ast.expr) -> str:
    return f"{me}.{name.value!s}" if isinstance(name, ast.Constant) else f"{me}.{_ANY}"


def _targets(target: ast.expr) -> Iterator[str]:
    match target:
        case ast.Tuple(items) | ast.List(items):
            yield from (name for item in items for name in _targets(item))
        case ast.Starred(inner):
            yield from _targets(inner)
        case _:
            yield ast.unparse(target)


def _is_super_call(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(_, "__init__"))):
            return True
    return False


def _has_body(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Lambda | ast.FunctionDef | ast.ClassDef) for each in ast.walk(node))
