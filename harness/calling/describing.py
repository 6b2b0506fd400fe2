"""Describes classes and functions in a worker, for drafting their bindings: signatures, and source text."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from harness.calling.inspection import DeclaredArgument, arguments_of, entry_method
from harness.calling.paths import lookup

_MOST_REACHED = 60
_STORING_METHODS = ("update", "append", "extend", "add")  # of a cache
_CONFIG_SUFFIXES = ("config", "args", "cfg", "settings", "params")


class ConfigClass(msgspec.Struct):
    """A class that a constructor's argument may be an instance of."""

    new: str  # as a binding names it
    arguments: list[DeclaredArgument]
    attributes: list[str]


class DefinitionText(msgspec.Struct):
    """The text of one class or function."""

    file: str
    name: str
    text: str


class Definition(msgspec.Struct):
    """A class or a function."""

    name: str
    framework: str
    is_class: bool
    method: str  # that a caller enters by; empty for a function, and for a class that has none
    init: list[DeclaredArgument]
    call: list[DeclaredArgument]
    methods: dict[str, list[DeclaredArgument]]  # the public ones that the user wrote
    configs: list[ConfigClass]
    sources: list[DefinitionText]  # its own, then all of the user's that it refers to


def describe(
    module: ModuleType, framework: str, names: Sequence[str], roots: Sequence[str]
) -> list[Definition]:
    """Without `names`, the public ones that the module itself defines. The user's code lies in `roots`."""
    own = (
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__ and _is_code(value)
    )
    return [_definition(module, name, framework, roots) for name in names or list(own)]


def _is_code(value: Any) -> bool:
    return isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))


def _definition(module: ModuleType, name: str, framework: str, roots: Sequence[str]) -> Definition:
    target = lookup(module, name)
    sources = list(_reached(target, roots))
    if not isinstance(target, type):
        call = arguments_of(getattr(target, "forward", target))
        return Definition(name, framework, False, "", [], call, {}, [], sources)
    written = [base for base in target.__mro__ if base is target or _is_in(base, roots)]
    public = dict.fromkeys(name for base in written for name in vars(base) if name[0] != "_")
    methods = {name: _passed(target, name) for name in public if inspect.isfunction(getattr(target, name))}
    method = entry_method(target) or next((name for name in _STORING_METHODS if name in methods), "")
    init = _passed(target, "__init__")
    configs = _config_classes(module, roots)
    return Definition(name, framework, True, method, init, _passed(target, method), methods, configs, sources)


def _passed(target: type, method: str) -> list[DeclaredArgument]:
    """What a caller passes to a method."""
    is_static = isinstance(inspect.getattr_static(target, method, None), staticmethod)
    return arguments_of(getattr(target, method, None))[0 if is_static else 1 :]


def _config_classes(module: ModuleType, roots: Sequence[str]) -> list[ConfigClass]:
    """Those that the module names or that the user's other modules define, if they are named like configs."""
    others = [
        each for each in list(sys.modules.values()) if isinstance(each, ModuleType) and _is_own(each, roots)
    ]
    found = []
    for kind in dict.fromkeys(
        v for each in (module, *others) for v in vars(each).values() if isinstance(v, type)
    ):
        if is_dataclass(kind) or kind.__name__.lower().endswith(_CONFIG_SUFFIXES):
            home = "" if kind.__module__ == module.__name__ else f"{kind.__module__}:"
            attributes = [name for name in dir(kind) if name[0] != "_"]
            found.append(ConfigClass(home + kind.__name__, arguments_of(kind), attributes))
    return found


def _is_in(code: Any, roots: Sequence[str]) -> bool:
    return _is_own(sys.modules.get(getattr(code, "__module__", "")), roots)


def _is_own(module: ModuleType | None, roots: Sequence[str]) -> bool:
    file = Path(str(vars(module).get("__file__") if module else ""))
    return any(file.is_relative_to(r) and "site-packages" not in file.relative_to(r).parts for r in roots)


def _reached(target: Any, roots: Sequence[str]) -> Iterator[DefinitionText]:
    pending = [target]
    for code in pending:
        try:
            text, file = textwrap.dedent(inspect.getsource(code)), inspect.getfile(inspect.unwrap(code))
            tree = ast.parse(text)
        except (TypeError, OSError, SyntaxError):
            continue
        yield DefinitionText(file, code.__name__, text)
        for other in _named_in(tree, inspect.getmodule(code)):
            is_new = len(pending) < _MOST_REACHED and not any(other is each for each in pending)
            if is_new and _is_code(other) and _is_in(other, roots):
                pending.append(other)


def _named_in(tree: ast.AST, module: ModuleType | None) -> Iterator[Any]:
    """What the names in a definition stand for, with those that it imports itself."""
    scope = dict(vars(module)) if module else {}
    for node in ast.walk(tree):
        with suppress(Exception):  # an import that this definition would fail on, if it were run
            if isinstance(node, ast.ImportFrom):
                home = import_module("." * node.level + (node.module or ""), scope.get("__package__"))
                scope |= {alias.asname or alias.name: getattr(home, alias.name) for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if not rest:
                yield scope.get(first)
            elif isinstance(scope.get(first), ModuleType):
                yield lookup(scope[first], rest)
