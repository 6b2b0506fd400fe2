"""Calls code by a binding that says nothing yet of its parameters and results, to see what those are."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.numpy_backend import Backend
from harness.calling.building import build
from harness.calling.errors import WrongReturn
from harness.calling.local_subject import LocalSubject
from harness.calling.paths import lookup
from harness.calling.subject import CodeError, Look, Observation, Subject
from harness.spec import SOURCE, Array, Case, Key

LAZY = "?"  # the shape of a parameter that the first call sets
_GRADIENT = re.compile(r"d[A-Z_]|.*grad|d[wb]$")
_DEEPEST = 2


def probe(subject: Subject, case: Case, request: Look) -> Observation:
    """The results are what the call returned, by position. The attributes are the parameters' shapes."""
    assert isinstance(subject, LocalSubject)
    try:
        return _looked_at(subject, case, request.called)
    except Exception as error:
        return Observation(error=CodeError.of(error))


def _looked_at(subject: LocalSubject, case: Case, called: bool) -> Observation:
    spec, backend = subject.spec, subject.backend
    np.random.seed(0)
    backend.generator(0)
    scope = subject.scope(case) | dict.fromkeys(spec.carried)
    module = subject.module = build(
        spec.binding, lookup(subject.namespace, spec.binding.name), scope, backend
    )
    shapes = _shapes(backend, module)  # before the call, which may leave more arrays on the module
    if not called:
        return Observation(attributes=shapes)
    backend.prepare(module, case.dtype)
    if callable(getattr(module, "eval", None)):
        module.eval()
    if "positions" in spec.given and "positions" not in case.arrays:
        case = case.with_arrays({"positions": np.arange(case.sizes[SOURCE])[None]})
    tensors = subject.tensors.arguments(case)
    for call in spec.before:
        subject.invoke(call, tensors, scope)
    positional, keywords = subject.arguments(spec.main, tensors, scope)
    returned = subject.method(spec.main.method, "method")(*positional, **keywords)
    results: dict[Key, Array] = {}
    for at, value in enumerate(returned if isinstance(returned, tuple | list) else [returned]):
        results[str(at)] = np.zeros(0)
        for read in (backend.array, partial(Backend.array, backend)):  # a mask or a table may be plain numpy
            with suppress(WrongReturn):
                results[str(at)] = read("result", value)
    return Observation(results, attributes=_shapes(backend, module) if LAZY in shapes.values() else shapes)


def _shapes(backend: Backend, module: Any) -> dict[str, str]:
    held = backend.parameters(module) if FRAMEWORKS[backend.name].autograd else dict(_arrays_of(module))
    shapes = dict.fromkeys(held, LAZY)
    for name, tensor in held.items():
        with suppress(RuntimeError):
            shapes[name] = " ".join(map(str, tensor.shape))
    return shapes


def _arrays_of(owner: Any, depth: int = 0) -> Iterator[tuple[str, Array]]:
    """The arrays of a numpy layer and of the layers inside it, less their gradients."""
    for name, value in getattr(owner, "__dict__", {}).items():
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "f" and not _GRADIENT.match(name):
                yield name, value
        elif depth < _DEEPEST:
            yield from ((f"{name}.{inner}", array) for inner, array in _arrays_of(value, depth + 1))
