"""Looks at code in a worker, without judging it: what it defines, and what that takes."""

import inspect
from types import ModuleType
from typing import Any

import msgspec

from harness.calling.backends.numpy_backend import Backend
from harness.calling.paths import lookup

_ENTRY_METHODS = ("forward", "__call__", "attend", "attention")
_PLAIN = (bool, int, float, str, type(None))


class DeclaredArgument(msgspec.Struct):
    """One parameter in a function's signature."""

    name: str
    required: bool
    keyword_only: bool
    kind: str  # the type of its default or, failing that, its annotation
    default: str = ""  # as an expression, if it is a plain value
    annotation: str = ""


class CodeSummary(msgspec.Struct):
    """What a module defines, and the signatures of the target in it."""

    framework: str
    defined: list[str]  # the public classes of the module or, if it has none, its functions
    name: str = ""  # of the target; empty if it was not found
    is_class: bool = False
    methods: list[str] = []
    call: list[DeclaredArgument] = []


def summarise(module: ModuleType, backend: Backend, names: list[str], or_the_only_one: bool) -> CodeSummary:
    public = {name: value for name, value in vars(module).items() if name[0] != "_"}
    own = {n: value for n, value in public.items() if getattr(value, "__module__", None) == module.__name__}
    classes = [n for n, v in own.items() if isinstance(v, type) and entry_method(v)]
    found = CodeSummary(backend.name, classes or [name for name in own if inspect.isroutine(own[name])])
    names = [name for name in names if callable(lookup(module, name))]
    if not names and or_the_only_one and len(found.defined) == 1:
        names = found.defined
    if not names:
        return found
    found.name, target = names[0], lookup(module, names[0])
    if not isinstance(target, type):
        found.call = arguments_of(getattr(target, "forward", target))
        return found
    found.is_class = True
    found.methods = [name for name in dir(target) if name[0] != "_" and callable(getattr(target, name, None))]
    found.call = arguments_of(getattr(target, entry_method(target), None))[1:]
    return found


def entry_method(target: type) -> str:
    return next((name for name in _ENTRY_METHODS if any(name in vars(base) for base in target.__mro__)), "")


def arguments_of(function: Any) -> list[DeclaredArgument]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # a builtin
        return []
    return [
        DeclaredArgument(
            each.name,
            required=each.default is each.empty,
            keyword_only=each.kind is each.KEYWORD_ONLY,
            kind=getattr(each.annotation, "__name__", str(each.annotation))
            if each.default is each.empty or each.default is None
            else type(each.default).__name__,
            default=repr(each.default) if isinstance(each.default, _PLAIN) else "",
            annotation="" if each.annotation is each.empty else str(each.annotation),
        )
        for each in parameters
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
