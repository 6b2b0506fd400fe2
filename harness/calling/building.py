"""Constructs the module that a binding describes."""

import copy
import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate
from harness.calling.backends.numpy_backend import Backend
from harness.calling.binding import Binding
from harness.calling.errors import BindingError, ConstructorRaised
from harness.calling.misfits import expected_constructor, init_entries, why_not
from harness.calling.paths import lookup


def build(binding: Binding, target: Any, scope: Mapping[str, Any], backend: Backend) -> Any:
    """A class or a factory is called with `init`. A function or an instance is used as it is."""
    if binding.init is None and not isinstance(target, type):
        return target if inspect.isroutine(target) else backend.adopted(copy.deepcopy(target))
    values = [(keyword, _value(value, target, scope)) for keyword, value in init_entries(binding.init)]
    positional, keywords = [v for keyword, v in values if not keyword], {k: v for k, v in values if k}
    keywords |= backend.further_arguments(target, positional, keywords)
    try:
        return backend.adopted(target(*positional, **keywords))
    except Exception as error:
        if reason := why_not(target, positional, keywords):
            raise BindingError("init", reason, expected_constructor(binding)) from None
        words = [value for _, value in values if isinstance(value, str)]
        advice = (
            f"`{words[0]}` is not a size, so it went in as text. {nearest(words[0], scope)}" if words else ""
        )
        shown = ", ".join(f"{keyword}=" * bool(keyword) + repr(value) for keyword, value in values)
        raise ConstructorRaised(f"{binding.name}({shown})", advice) from error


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
        if (kind := lookup(import_module(module or target.__module__), name)) is None:
            raise LookupError(f'there is no `{name}`. For a plain object, write "types:SimpleNamespace"')
        return kind(**table)
    except Exception as error:
        raise BindingError("init", f"cannot build {value['new']}: {type(error).__name__}: {error}") from None
