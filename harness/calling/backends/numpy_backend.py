"""numpy, which has no autograd. Its class is the base of every back end."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import numpy as np

from harness.calling.errors import BindingError, WrongReturn
from harness.calling.paths import put
from harness.calling.unwritten import MAX_ELEMENTS, fill_results_of
from harness.spec import Array
from harness.spec.mod import Mod

ForwardPass = Callable[[Any, dict[Any, Any]], dict[str, Any]]  # of a module, on its arguments


class Backend:
    """Moves arrays into and out of one framework, and takes vector-Jacobian products in it."""

    name = "numpy"
    lists_parameters = "state_dict"  # the method of a module that does
    has_mutable_arrays = True

    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def running(self, dtype: str) -> AbstractContextManager[object]:
        """Encloses all that is done for one case."""
        return nullcontext()

    def tensor(self, array: Array, dtype: str, gradient: bool = False, strided: str = "") -> Any:
        """A private copy of float data."""
        return scattered(np.array(array, dtype, order="C"), strided, np.empty)

    def constant(self, array: Array, dtype: str, strided: str = "") -> Any:
        """A private copy of a mask, lengths or positions."""
        copy = np.array(array, dtype if array.dtype.kind == "f" else None, order="C")
        return scattered(copy, strided, np.empty)

    def array(self, name: str, value: Any) -> Array:
        """A copy of a result."""
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise WrongReturn(f"{name} is {described(value)}, and should be a numpy array of numbers")
        return np.array(value)

    def constant_array(self, name: str, value: Any) -> Array:
        """A copy of a result that has no gradient, such as a mask."""
        return Backend.array(self, name, value)

    def plain_array(self, name: str, value: Any) -> Array:
        """A copy of a result that autograd never sees, which may be a numpy array in any framework."""
        return Backend.array(self, name, value) if isinstance(value, np.ndarray) else self.array(name, value)

    def joined(self, parts: Sequence[Any], axis: int) -> Any:
        """A contiguous copy of `parts`, end to end."""
        return np.ascontiguousarray(np.concatenate(parts, axis))

    def write(self, tensor: Any, array: Array) -> None:
        tensor[...] = array

    def further_arguments(
        self, target: Any, positional: list[Any], keywords: dict[str, Any]
    ) -> dict[str, Any]:
        """What a constructor needs in this framework, and a binding need not give."""
        return {}

    def adopted(self, module: Any) -> Any:
        """A new module, as an object that holds its parameters and can be called."""
        return module

    def prepare(self, module: Any, dtype: str) -> bool:
        """Move a new module to `dtype`. True if it has layers that a first call must bring to life."""
        return False

    def parameters(self, module: Any) -> dict[str, Any]:
        if hasattr(module, "state_dict"):
            return dict(module.state_dict())
        attributes = getattr(module, "__dict__", {}).items()
        return {name: a for name, a in attributes if isinstance(a, np.ndarray) and a.dtype.kind == "f"}

    def assign(self, module: Any, values: Mapping[str, Array], held: Mapping[str, Any], dtype: str) -> None:
        if hasattr(module, "load_state_dict"):
            module.load_state_dict({**held, **{name: array.astype(dtype) for name, array in values.items()}})
            return
        for name, array in values.items():
            put(module, name, array.astype(dtype))

    def recorded(
        self, forward: ForwardPass, module: Any, tensors: dict[Any, Any], held: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The outputs of a forward pass that `backward` will follow."""
        return forward(module, tensors)

    def backward(self, outputs: Sequence[Any], upstream: Sequence[Any]) -> None:
        raise NotImplementedError("numpy code has no autograd: the binding names its backward function")

    def gradient(self, name: str, tensor: Any) -> Array | None:
        """Takes the gradient off a leaf."""
        gradient, tensor.grad = tensor.grad, None
        return None if gradient is None else self.array(f"the gradient of {name}", gradient)

    def is_reached(self, gradient: Array | None) -> bool:
        """Whether the outputs depend on the weight that got this gradient."""
        return gradient is not None

    def inference(self) -> AbstractContextManager[object]:
        return nullcontext()

    def weights_from(self, form: str, value: Any, axis: int) -> Any:
        """The weights that `log_weights` or `scores` stand for."""
        if form == "log_weights":
            return np.exp(value.astype(np.float64))
        shares = np.exp(value.astype(np.float64) - value.max(axis, keepdims=True))
        return shares / shares.sum(axis, keepdims=True)

    def mod(self, mod: Mod, key: str) -> Any:
        """A `mask_mod` or a `score_mod`, as a function that the code can call."""
        return mod

    def block_mask(self, mask_mod: Any, shape: tuple[int, int, int, int], offset: int) -> Any:
        raise BindingError("call", "a `block_mask` is torch's.", advice="Pass `mask_mod` in its place.")

    def generator(self, seed: int) -> Any:
        """What a constructor takes as `rng`. None where the framework is seeded as a whole."""
        return np.random.default_rng(seed)

    def fill_unwritten(self) -> None:
        """From now on, `empty` and its kin give the code NaN."""
        fill_results_of("numpy", {np: ("empty", "empty_like")}, _fill_with_nan)


def _fill_with_nan(array: Any) -> bool:
    if fills := isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size <= MAX_ELEMENTS:
        array.fill(np.nan)
    return fills


def scattered(dense: Any, strided: str, empty: Any) -> Any:
    """The same elements with the leading axes stored in reverse, and gaps in or between the rows."""
    if not strided or not dense.ndim:
        return dense
    if strided == "far":
        return _far_apart(dense, empty) if dense.ndim > 2 and len(dense) > 2 else dense
    *leading, last = dense.shape
    room = empty((*reversed(leading), 2 * last + (strided == "odd")), dtype=dense.dtype)
    room[...] = 77  # code that reads the gaps must go wrong, and alike in each run
    view = room[..., ::2] if strided == "all" else room[..., :last]
    for axis in range(len(leading) // 2):
        view = view.swapaxes(axis, len(leading) - 1 - axis)
    view[...] = dense
    return view


def _far_apart(dense: Any, empty: Any) -> Any:
    """The last of the leading slices starts past element 2^31. The gaps are never touched."""
    stride, size = 2**31 // (len(dense) - 1) // 256 * 256 + 256, prod(dense.shape[1:])
    view = empty((len(dense), stride), dtype=dense.dtype)[:, :size].reshape(dense.shape)
    view[...] = dense
    return view


def described(value: Any) -> str:
    if value is None or value is Ellipsis or value is NotImplemented:
        return repr(value)
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return f"of type {type(value).__name__}" + (f" ({value.dtype})" if isinstance(value, np.ndarray) else "")


BACKEND = Backend
