"""The arguments that a binding's `refuses` puts in place of the right ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate, names_in
from harness.calling.backends.numpy_backend import Backend
from harness.calling.binding import Refusal
from harness.calling.call_entries import ArrayEntry, Entry, ValueEntry, split_array, split_keyword
from harness.calling.call_spec import Call, CallSpec, name_of
from harness.calling.encodings.masks import argument
from harness.calling.errors import BindingError
from harness.calling.tensors import Tensors
from harness.spec import Case

_CASTS = {"int": np.int64, "float": np.float64, "bool": np.bool_}


def check_refusal(spec: CallSpec, refusal: Refusal) -> None:
    if refusal.init is None and not refusal.call:
        raise BindingError("refuses", 'each needs `init` or `call`, as in { call = ["keys:B,S+1,D"] }.')
    known = {*spec.signature.roles, *spec.signature.products, *spec.options}
    for _, text in _replaced(spec.main, refusal):
        _, axes, cast = split_array(text) or ("", text, "")
        if cast and cast not in _CASTS:
            raise BindingError("refuses", f"{text!r} cannot be passed as `{cast}`. {nearest(cast, _CASTS)}")
        names = names_in(axes)
        for name in sorted((names if names is not None else {axes}) - known):
            raise BindingError("refuses", f"`{name}` in {text!r} is unknown. {nearest(name, known)}")


def spoilt_call(
    spec: CallSpec, refusal: Refusal, backend: Backend, case: Case, scope: Mapping[str, Any]
) -> tuple[Call, Tensors]:
    """The main call with its values replaced, and the arrays to use in place of the right ones."""
    arguments, tensors = list(spec.main.arguments), {}
    for entry, text in _replaced(spec.main, refusal):
        if not isinstance(entry, ArrayEntry):
            arguments[arguments.index(entry)] = ValueEntry(text, entry.keyword)
            continue
        try:
            if parts := split_array(text):
                right = argument(spec, entry, case)
                value = np.resize(True if right is None else right, evaluate(f"[{parts[1]}]", scope))
                value = value.astype(_CASTS.get(parts[2], value.dtype))
            else:
                value = evaluate(text, scope)
        except (UsageError, TypeError, ValueError) as error:
            raise BindingError("refuses", f"{text!r} gives no array: {error}") from None
        if isinstance(value, np.ndarray | list) and entry.cast != "list":
            is_data = spec.is_differentiable(entry) and np.asarray(value).dtype.kind == "f"
            value = (backend.tensor if is_data else backend.constant)(np.asarray(value), case.dtype)
        tensors[entry] = value.tolist() if entry.cast == "list" and isinstance(value, np.ndarray) else value
    return replace(spec.main, arguments=tuple(arguments), results=()), tensors


def _replaced(main: Call, refusal: Refusal) -> Iterator[tuple[Entry, str]]:
    """Each argument that is replaced, found by its keyword or its name, and what takes its place."""
    for written in refusal.call:
        keyword, text = split_keyword(written)
        name = keyword or (split_array(text) or (text,))[0]
        by_name = {each: e for e in reversed(main.arguments) for each in (name_of(e), e.keyword) if each}
        if name not in by_name:
            raise BindingError("refuses", f"`call` has no argument `{name}`. {nearest(name, by_name)}")
        yield by_name[name], text
