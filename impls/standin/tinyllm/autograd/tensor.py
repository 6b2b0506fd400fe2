"""A float array that remembers how it was computed, and reverse-mode differentiation."""

from __future__ import annotations

import copy
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from tinyllm.autograd.mode import is_grad_enabled

_Array = NDArray[Any]
_Vjp = Callable[[_Array], Sequence[_Array | None]]
_BASIC_INDEX = (int, slice, type(None), type(...))
_clock = itertools.count()


class Tensor:
    # Makes `ndarray + Tensor` call our reflected operator instead of looping over elements.
    __array_ufunc__ = None

    # `from_op` sets these on recorded results. A tensor without a `_vjp` is a leaf.
    _vjp: _Vjp | None = None
    _parents: tuple[Tensor, ...] = ()
    _op = ""
    _born = 0

    def __init__(
        self, data: Tensor | ArrayLike, requires_grad: bool = False, dtype: DTypeLike = np.float32
    ) -> None:
        if np.dtype(dtype).kind != "f":
            raise ValueError(f"a Tensor holds floats, not {np.dtype(dtype)}")
        self.data: _Array = np.array(data.data if isinstance(data, Tensor) else data, dtype=dtype)
        self.grad: _Array | None = None
        self.requires_grad = bool(requires_grad)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return f"Tensor({self.data!r}, requires_grad={self.requires_grad})"

    def numpy(self) -> _Array:
        return self.data

    def detach(self) -> Tensor:
        """The same array, cut off from the graph."""
        return _constant(self.data)

    def backward(self, grad: Tensor | ArrayLike | None = None) -> None:
        """Add the gradient of `sum(self * grad)` to `.grad` of every leaf that it depends on."""
        if not self.requires_grad:
            raise RuntimeError("backward needs a tensor that requires grad")
        if grad is None:
            if self.data.size != 1:
                raise RuntimeError(f"backward needs a seed gradient for a tensor of shape {self.shape}")
            grad = np.ones(self.shape)
        seed = Tensor(grad, dtype=self.dtype).data
        if seed.shape != self.shape:
            raise ValueError(f"the seed has shape {seed.shape}, but the tensor has {self.shape}")
        _propagate(self, seed)

    def __neg__(self) -> Tensor:
        return from_op(-self.data, (self,), lambda g: (-g,), "neg")

    def __add__(self, other: Tensor | ArrayLike) -> Tensor:
        right = _operand(other, self)
        return from_op(self.data + right.data, (self, right), lambda g: (g, g), "add")

    def __sub__(self, other: Tensor | ArrayLike) -> Tensor:
        right = _operand(other, self)
        return from_op(self.data - right.data, (self, right), lambda g: (g, -g), "sub")

    def __mul__(self, other: Tensor | ArrayLike) -> Tensor:
        right = _operand(other, self)
        a, b = self.data, right.data

        def vjp(g: _Array) -> Sequence[_Array | None]:
            return g * b if self.requires_grad else None, g * a if right.requires_grad else None

        return from_op(a * b, (self, right), vjp, "mul")

    def __truediv__(self, other: Tensor | ArrayLike) -> Tensor:
        right = _operand(other, self)
        b = right.data
        out = self.data / b

        def vjp(g: _Array) -> Sequence[_Array | None]:
            return g / b if self.requires_grad else None, -g * out / b if right.requires_grad else None

        return from_op(out, (self, right), vjp, "div")

    def __matmul__(self, other: Tensor | ArrayLike) -> Tensor:
        right = _operand(other, self)
        a, b = self.data, right.data

        def vjp(g: _Array) -> Sequence[_Array | None]:
            # A vector is a one-row matrix on the left and a one-column matrix on the right.
            rows, columns = a, b
            if b.ndim == 1:
                columns, g = b[:, None], g[..., None]
            if a.ndim == 1:
                rows, g = a[None, :], g[..., None, :]
            d_a, d_b = g @ columns.swapaxes(-1, -2), rows.swapaxes(-1, -2) @ g
            return d_a[..., 0, :] if a.ndim == 1 else d_a, d_b[..., 0] if b.ndim == 1 else d_b

        return from_op(a @ b, (self, right), vjp, "matmul")

    def __radd__(self, other: ArrayLike) -> Tensor:
        return _operand(other, self) + self

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return _operand(other, self) - self

    def __rmul__(self, other: ArrayLike) -> Tensor:
        return _operand(other, self) * self

    def __rtruediv__(self, other: ArrayLike) -> Tensor:
        return _operand(other, self) / self

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return _operand(other, self) @ self

    def __pow__(self, exponent: float) -> Tensor:
        x, p = self.data, float(exponent)
        return from_op(x**p, (self,), lambda g: (g * p * x ** (p - 1) if p else np.zeros_like(x),), "pow")

    def __getitem__(self, index: Any) -> Tensor:
        x = self.data
        parts = index if isinstance(index, tuple) else (index,)
        basic = all(isinstance(part, _BASIC_INDEX) for part in parts)
        if not basic:
            index = copy.deepcopy(index)  # the caller may reuse its index array before backward

        def vjp(g: _Array) -> Sequence[_Array]:
            d_x = np.zeros(x.shape, g.dtype)
            if basic:
                d_x[index] = g
            else:
                np.add.at(d_x, index, g)  # an index array may name an element twice
            return (d_x,)

        return from_op(x[index], (self,), vjp, "index")


def from_op(data: ArrayLike, parents: Sequence[Tensor], vjp: _Vjp, op: str = "") -> Tensor:
    """Wrap the result of an operation, keeping its dtype.

    `vjp` maps the result's gradient to one gradient (or None) for each parent, and must not
    write to its argument.
    """
    array = np.asarray(data)
    result = _constant(array if array.dtype.kind == "f" else array.astype(np.float32))
    for parent in parents:
        if parent.requires_grad and is_grad_enabled():
            result.requires_grad = True
            result._vjp, result._parents, result._op, result._born = vjp, tuple(parents), op, next(_clock)
            break
    return result


def _constant(array: _Array) -> Tensor:
    """A Tensor around this very array: the constructor would copy it."""
    tensor = Tensor.__new__(Tensor)
    tensor.data, tensor.grad, tensor.requires_grad = array, None, False
    return tensor


def _operand(value: Tensor | ArrayLike, beside: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else _constant(np.array(value, dtype=beside.data.dtype))


def _propagate(root: Tensor, seed: _Array) -> None:
    """Visit the youngest tensor first: by then, all that used it have sent their gradients."""
    grads = {id(root): seed}
    waiting = [(-root._born, id(root), root)]
    while waiting:
        _, key, node = heapq.heappop(waiting)
        grad = grads.pop(key)
        if node._vjp is None:
            # Always a new array: one gradient may be on its way to several leaves.
            node.grad = np.array(grad if node.grad is None else node.grad + grad, dtype=node.data.dtype)
            continue
        for parent, share in zip(node._parents, node._vjp(grad), strict=True):
            if share is None or not parent.requires_grad:
                continue
            share = np.asarray(share, dtype=parent.data.dtype)
            if share.shape != parent.data.shape:
                share = _unbroadcast(share, parent.data.shape, node._op)
            key = id(parent)
            if key in grads:
                grads[key] = np.asarray(grads[key] + share)
            else:
                grads[key] = share
                heapq.heappush(waiting, (-parent._born, key, parent))


def _unbroadcast(grad: _Array, shape: tuple[int, ...], op: str) -> _Array:
    """Sum a gradient over the axes along which its tensor was broadcast."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(grad.ndim) if padded[axis] == 1)
    summed: _Array = grad.sum(axis=axes, keepdims=True)
    if summed.shape != padded:
        raise ValueError(f"op {op!r} gave a gradient of shape {grad.shape} for a tensor of shape {shape}")
    return summed.reshape(shape)
