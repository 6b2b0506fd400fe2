"""Constructs the module that a binding describes."""

import copy
import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate
from harness.calling.binding import Binding
from harness.calling.errors import BindingError
from harness.calling.paths import lookup


def build(binding: Binding, target: Any, scope: Mapping[str, Any]) -> Any:
    """A class or a factory is called with `init`. A function or an instance is used as it is."""
    if binding.init is None and not isinstance(target, type):
        return target if inspect.isroutine(target) else copy.deepcopy(target)
    arguments = {name: _value(value, target, scope) for name, value in (binding.init or {}).items()}
    try:
        return target(**arguments)
    except Exception as error:
        explain_misfit("init", target, [], arguments)
        words = [value for value in arguments.values() if isinstance(value, str)]
        advice = (
            f" `{words[0]}` is not a size, so it went in as text. {nearest(words[0], scope)}" if words else ""
        )
        shown = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        raise BindingError(
            "init",
            f"constructing with ({shown}) raised {type(error).__name__}: {error}.{advice} "
            "If the module needs certain sizes, say so under [sizes].",
        ) from None


def explain_misfit(key: str, function: Any, positional: list[Any], keywords: Mapping[str, Any]) -> None:
    """After a call failed: blame the binding if the arguments do not fit the signature."""
    try:
        called = function if isinstance(function, type) else getattr(function, "forward", function)
        signature = inspect.signature(called)
    except (TypeError, ValueError):
        return
    names = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values()):
        for name in (name for name in keywords if name not in names):
            raise BindingError(key, f"the code takes no argument `{name}`. {nearest(name, names)}") from None
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise BindingError(key, f"{error}. The code takes ({', '.join(names)}).") from None


def _value(value: Any, target: Any, scope: Mapping[str, Any]) -> Any:
    """A table with the key `new` is a config object: `new` names its class, the rest its arguments."""
    if isinstance(value, list):
        return [_value(item, target, scope) for item in value]
    if not isinstance(value, dict):
        try:
            return evaluate(value, scope)
        except UsageError as error:
            raise BindingError("init", str(error)) from None
    table = {name: _value(item, target, scope) for name, item in value.items() if name != "new"}
    if "new" not in value:
        return table
    module, _, name = str(value["new"]).rpartition(":")
    try:
        return lookup(import_module(module or target.__module__), name)(**table)
    except Exception as error:
        raise BindingError("init", f"cannot build {value['new']}: {type(error).__name__}: {error}") from None
