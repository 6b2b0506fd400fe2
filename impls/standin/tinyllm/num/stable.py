"""Sums and softmax on plain arrays, without overflow. A row that is all -inf has probabilities 0."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]


def _shifted(x: ArrayLike, axis: int) -> tuple[_Array, _Array, _Array]:
    """Each row's maximum, the row less that, and the sum of its exponentials (1 for an all -inf row)."""
    data = np.asarray(x)
    data = data if data.dtype.kind == "f" else data.astype(np.float64)
    top = data.max(axis=axis, keepdims=True, initial=-np.inf)
    empty = top == -np.inf
    rest = data - np.where(empty, 0, top)
    return top, rest, np.exp(rest).sum(axis=axis, keepdims=True) + empty


def logsumexp(x: ArrayLike, axis: int = -1, keepdims: bool = False) -> _Array:
    top, _, total = _shifted(x, axis)
    y: _Array = top + np.log(total)
    return y if keepdims else y.squeeze(axis)


def softmax(x: ArrayLike, axis: int = -1) -> _Array:
    _, rest, total = _shifted(x, axis)
    return np.asarray(np.exp(rest) / total)


def log_softmax(x: ArrayLike, axis: int = -1) -> _Array:
    _, rest, total = _shifted(x, axis)
    return np.asarray(rest - np.log(total))


def kahan_sum(x: ArrayLike) -> float:
    """The sum in the array's own precision, with what each addition rounds away carried into the next."""
    data = np.ravel(x)
    total = lost = data.dtype.type(0)
    for value in data:
        step = value - lost
        new = total + step
        total, lost = new, (new - total) - step
    return float(total)


def pairwise_sum(x: ArrayLike) -> float:
    """The sum in the array's own precision, of neighbours first."""
    data = np.ravel(x)
    while data.size > 1:
        data = np.add.reduceat(data, np.arange(0, data.size, 2))
    return float(data.sum())
