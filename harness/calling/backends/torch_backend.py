"""torch, on any device."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from harness.calling.backends.numpy_backend import Backend, described, scattered
from harness.calling.backends.torch_mods import block_mask_of, in_torch
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.unwritten import MAX_ELEMENTS, fill_results_of
from harness.sandbox.confinement import PREPARATIONS
from harness.spec import Array
from harness.spec.mod import Mod

_CASTS = {"float32": "float", "float64": "double", "float16": "half", "bfloat16": "bfloat16"}
_DECORATORS = ("disable", "allow_in_graph", "assume_constant_result")  # of torch.compiler


def _bridge() -> tuple[Callable[[Array], torch.Tensor], Callable[[torch.Tensor], Array]]:
    """torch 2.2, the last for an Intel Mac, cannot talk to numpy 2 except through DLPack, which is slower."""
    try:
        torch.from_numpy(np.zeros(1))
    except RuntimeError:
        return from_dlpack, np.from_dlpack
    return torch.from_numpy, torch.Tensor.numpy


_from_numpy, _to_numpy = _bridge()


class _Seeded(torch.autograd.Function):
    """A scalar that sends the given gradients back. `backward(gradient)` would import sympy, at 0.8 s."""

    @staticmethod
    def forward(context: Any, seeds: list[torch.Tensor], *outputs: torch.Tensor) -> torch.Tensor:
        context.seeds = seeds
        return torch.zeros((), device=outputs[0].device)

    @staticmethod
    def backward(context: Any, *_: Any) -> tuple[torch.Tensor | None, ...]:
        return None, *context.seeds


class TorchBackend(Backend):
    """For `torch.nn.Module`s and plain functions."""

    name, lists_parameters = "torch", "named_parameters"

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(device)
        try:
            torch.zeros(1, device=device).tolist()
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).partition("\n")[0]
            raise BindingError("--device", f"torch cannot use {device!r} here: {reason}") from None

    def tensor(self, array: Array, dtype: str, gradient: bool = False, strided: str = "") -> Any:
        return self.constant(array, dtype, strided).requires_grad_(gradient)

    def constant(self, array: Array, dtype: str, strided: str = "") -> Any:
        kind = getattr(torch, dtype) if array.dtype.kind == "f" else None
        dense = _from_numpy(np.array(array, order="C")).to(self.device, kind)
        # Detached, so that it is a leaf and not a view of one.
        return scattered(dense, strided, partial(torch.empty, device=self.device)).detach()

    def array(self, name: str, value: Any) -> Array:
        if not isinstance(value, torch.Tensor) or value.is_complex():
            raise WrongReturn(f"{name} is {described(value)}, and should be a real torch.Tensor")
        value = value.detach().cpu()
        return np.array(_to_numpy(value.float() if value.dtype == torch.bfloat16 else value))

    constant_array = array

    def joined(self, parts: Sequence[Any], axis: int) -> Any:
        return torch.cat(list(parts), axis).contiguous()

    def write(self, tensor: Any, array: Array) -> None:
        with torch.no_grad():
            tensor.copy_(_from_numpy(np.array(array)))

    def prepare(self, module: Any, dtype: str) -> bool:
        if not isinstance(module, torch.nn.Module):
            return False
        lazy = any(isinstance(p, torch.nn.UninitializedParameter) for p in module.parameters())
        if lazy:  # an uninitialised parameter has no `bfloat16` method
            module.to(self.device, getattr(torch, dtype))
        elif (dtype, self.device) != ("float32", "cpu"):
            # Unlike `to(dtype)`, these leave a complex buffer its imaginary part.
            getattr(module.to(self.device), _CASTS[dtype])()
        return lazy

    def parameters(self, module: Any) -> dict[str, Any]:
        is_module = isinstance(module, torch.nn.Module)
        return dict(module.named_parameters(remove_duplicate=False)) if is_module else {}

    def assign(self, module: Any, values: Mapping[str, Array], held: Mapping[str, Any], dtype: str) -> None:
        for name, array in values.items():
            self.write(held[name], array)

    def backward(self, outputs: Sequence[Any], upstream: Sequence[Any]) -> None:
        if pairs := [(out, seed) for out, seed in zip(outputs, upstream, strict=True) if out.requires_grad]:
            _Seeded.apply([seed for _, seed in pairs], *(out for out, _ in pairs)).backward()  # type: ignore[no-untyped-call]

    def inference(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def weights_from(self, form: str, value: Any, axis: int) -> Any:
        value = value.to(torch.promote_types(value.dtype, torch.float32))  # to add no rounding of ours
        return value.exp() if form == "log_weights" else value.softmax(axis)

    def mod(self, mod: Mod, key: str) -> Any:
        return in_torch(mod, key, self.device)

    def block_mask(self, mask_mod: Any, shape: tuple[int, int, int, int], offset: int) -> Any:
        return block_mask_of(mask_mod, shape, offset, self.device)

    def generator(self, seed: int) -> Any:
        torch.manual_seed(seed)

    def fill_unwritten(self) -> None:
        """Deterministic mode would do it too, but would change the algorithms that are being tested."""
        super().fill_unwritten()
        owners = {
            torch: ("empty", "empty_like", "empty_strided", "empty_permuted"),
            torch.Tensor: ("new_empty", "new_empty_strided"),
        }
        is_traced = getattr(torch.compiler, "is_compiling", lambda: False)
        for name, function in fill_results_of("torch", owners, _fill_with_nan, is_traced).items():
            # Else TorchScript would try to compile it.
            torch.jit._builtins._register_builtin(function, f"aten::{name}")


def _fill_with_nan(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    fills = is_plain and tensor.is_floating_point() and (tensor.numel() <= MAX_ELEMENTS or not tensor.is_cpu)
    if fills:
        tensor.detach().fill_(torch.nan)
    return fills


def _run_eagerly() -> None:
    """A confined worker can start no compiler, and compiled code computes what its source does."""

    def unchanged(model: Any = None, *_: Any, fn: Any = None, **__: Any) -> Any:
        return next((given for given in (model, fn) if given is not None), unchanged)

    os.environ.update(TORCHDYNAMO_DISABLE="1", TORCH_COMPILE_DISABLE="1")
    # Those switches are read only after the compiler's front end is imported, which takes seconds.
    vars(torch)["compile"] = unchanged
    vars(torch.compiler).update(dict.fromkeys(_DECORATORS, unchanged), reset=lambda: None)


PREPARATIONS.append(_run_eagerly)
# torch seeds itself from the clock, and the same code must get the same report.
torch.manual_seed(0)
# Cases are small, and on a busy machine threads that wait for each other make each call ten times slower.
torch.set_num_threads(1)


BACKEND = TorchBackend
