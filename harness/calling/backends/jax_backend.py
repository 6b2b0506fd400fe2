"""JAX, for functions, Flax modules and objects that keep their arrays in attributes."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np

from harness.calling.backends import flax_modules, xla
from harness.calling.backends.flax_modules import LinenModule, concrete, is_flax
from harness.calling.backends.numpy_backend import Backend, ForwardPass, described
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.paths import lookup, put
from harness.spec import Array

_DEEPEST = 5  # attributes, in a name


class NamedArray:
    """Stands for one of a module's arrays, which is replaced and never written into."""

    def __init__(self, first: Any, requires_grad: bool) -> None:
        self.first, self.shape, self.requires_grad = first, first.shape, requires_grad


class JaxBackend(Backend):
    """A gradient is taken of a function, so the forward pass runs inside `jax.vjp`."""

    name, has_mutable_arrays = "jax", False

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        platform, _, index = device.partition(":")
        if platform == "cpu":
            xla.compile_quickly()
        try:
            self._device = jax.devices(platform)[int(index or 0)]
        except (RuntimeError, ValueError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            raise BindingError("--device", f"JAX cannot use {device!r} here: {reason}") from None
        self._seeds = random.Random(0)
        self._wanted: WeakValueDictionary[int, Any] = WeakValueDictionary()  # inputs, for their gradients
        self._pull_back: Callable[[Mapping[int, Any]], dict[int, Any]] = lambda _: {}
        self._gradients: dict[int, Any] = {}

    @contextmanager
    def running(self, dtype: str) -> Iterator[None]:
        """Only float64 gets 64-bit mode, which changes the type of every constant."""
        xla.limit_programs()
        with ExitStack() as settings:
            settings.enter_context(jax.default_device(self._device))
            if dtype == "float64":
                settings.enter_context(jax.enable_x64(True))
            yield

    def tensor(self, array: Array, dtype: str, gradient: bool = False, strided: str = "") -> Any:
        tensor = self.constant(array, dtype)
        if gradient:
            self._wanted[id(tensor)] = tensor
        return tensor

    def constant(self, array: Array, dtype: str, strided: str = "") -> Any:
        kind = {"f": jnp.dtype(dtype), "i": np.int32}.get(array.dtype.kind)
        return jax.device_put(np.array(array, kind, order="C"))

    def array(self, name: str, value: Any) -> Array:
        value = value.first if isinstance(value, NamedArray) else concrete(value)
        if not isinstance(value, jax.Array | np.ndarray) or not (_is_float(value) or _is_whole(value)):
            raise WrongReturn(f"{name} is {described(value)}, and should be a real jax.Array")
        return np.array(value).astype(np.float32 if value.dtype == jnp.bfloat16 else value.dtype, copy=False)

    def constant_array(self, name: str, value: Any) -> Array:
        return self.array(name, value)

    def joined(self, parts: Sequence[Any], axis: int) -> Any:
        return jnp.concatenate(list(parts), axis)

    def further_arguments(
        self, target: Any, positional: list[Any], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        return flax_modules.nnx_rngs(target, positional, keywords, self._next_seed())

    def adopted(self, module: Any) -> Any:
        if is_flax("linen", module):
            return LinenModule(module, lambda: jax.random.key(self._next_seed()))
        return module

    def prepare(self, module: Any, dtype: str) -> bool:
        return isinstance(module, LinenModule)

    def parameters(self, module: Any) -> dict[str, Any]:
        if is_flax("nnx", module):
            found = flax_modules.nnx_variables(module).items()
            return {n: NamedArray(v.get_value(), True) for n, v in found if is_flax("nnx", v, "Param")}
        # Elsewhere a parameter cannot be told from a table, until the binding maps it.
        is_linen = isinstance(module, LinenModule)
        return {name: NamedArray(array, is_linen) for name, array in _arrays_in(module, _DEEPEST)}

    def assign(self, module: Any, values: Mapping[str, Array], held: Mapping[str, Any], dtype: str) -> None:
        for name, array in values.items():
            self.replace(module, name, held[name], self.constant(array, dtype))
            if isinstance(held[name], NamedArray):
                held[name].requires_grad = True

    def is_trained(self, parameter: Any) -> bool:
        return isinstance(parameter, NamedArray) and parameter.requires_grad

    def value_of(self, module: Any, name: str, parameter: Any) -> Any:
        found = lookup(module, name)
        return found.get_value() if is_flax("nnx", found, "Variable") else found

    def replace(self, module: Any, name: str, parameter: Any, value: Any) -> None:
        if is_flax("nnx", found := lookup(module, name), "Variable"):
            found.set_value(value)
        else:
            put(module, name, value)

    def recorded(
        self, forward: ForwardPass, module: Any, tensors: dict[Any, Any], held: Mapping[str, Any]
    ) -> dict[str, Any]:
        inputs = {key: tensor for key, tensor in tensors.items() if id(tensor) in self._wanted}
        names = {id(parameter): name for name, parameter in held.items() if self.is_trained(parameter)}
        values = {name: self.value_of(module, name, held[name]) for name in names.values()}
        used, outputs = module, {}

        def load(into: Any, arrays: Sequence[Any]) -> None:
            for name, array in zip(values, arrays, strict=True):
                self.replace(into, name, held[name], array)

        def function(arguments: list[Any], parameters: list[Any]) -> dict[str, Any]:
            nonlocal used, outputs
            used = flax_modules.nnx_copy(module) if is_flax("nnx", module) else module
            load(used, parameters)
            outputs = forward(used, {**tensors, **dict(zip(inputs, arguments, strict=True))})
            return {n: a for n, a in outputs.items() if isinstance(a, jax.Array) and _is_float(a)}

        try:
            results, pull_back = jax.vjp(function, [*inputs.values()], [*values.values()])
        finally:
            load(module, [*values.values()])
        if used is not module:
            flax_modules.copy_state_back(used, module)

        def gradients(fed: Mapping[int, Any]) -> dict[int, Any]:
            seeds = {n: fed.get(id(a), np.zeros(a.shape)).astype(a.dtype) for n, a in results.items()}
            of_inputs, of_parameters = pull_back(seeds)
            return dict(zip([*map(id, inputs.values()), *names], [*of_inputs, *of_parameters], strict=True))

        self._pull_back = gradients
        return {**outputs, **results}

    def backward(self, outputs: Sequence[Any], upstream: Sequence[Any]) -> None:
        self._gradients = self._pull_back(dict(zip(map(id, outputs), upstream, strict=True)))
        self._pull_back = lambda _: {}

    def gradient(self, name: str, tensor: Any) -> Array | None:
        gradient = self._gradients.pop(id(tensor), None)
        return None if gradient is None else self.array(f"the gradient of {name}", gradient)

    def is_reached(self, gradient: Array | None) -> bool:
        """An unused weight gets zeros."""
        return gradient is not None and bool(gradient.any())

    def weights_from(self, form: str, value: Any, axis: int) -> Any:
        value = value.astype(jnp.promote_types(value.dtype, jnp.float32))  # to add no rounding of ours
        return jnp.exp(value) if form == "log_weights" else jax.nn.softmax(value, axis)

    def generator(self, seed: int) -> Any:
        self._seeds.seed(int(seed))
        return jax.random.key(seed)

    def fill_unwritten(self) -> None:
        """JAX has no unwritten memory, and numpy's is no concern of its code."""

    def _next_seed(self) -> int:
        return self._seeds.getrandbits(31)


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _is_whole(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.integer) or array.dtype == bool)


def _arrays_in(owner: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Through attributes, dicts and lists."""
    if isinstance(owner, dict | list):
        parts = owner.items() if isinstance(owner, dict) else enumerate(owner)
    else:
        is_code = isinstance(owner, type | type(jax))
        parts = getattr(owner, "__dict__", {}).items() if not is_code else {}.items()
    for name, part in parts:
        if isinstance(part, jax.Array | np.ndarray):
            yield from [(str(name), part)] if _is_float(part) else []
        elif depth > 1:
            yield from ((f"{name}.{inner}", array) for inner, array in _arrays_in(part, depth - 1))


BACKEND = JaxBackend
