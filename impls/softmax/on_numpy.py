"""A softmax along any axis, with its backward pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def softmax(x: Array, axis: Any, keep: Array, temperature: float) -> Array:
    """A row with nothing to read gets zeros."""
    scores = np.where(keep, x / temperature, -np.inf)
    top = scores.max(axis, keepdims=True)
    terms = np.exp(scores - np.where(top == -np.inf, 0, top))
    total = terms.sum(axis, keepdims=True)
    weights: Array = terms / np.where(top == -np.inf, 1, total)
    return weights


def backward(x: Array, axis: int, keep: Array, temperature: float, d_weights: Array) -> dict[str, Array]:
    y = softmax(x, axis, keep, temperature)
    mean = (y * d_weights).sum(axis, keepdims=True)
    return {"x": y * (d_weights - mean) / temperature}
