"""Says how code was to be called, when the binding does not fit it. A student may be the reader."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from harness.base.errors import nearest
from harness.calling.binding import Binding
from harness.calling.call_entries import ArrayEntry, Entry, split_keyword
from harness.calling.call_spec import Call, CallSpec


def expected_call(spec: CallSpec, call: Call, is_function: bool = False) -> str:
    """Such as `forward(query[B, T, E], mask=keep_mask[T, S])`."""
    name = call.method or (spec.binding.name if is_function else "forward")
    return f"{name}({', '.join(map(_shown, call.arguments))})"


def expected_constructor(binding: Binding) -> str:
    shown = (f"{keyword}=" * bool(keyword) + _literal(value) for keyword, value in init_entries(binding.init))
    return f"{binding.name}({', '.join(shown)})"


def init_entries(init: Mapping[str, Any] | Sequence[Any] | None) -> list[tuple[str, Any]]:
    """Each of the constructor's arguments, after its keyword if it has one."""
    if isinstance(init, Mapping):
        return list(init.items())
    return [split_keyword(entry) if isinstance(entry, str) else ("", entry) for entry in init or ()]


def why_not(function: Any, positional: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    """Why the arguments do not fit the function's signature. Empty if they do, or if it shows none."""
    try:
        called = function if isinstance(function, type) else getattr(function, "forward", function)
        signature = inspect.signature(called)
    except (TypeError, ValueError):
        return ""
    names = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values()):
        for name in (name for name in keywords if name not in names):
            return f"the code takes no argument `{name}`. {nearest(name, names)}"
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        return f"{error}. The code takes ({', '.join(names)})."
    return ""


def _shown(entry: Entry) -> str:
    value = f"{entry.name}[{entry.layout.written}]" if isinstance(entry, ArrayEntry) else str(entry.value)
    return f"{entry.keyword}={value}" if entry.keyword else value


def _literal(value: Any) -> str:
    if isinstance(value, dict) and "new" in value:
        return f"<an object with {', '.join(name for name in value if name != 'new')}>"
    return str(value)
