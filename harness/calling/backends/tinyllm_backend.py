"""tinyllm, through its public surface only: the engine may be the student's own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import numpy as np

from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.errors import WrongReturn
from harness.spec import Array


class TinyllmBackend(Backend):
    """Masks and lengths are numpy arrays, and only floats are tensors."""

    name, lists_parameters = "tinyllm", "named_parameters"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        self._engine = import_module("tinyllm.autograd.tensor")

    def tensor(self, array: Array, dtype: str, gradient: bool = False, strided: str = "") -> Any:
        data = super().tensor(array, dtype, strided=strided)
        tensor = self._engine.Tensor(data, requires_grad=gradient, dtype=data.dtype.type)
        if strided:
            tensor.data = data
        return tensor

    def array(self, name: str, value: Any) -> Array:
        if not isinstance(value, self._engine.Tensor):
            raise WrongReturn(f"{name} is {described(value)}, and should be a Tensor")
        return super().array(name, value.data)

    def joined(self, parts: Sequence[Any], axis: int) -> Any:
        if not isinstance(parts[0], self._engine.Tensor):
            return super().joined(parts, axis)
        cuts = np.cumsum([part.data.shape[axis] for part in parts[:-1]], dtype=int)
        data = super().joined([part.data for part in parts], axis)
        return self._engine.from_op(data, tuple(parts), lambda fed: tuple(np.split(fed, cuts, axis)))

    def write(self, tensor: Any, array: Array) -> None:
        super().write(tensor if isinstance(tensor, np.ndarray) else tensor.data, array)

    def parameters(self, module: Any) -> dict[str, Any]:
        return dict(module.named_parameters()) if hasattr(module, "named_parameters") else {}

    def assign(self, module: Any, values: Mapping[str, Array], held: Mapping[str, Any], dtype: str) -> None:
        for name, array in values.items():
            if held[name].data.dtype == dtype:
                held[name].data[...] = array
            else:
                held[name].data = array.astype(dtype)

    def backward(self, outputs: Sequence[Any], upstream: Sequence[Any]) -> None:
        if pairs := [
            (out, seed.data) for out, seed in zip(outputs, upstream, strict=True) if out.requires_grad
        ]:
            parents, seeds = zip(*pairs, strict=True)
            self._engine.from_op(np.zeros((), seeds[0].dtype), parents, lambda _: seeds).backward()

    def gradient(self, name: str, tensor: Any) -> Array | None:
        gradient, tensor.grad = tensor.grad, None
        return None if gradient is None else super().array(f"the gradient of {name}", gradient)

    def inference(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = import_module("tinyllm.autograd.mode").no_grad()
        return context

    def weights_from(self, form: str, value: Any, axis: int) -> Any:
        functional = import_module("tinyllm.autograd.functional")
        return functional.exp(value) if form == "log_weights" else functional.softmax(value, axis=axis)

    def generator(self, seed: int) -> Any:
        return import_module("tinyllm.num.rng").PCG32(seed)


BACKEND = TinyllmBackend
