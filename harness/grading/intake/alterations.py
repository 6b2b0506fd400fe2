"""Which objects a notebook's statement changes, itself or through the notebook's functions."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_MUTATORS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_SEEDERS = {"seed", "manual_seed"}  # `np.random.seed = 0` is a common slip, and would break our own seeding


class _Effects(NamedTuple):
    parameters: list[str]
    alters: set[str]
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
        self._functions: dict[str, _Effects] = {}
        self._aliases: dict[str, str] = {}

    def made_by(self, node: ast.stmt) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
        """The names whose objects it alters, those that it may alter, and those that its calls rebind."""
        parts = list(run_at_once(node))
        alters, rebinds = self._effects(parts)
        may_alter = _roots(method for method in _methods_called(parts) if method.attr in _MUTATORS)
        if not isinstance(node, ast.For | ast.While):
            alters |= may_alter
        may_alter |= _roots(_methods_called([node]))
        if isinstance(node, Definition) and not node.name.lower().startswith("test"):
            for mark in node.decorator_list:
                alters |= _roots(mark.args[:1] if isinstance(mark, ast.Call) else [])
                called = mark.func if isinstance(mark, ast.Call) else mark
                may_alter |= _roots([called] if isinstance(called, ast.Attribute) else [])
        alters |= {self._aliases[name] for name in alters & self._aliases.keys()}
        self._remember(node)
        return frozenset(alters), frozenset(may_alter), frozenset(rebinds)

    def _remember(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(alias)], ast.Name(original)):
                self._aliases[alias] = original
            case ast.Assign([ast.Name(name)]):
                self._aliases.pop(name, None)
            case ast.FunctionDef():
                parts = [part for inner in node.body for part in ast.walk(inner)]
                alters, rebinds = self._effects(parts)
                alters |= _roots(method for method in _methods_called(parts) if method.attr == "update")
                stored = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
                declared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
                parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
                own = stored - declared
                self._functions[node.name] = _Effects(parameters, alters - own, rebinds | stored & declared)

    def _effects(self, parts: list[ast.AST]) -> tuple[set[str], set[str]]:
        targets = [p for p in parts if isinstance(p, ast.Attribute | ast.Subscript)]
        written = (p for p in targets if not isinstance(p.ctx, ast.Load))
        alters = _roots(p for p in written if getattr(p, "attr", "") not in _SEEDERS)
        rebinds: set[str] = set()
        calls = [part for part in parts if isinstance(part, ast.Call)]
        for part in parts:
            if isinstance(part, Definition):
                calls += [ast.Call(mark, [], []) for mark in part.decorator_list]
        for call in calls:
            name = call.func.id if isinstance(call.func, ast.Name) else ""
            if name == "setattr":
                alters |= _roots(call.args[:1])
            elif effects := self._functions.get(name):
                passed = dict(zip(effects.parameters, call.args, strict=False))
                passed |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
                alters |= effects.alters.difference(effects.parameters)
                alters |= _roots(passed[name] for name in effects.alters & passed.keys())
                rebinds |= effects.rebinds
        return alters, rebinds


def _methods_called(parts: Iterable[ast.AST]) -> Iterator[ast.Attribute]:
    """Those that stand as a statement, and so are made for their effect."""
    for part in parts:
        match part:
            case ast.Expr(ast.Call(ast.Attribute() as method)):
                yield method


def _roots(targets: Iterable[ast.expr]) -> set[str]:
    """`table` for `table["a"].b`."""
    names = set()
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return names
