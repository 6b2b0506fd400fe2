"""A linear layer for inputs with any leading axes, with its backward pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    product: Array = x @ weight.T
    output: Array = product if bias is None else product + bias
    return output


def backward(x: Array, weight: Array, bias: Array | None, d_output: Array) -> dict[str, Array]:
    rows, d_rows = x.reshape(-1, x.shape[-1]), d_output.reshape(-1, len(weight))
    d_x = d_output @ weight
    d_weight = d_rows.T @ rows
    d_bias = np.sum(d_rows, 0)
    return {"x": d_x, "W": d_weight} | ({} if bias is None else {"b": d_bias})
