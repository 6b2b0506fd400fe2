"""Writes a case's parameters into a module, through the binding's map, and reads their gradients."""

import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from harness.base.errors import nearest
from harness.calling.backends.numpy_backend import Backend
from harness.calling.call_spec import CallSpec
from harness.calling.errors import BindingError
from harness.calling.paths import ModulePath, lookup
from harness.spec import Array, Case, rounded


class Parameters:
    """The parameters of one module, under the code's own names."""

    def __init__(self, spec: CallSpec, backend: Backend, module: Any) -> None:
        self._spec, self._backend, self._module = spec, backend, module
        self._loaded: dict[str, Array] = {}
        self.held = backend.parameters(module)
        for path in spec.parameters.values():
            if path.name not in self.held:
                self.held[path.name] = lookup(module, path.name)
            if not hasattr(self.held[path.name], "shape"):
                named = [name for name in self.held if name != path.name]
                layers = ", ".join(dict.fromkeys(each.name for each in spec.parameters.values()))
                reason = f"there is no `{path.name}`. {nearest(path.name, named)}"
                raise BindingError(path.key, reason, f"a module with {layers}")
        biases = self._further_biases()
        self.held |= biases
        mapped = {id(self.held[path.name]) for path in spec.parameters.values()}
        self.unmapped = [
            n for n, held in self.held.items() if id(held) not in mapped and not self._is_a_mask(held)
        ]
        self.zeroed = [name for name in self.unmapped if is_bias(name) or name in biases]
        self.drawn: list[str] = []  # alike in the code and in the user's reference
        if spec.binding.reference:
            layers_mapped = {path.name.rpartition(".")[0] for path in spec.parameters.values()}
            self.zeroed = [n for n in self.zeroed if n in biases or n.rpartition(".")[0] in layers_mapped]
            self.drawn = [name for name in self.unmapped if name not in self.zeroed]

    def load(self, case: Case, scale: float = 1.0) -> None:
        if self._spec.binding.reference:
            values = self._mapped_values(case) | {n: self._drawn_by_name(case, n, scale) for n in self.drawn}
        else:
            values = self._mapped_values(case) if self._spec.has_oracle else self._drawn_values(case, scale)
        # Writing the same values again would hide a call that had changed them.
        if not self._loaded or not all(np.array_equal(values[name], a) for name, a in self._loaded.items()):
            self._backend.assign(self._module, values, self.held, case.dtype)
        self._loaded = values

    def gradients(self, case: Case, by_their_name: Mapping[str, Array | None]) -> dict[str, Array]:
        return {
            name: path.merged(path.view(gradient, case.sizes), case.arrays[name].shape)
            for name, path in self._spec.parameters.items()
            if (gradient := by_their_name.get(path.name)) is not None
        }

    def further_gradients(self, by_their_name: Mapping[str, Array | None]) -> dict[str, Array]:
        """Of those that were drawn, for the reference to judge. Quotes keep their names from ours."""
        counted = self.drawn if self._spec.binding.gradients == "all" else ()
        return {f"`{name}`": found for name in counted if (found := by_their_name.get(name)) is not None}

    def _is_a_mask(self, tensor: Any) -> bool:
        """A module may keep its causal mask among its parameters, often under the name `bias`."""
        shape = list(getattr(tensor, "shape", ()))
        if len(shape) < 2 or not 1 < shape[-1] == shape[-2] or getattr(tensor, "requires_grad", False):
            return False
        array = self._backend.plain_array("a parameter", tensor)
        lower = np.tri(shape[-1]) > 0
        parts = array[..., lower], array[..., ~lower]
        return all((part == part.flat[0]).all() for part in parts) and bool(array.min() != array.max())

    def _further_biases(self) -> dict[str, Any]:
        """Those that the binding makes optional, and those that a mapped weight's layer has beside it."""
        spec, written = self._spec, self._spec.binding.parameters
        names = [ModulePath.name_in(at) for name, at in written.items() if name not in spec.parameters]
        layers = dict.fromkeys(path.name.rpartition(".")[0] for path in spec.parameters.values())
        lists_them = hasattr(self._module, self._backend.lists_parameters)
        for layer in () if lists_them else filter(None, layers):
            own = getattr(lookup(self._module, layer), "__dict__", {})
            names += [f"{layer}.{n}" for n, a in own.items() if is_bias(n) and isinstance(a, np.ndarray)]
        found = {name: self.held.get(name, lookup(self._module, name)) for name in names}
        return {name: bias for name, bias in found.items() if hasattr(bias, "shape")}

    def _drawn_values(self, case: Case, scale: float) -> dict[str, Array]:
        """Fresh values for all, since a layer that starts at zero hides every fault before it."""
        draw = np.random.default_rng(case.seed)
        values = {}
        for name in self.unmapped:
            shape = tuple(self.held[name].shape)
            values[name] = rounded(draw.standard_normal(shape) * scale / max(shape or [1]) ** 0.5, case.dtype)
        return values

    def _drawn_by_name(self, case: Case, name: str, scale: float) -> Array:
        """The same numbers in every dtype, and in whatever order a module lists its parameters."""
        shape = tuple(self.held[name].shape)
        values = np.random.default_rng([case.seed, zlib.crc32(name.encode())]).standard_normal(shape)
        values = values * scale * (shape[-1] ** -0.5 if len(shape) > 1 else 0.5)
        return rounded(rounded(values, "float16"), "bfloat16")

    def _mapped_values(self, case: Case) -> dict[str, Array]:
        values = {name: np.zeros(tuple(self.held[name].shape)) for name in self.zeroed}
        for name, path in self._spec.parameters.items():
            if path.name not in values:
                values[path.name] = np.zeros(self.held[path.name].shape)
                if path.index and not is_bias(name):
                    values[path.name][...] = np.nan  # to show what no slice covers
            self._put(case, name, path, path.view(values[path.name], case.sizes))
        for path in self._spec.parameters.values():
            if path.index and np.isnan(values[path.name]).any():
                raise BindingError(path.key, f"the slices of `{path.name}` leave part of it unmapped.")
        return values

    def _put(self, case: Case, name: str, path: ModulePath, place: Array) -> None:
        value = case.arrays[name]
        stored, ours = (place.T, value.T) if path.transposed else (place, value)
        if not _is_split_of(stored.shape, ours.shape):
            axes = ", ".join(self._spec.signature.axes(name))
            turned = _is_split_of(stored.shape, ours.T.shape)
            advice = "Add or remove `.T`." if turned else "Check the name, any slice, `init` and `sizes`."
            shapes = f"expected shape [{axes}] = {list(value.shape)}, got {list(place.shape)}"
            raise BindingError(path.key, f"{shapes} from `{path.name}`.", advice=advice)
        stored[...] = ours.reshape(stored.shape)


def _is_split_of(stored: Sequence[int], ours: Sequence[int]) -> bool:
    """A matrix's axis may be several, as H*D is in [E, H, D], and a bias's too. Unit axes are free."""
    theirs, wanted = ({1, *accumulate(shape, mul)} for shape in (stored, ours))
    return wanted <= theirs and max(wanted) == max(theirs)


def is_bias(name: str) -> bool:
    last = name.rpartition(".")[2].lower()
    return "bias" in last or last == "b" or last.startswith("b_")
