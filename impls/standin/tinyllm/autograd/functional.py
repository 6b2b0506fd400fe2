"""Differentiable operations. Wherever a Tensor is expected, an ndarray counts as a constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor, from_op

if TYPE_CHECKING:
    from tinyllm.num.gradcheck import GradcheckReport

_Array = NDArray[Any]
_Value = Tensor | ArrayLike
_Axes = int | tuple[int, ...] | None


class _Draws(Protocol):
    def uniforms(self, n: int, /) -> ArrayLike: ...


def _tensor(x: _Value) -> Tensor:
    if isinstance(x, Tensor):
        return x
    keeps_dtype = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    return Tensor(x, dtype=np.asarray(x).dtype if keeps_dtype else np.float32)


def _tensors(xs: Sequence[_Value]) -> list[Tensor]:
    """Plain values take the dtype of the first Tensor among them."""
    for first in xs:
        if isinstance(first, Tensor):
            return [x if isinstance(x, Tensor) else Tensor(x, dtype=first.dtype) for x in xs]
    return [_tensor(x) for x in xs]


# Element by element


def exp(x: _Value) -> Tensor:
    x = _tensor(x)
    y = np.exp(x.data)
    return from_op(y, (x,), lambda g: (g * y,), "exp")


def log(x: _Value) -> Tensor:
    x = _tensor(x)
    data = x.data
    with np.errstate(divide="ignore"):  # log 0 = -inf is a fair way to build a mask
        return from_op(np.log(data), (x,), lambda g: (g / data,), "log")


def tanh(x: _Value) -> Tensor:
    x = _tensor(x)
    y = np.tanh(x.data)
    return from_op(y, (x,), lambda g: (g * (1 - y * y),), "tanh")


def sigmoid(x: _Value) -> Tensor:
    x = _tensor(x)
    small = np.exp(-np.abs(x.data))  # at most 1, so nothing overflows
    y = np.where(x.data >= 0, 1, small) / (1 + small)
    return from_op(y, (x,), lambda g: (g * small / (1 + small) ** 2,), "sigmoid")


def relu(x: _Value) -> Tensor:
    x = _tensor(x)
    return masked_fill(x, x.data <= 0, 0.0)


def silu(x: _Value) -> Tensor:
    x = _tensor(x)
    return x * sigmoid(x)


def gelu(x: _Value, approximate: str = "none") -> Tensor:
    x = _tensor(x)
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    if approximate != "none":
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    data = x.data
    cdf = np.vectorize(math.erfc, otypes=[data.dtype])(-data / math.sqrt(2)) / 2
    density = np.exp(-data * data / 2) / math.sqrt(2 * math.pi)
    return from_op(data * cdf, (x,), lambda g: (g * (cdf + data * density),), "gelu")


# Reductions


def _with_axes(reduced: _Array, axis: _Axes, keepdims: bool) -> _Array:
    """Put back the axes that a reduction dropped, so that it broadcasts against the input."""
    return reduced if keepdims or axis is None else np.expand_dims(reduced, axis)


def _count(x: Tensor, axis: _Axes) -> int:
    return x.data.size if axis is None else math.prod(x.shape[a] for a in np.atleast_1d(axis))


def sum(x: _Value, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    x = _tensor(x)
    shape = x.shape
    y = x.data.sum(axis=axis, keepdims=keepdims)
    return from_op(y, (x,), lambda g: (np.full(shape, _with_axes(g, axis, keepdims)),), "sum")


def mean(x: _Value, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    x = _tensor(x)
    return sum(x, axis, keepdims) / _count(x, axis)


def var(x: _Value, axis: _Axes = None, keepdims: bool = False, correction: int = 0) -> Tensor:
    x = _tensor(x)
    return sum((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims) / (_count(x, axis) - correction)


def max(x: _Value, axis: _Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    x = _tensor(x)
    data = x.data
    y = data.max(axis=axis, keepdims=keepdims)

    def vjp(g: _Array) -> tuple[_Array]:
        winners = data == _with_axes(y, axis, keepdims)
        ties = winners.sum(axis=axis, keepdims=True, dtype=data.dtype)
        return (np.where(winners, _with_axes(g, axis, keepdims) / ties, 0),)

    return from_op(y, (x,), vjp, "max")


# Shapes


def reshape(x: _Value, shape: int | Sequence[int]) -> Tensor:
    x = _tensor(x)
    before = x.shape
    return from_op(x.data.reshape(shape), (x,), lambda g: (g.reshape(before),), "reshape")


def transpose(x: _Value, a: int, b: int) -> Tensor:
    x = _tensor(x)
    return from_op(x.data.swapaxes(a, b), (x,), lambda g: (g.swapaxes(a, b),), "transpose")


def permute(x: _Value, dims: Sequence[int]) -> Tensor:
    x = _tensor(x)
    y = x.data.transpose(dims)
    undo = np.argsort([dim % x.ndim for dim in dims])
    return from_op(y, (x,), lambda g: (g.transpose(undo),), "permute")


def concat(xs: Sequence[_Value], axis: int = 0) -> Tensor:
    parts = _tensors(xs)
    y = np.concatenate([part.data for part in parts], axis)
    cuts = np.cumsum([part.shape[axis] for part in parts])[:-1]
    return from_op(y, parts, lambda g: np.split(g, cuts, axis), "concat")


def stack(xs: Sequence[_Value], axis: int = 0) -> Tensor:
    parts = _tensors(xs)
    y = np.stack([part.data for part in parts], axis)
    return from_op(y, parts, lambda g: list(np.moveaxis(g, axis, 0)), "stack")


# Selection. It picks, and never multiplies by 0 or 1, so an inf that is left out does no harm.


def where(cond: ArrayLike, a: _Value, b: _Value) -> Tensor:
    pick = np.array(cond, dtype=bool)
    pair = _tensors((a, b))
    y = np.where(pick, pair[0].data, pair[1].data)
    # Multiplying by ones broadcasts, and sums the gradient back.
    parents = [x * np.ones(y.shape) if x.requires_grad and x.shape != y.shape else x for x in pair]
    return from_op(y, parents, lambda g: (np.where(pick, g, 0), np.where(pick, 0, g)), "where")


def masked_fill(x: _Value, mask: ArrayLike, value: float) -> Tensor:
    """Write `value` where `mask` is True. No gradient reaches those elements."""
    x = _tensor(x)
    filled = np.array(mask, dtype=bool)
    y = np.where(filled, x.dtype.type(value), x.data)
    if y.shape != x.shape:
        raise ValueError(f"a mask of shape {filled.shape} does not broadcast to {x.shape}")
    return from_op(y, (x,), lambda g: (np.where(filled, 0, g),), "masked_fill")


def gather(x: _Value, idx: ArrayLike, axis: int) -> Tensor:
    """Take the elements that `idx` names along `axis`; for axis 1, `out[i, j] = x[i, idx[i, j]]`."""
    chosen = np.asarray(idx)
    index: list[_Array] = list(np.indices(chosen.shape, sparse=True))
    index[axis] = chosen
    return _tensor(x)[tuple(index)]


def embedding(weight: _Value, ids: ArrayLike) -> Tensor:
    return _tensor(weight)[np.asarray(ids)]


# Softmax. A row that is all -inf has probabilities 0 and passes no gradient.


def _shifted(data: _Array, axis: int) -> tuple[_Array, _Array, _Array]:
    """Each row's maximum, the softmax, and its denominator after that shift (1 for an all -inf row)."""
    top = data.max(axis=axis, keepdims=True, initial=-np.inf)
    empty = top == -np.inf
    powers = np.exp(data - np.where(empty, 0, top))
    total = powers.sum(axis=axis, keepdims=True) + empty
    return top, powers / total, total


def softmax(x: _Value, axis: int = -1) -> Tensor:
    x = _tensor(x)
    _, y, _ = _shifted(x.data, axis)

    def vjp(g: _Array) -> tuple[_Array]:
        g = np.where(y == 0, 0, g)  # 0 * inf would be NaN
        return (y * (g - (g * y).sum(axis=axis, keepdims=True)),)

    return from_op(y, (x,), vjp, "softmax")


def log_softmax(x: _Value, axis: int = -1) -> Tensor:
    x = _tensor(x)
    top, probabilities, total = _shifted(x.data, axis)
    empty = top == -np.inf

    def vjp(g: _Array) -> tuple[_Array]:
        g = np.where(empty, 0, g)
        return (g - probabilities * g.sum(axis=axis, keepdims=True),)

    return from_op(x.data - np.where(empty, 0, top) - np.log(total), (x,), vjp, "log_softmax")


def logsumexp(x: _Value, axis: int = -1, keepdims: bool = False) -> Tensor:
    x = _tensor(x)
    top, probabilities, total = _shifted(x.data, axis)
    y = top + np.log(total)

    def vjp(g: _Array) -> tuple[_Array]:
        return (probabilities * np.where(probabilities == 0, 0, _with_axes(g, axis, keepdims)),)

    return from_op(y if keepdims else y.squeeze(axis), (x,), vjp, "logsumexp")


# Layers


def matmul(a: _Value, b: _Value) -> Tensor:
    left, right = _tensors((a, b))
    return left @ right


def dropout(x: _Value, p: float, training: bool, rng: _Draws) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"p is a probability, not {p}")
    x = _tensor(x)
    if not training or p == 0:
        return x
    dropped = np.asarray(rng.uniforms(x.data.size)).reshape(x.shape) < p
    return masked_fill(x, dropped, 0.0) / (1 - p if p < 1 else 1)


def gradcheck_all(rtol: float = 1e-5) -> dict[str, GradcheckReport]:
    """For each operation here, how its gradient compares with central differences."""
    from tinyllm.autograd.op_checks import check_operations

    return check_operations(rtol)
