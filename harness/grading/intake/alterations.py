"""Which objects a notebook's statement changes, itself or through the notebook's functions."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_SEEDERS = {"seed", "manual_seed"}  # `np.random.seed = 0` is a common slip, and would break our own seeding


class Alteration(NamedTuple):
    """A change to the object that a name refers to."""

    name: str
    part: str = ""  # the attribute or key, where the code spells it out
    in_passing: bool = False  # in a loop or a call, which may be a whole training run
    is_certain: bool = True  # and not just a method call


class _Function(NamedTuple):
    parameters: list[str]
    alters: set[Alteration]
    rebinds: set[str]


def run_at_once(top: ast.AST) -> Iterator[ast.AST]:
    """The nodes outside the bodies of functions and classes."""
    pending = [top]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, Definition):
            pending.extend(node.decorator_list)
        elif not isinstance(node, ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


class Alterations:
    """Is shown each statement in order, and remembers the functions and the second names of objects."""

    def __init__(self) -> None:
        self._functions: dict[str, _Function] = {}
        self._aliases: dict[str, str] = {}

    def made_by(self, node: ast.stmt) -> tuple[frozenset[Alteration], frozenset[str]]:
        """What it alters, and the names that its calls rebind."""
        parts = list(run_at_once(node))
        alters, rebinds = self._effects(parts)
        is_loop = isinstance(node, ast.For | ast.While)
        mutated = (method.value for method in _methods_called(parts) if method.attr in _MUTATORS)
        alters |= _of(mutated, is_certain=not is_loop)
        alters |= _of((method.value for method in _methods_called([node])), is_certain=False)
        if isinstance(node, Definition) and not node.name.lower().startswith("test"):
            for mark in node.decorator_list:
                alters |= _of(mark.args[:1] if isinstance(mark, ast.Call) else [])
                called = mark.func if isinstance(mark, ast.Call) else mark
                alters |= _of([called.value] if isinstance(called, ast.Attribute) else [], is_certain=False)
        alters |= {
            each._replace(name=self._aliases[each.name]) for each in alters if each.name in self._aliases
        }
        self._remember(node)
        return frozenset(a._replace(in_passing=a.in_passing or is_loop) for a in alters), frozenset(rebinds)

    def _remember(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(alias)], ast.Name(original)):
                self._aliases[alias] = original
            case ast.Assign([ast.Name(name)]):
                self._aliases.pop(name, None)
            case ast.FunctionDef():
                parts = [part for inner in node.body for part in ast.walk(inner)]
                alters, rebinds = self._effects(parts)
                alters |= _of(method.value for method in _methods_called(parts) if method.attr == "update")
                stored = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
                declared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
                parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
                seen_outside = {each for each in alters if each.name not in stored - declared}
                self._functions[node.name] = _Function(parameters, seen_outside, rebinds | stored & declared)

    def _effects(self, parts: list[ast.AST]) -> tuple[set[Alteration], set[str]]:
        targets = [p for p in parts if isinstance(p, ast.Attribute | ast.Subscript)]
        written = (p for p in targets if not isinstance(p.ctx, ast.Load))
        alters = _of(p for p in written if getattr(p, "attr", "") not in _SEEDERS)
        rebinds: set[str] = set()
        calls = [part for part in parts if isinstance(part, ast.Call)]
        for part in parts:
            if isinstance(part, Definition):
                calls += [ast.Call(mark, [], []) for mark in part.decorator_list]
        for call in calls:
            name = call.func.id if isinstance(call.func, ast.Name) else ""
            if name == "setattr":
                alters |= _of(call.args[:1])
            elif function := self._functions.get(name):
                passed = dict(zip(function.parameters, call.args, strict=False))
                passed |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
                for each in function.alters:
                    if each.name in function.parameters:
                        outer = _of([passed[each.name]] if each.name in passed else [])
                        alters |= {Alteration(one.name, one.part or each.part, True) for one in outer}
                    else:
                        alters.add(each._replace(in_passing=True))
                rebinds |= function.rebinds
        return alters, rebinds


def _methods_called(parts: Iterable[ast.AST]) -> Iterator[ast.Attribute]:
    """Those that stand as a statement, and so are called for their effect."""
    for part in parts:
        match part:
            case ast.Expr(ast.Call(ast.Attribute() as method)):
                yield method


def _of(targets: Iterable[ast.expr], is_certain: bool = True) -> set[Alteration]:
    """The name `table` and the part `a` for `table["a"].b`."""
    found = set()
    for target in targets:
        part: object = ""
        while isinstance(target, ast.Attribute | ast.Subscript):
            if isinstance(target, ast.Attribute):
                part = target.attr
            else:
                part = target.slice.value if isinstance(target.slice, ast.Constant) else ""
            target = target.value
        if isinstance(target, ast.Name):
            found.add(Alteration(target.id, part if isinstance(part, str) else "", is_certain=is_certain))
    return found
