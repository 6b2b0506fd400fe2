"""Collects the gradients of a call, from autograd or from a backward pass that was written by hand."""

from collections.abc import Mapping
from typing import Any

from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.parameters import Parameters, is_bias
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
    for name in parameters.unmapped if spec.has_oracle and not spec.contract else ():
        if not is_bias(name) and theirs[name] is not None:
            raise BindingError(
                "parameters",
                f"the outputs depend on `{name}`, which is not mapped. Map it; or, if it belongs to a "
                "later layer, take the result before that layer with `inputs_of`; or map nothing.",
            )
    passed = (entry for entry in tensors if tensors[entry] is not None and spec.is_differentiable(entry))
    leaves = {entry: backend.gradient(entry.name, tensors[entry]) for entry in passed}
    return _summed(case, leaves) | parameters.gradients(case, theirs)


def from_returned(
    spec: CallSpec, backend: Backend, parameters: Parameters, case: Case, returned: Any
) -> dict[str, Array]:
    """Reads them from what a handwritten backward pass returned."""
    if not isinstance(returned, Mapping):
        raise WrongReturn(f"backward returned {described(returned)}, and should return a dict")
    found = {n: backend.array(f"the gradient of {n}", g) for n, g in returned.items() if g is not None}
    for name, parameter in parameters.held.items():
        if name in found and found[name].shape != parameter.shape:
            shapes = f"{list(found[name].shape)}, and should be {list(parameter.shape)}"
            raise WrongReturn(f"the gradient of {name} has shape {shapes}")
    passed = (e for e in spec.arrays if e in spec.main.arguments and spec.is_differentiable(e))
    return _summed(case, {e: found.get(e.name) for e in passed}) | parameters.gradients(case, found)


def _summed(case: Case, leaves: Mapping[ArrayEntry, Array | None]) -> dict[str, Array]:
    """An array that was passed twice, as keys and as values say, gets the sum of its gradients."""
    gradients: dict[str, Array] = {}
    for entry, gradient in leaves.items():
        if gradient is not None:
            ours = entry.layout.to_ours(f"the gradient of {entry.name}", gradient, case.sizes)
            gradients[entry.name] = gradients[entry.name] + ours if entry.name in gradients else ours
    return gradients
