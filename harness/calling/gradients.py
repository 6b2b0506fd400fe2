"""Collects the gradients of a call, from autograd or from a backward pass that was written by hand."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.calling.encodings.rows import to_ours
from harness.calling.errors import BindingError, WrongReturn, WrongShape
from harness.calling.parameters import Parameters
from harness.calling.paths import ModulePath, lookup, put
from harness.calling.tensors import Tensors
from harness.spec import Array, Case


def from_autograd(
    spec: CallSpec, backend: Backend, parameters: Parameters, case: Case, tensors: Tensors
) -> dict[str, Array]:
    """Takes them off the leaves, after a backward pass."""
    distinct = {id(tensor): (name, tensor) for name, tensor in parameters.held.items()}
    taken = {key: backend.gradient(name, tensor) for key, (name, tensor) in distinct.items()}
    theirs = {name: taken[id(tensor)] for name, tensor in parameters.held.items()}
    # A weight that the oracle was not told of is no fault of the code, unless a contract lists them all.
    all_are_mapped = spec.has_oracle and not spec.contract and not spec.binding.setters
    for name in parameters.unmapped if all_are_mapped else ():
        if name not in (*parameters.zeroed, *parameters.drawn) and backend.is_reached(theirs[name]):
            raise BindingError(
                "parameters",
                f"the outputs depend on `{name}`, which is not mapped to any weight of the formula.",
                advice="Map it; or, if it belongs to a later layer, take the result before that layer with "
                "`inputs_of`; or map nothing.",
            )
    passed = (entry for entry in tensors if tensors[entry] is not None and entry.name in spec.counted)
    leaves = {entry: backend.gradient(entry.name, tensors[entry]) for entry in passed}
    return (
        _summed(spec, case, leaves)
        | parameters.gradients(case, theirs)
        | parameters.further_gradients(theirs)
    )


def from_dict(
    spec: CallSpec, backend: Backend, parameters: Parameters, case: Case, returned: Any
) -> dict[str, Array]:
    """Reads them from the dict that a handwritten backward pass returned."""
    if not isinstance(returned, Mapping):
        raise WrongReturn(f"backward returned {described(returned)}, and should return a dict")
    found = {n: backend.array(f"the gradient of {n}", g) for n, g in returned.items() if g is not None}
    for name, parameter in parameters.held.items():
        if name in found and found[name].shape != parameter.shape:
            shapes = f"{list(found[name].shape)}, and should be {list(parameter.shape)}"
            raise WrongReturn(f"the gradient of {name} has shape {shapes}")
    passed = (e for e in spec.arrays if e in spec.main.arguments or e.name in spec.signature.parameters)
    leaves = {entry: found.get(entry.name) for entry in passed if spec.is_differentiable(entry)}
    return (
        _summed(spec, case, leaves) | parameters.gradients(case, found) | parameters.further_gradients(found)
    )


def from_layer(spec: CallSpec, backend: Backend, module: Any, case: Case, returned: Any) -> dict[str, Array]:
    """Reads them from what a layer's backward pass returned, and from the attributes that it set."""
    assert spec.backward
    order = spec.backward.returns
    if isinstance(returned, Mapping):
        returned = [returned.get(name) for name in order]
    values = returned if isinstance(returned, tuple | list) else [returned]
    if len(values) < len(order):
        wanted = f"the gradients of ({', '.join(order)})"
        raise WrongReturn(f"backward returned {described(returned)}, and should return {wanted}")
    found: list[tuple[str, Any, ModulePath | None]] = [
        (name, value, None) for name, value in zip(order, values, strict=False)
    ]
    found += [(name, lookup(module, path.name), path) for name, path in spec.backward.attributes.items()]
    gradients: dict[str, Array] = {}
    unused = list(spec.arrays)
    for name, value, path in (each for each in found if each[0] in spec.counted):
        label = f"the gradient of {name}" + (f", in `{path.name}`," if path else "")
        if entry := next((entry for entry in unused if entry.name == name), None):
            unused.remove(entry)
        if value is None and not path:
            continue
        array = backend.plain_array(label, value)
        if path and (path.index or path.transposed):
            ours = _at(path, label, array, case, name)
        elif name in spec.parameters:
            place = replace(spec.parameters[name], name=path.name) if path else spec.parameters[name]
            ours = _at(place, label, array, case, name)
        else:
            entry = entry or next(each for each in spec.arrays if each.name == name)
            if name in spec.signature.parameters:
                array = _reshaped(label, array, entry.layout.shape(case.sizes))
            ours = to_ours(spec, entry, label, array, case)
        gradients[name] = gradients[name] + ours if name in gradients else ours
    for _, value, path in found:
        # As an optimiser would, since some layers add each gradient to the last.
        if path and isinstance(value, np.ndarray):
            with suppress(AttributeError):  # a property
                put(module, path.name, np.zeros_like(value))
    return gradients


def _at(path: ModulePath, label: str, array: Array, case: Case, name: str) -> Array:
    view, ours = path.view(array, case.sizes), case.arrays[name]
    is_split = path.shape and view.size == ours.size
    return _reshaped(label, path.merged(view, ours.shape) if is_split else view, ours.shape)


def _reshaped(label: str, array: Array, shape: tuple[int, ...]) -> Array:
    """A parameter's gradient may have unit axes, or lack them."""
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise WrongShape(f"{label} has shape {list(array.shape)}, and should be {list(shape)}")
    return array.reshape(shape)


def _summed(spec: CallSpec, case: Case, leaves: Mapping[ArrayEntry, Array | None]) -> dict[str, Array]:
    """An array that was passed twice, as keys and as values say, gets the sum of its gradients."""
    gradients: dict[str, Array] = {}
    for entry, gradient in leaves.items():
        if gradient is not None:
            ours = to_ours(spec, entry, f"the gradient of {entry.name}", gradient, case)
            gradients[entry.name] = gradients[entry.name] + ours if entry.name in gradients else ours
    return gradients
