"""Attention rollout, with its backward pass. The first layer is the one nearest to the input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def mixed(layer: Array, residual: float) -> Array:
    fused = layer.mean(1)
    identity = np.eye(layer.shape[-1], dtype=layer.dtype)
    matrix: Array = (1 - residual) * fused + residual * identity
    return matrix


def roll_out(weights: Array, residual: float) -> tuple[Array, Array]:
    """After the last layer, and after each."""
    products = [mixed(weights[0], residual)]
    for layer in weights[1:]:
        products.append(mixed(layer, residual) @ products[-1])
    return products[-1], np.stack(products)


def backward(weights: Array, residual: float, d_rollout: Any = 0, d_rollouts: Any = 0) -> dict[str, Array]:
    below = roll_out(weights, residual)[1]
    d_each, d_product, d_weights = d_rollouts + np.zeros_like(below), d_rollout, np.zeros_like(weights)
    for at in reversed(range(len(weights))):
        d_product = d_product + d_each[at]
        d_mixed = d_product @ below[at - 1].mT if at else d_product
        d_weights[at] = d_mixed[:, None] * (1 - residual) / weights.shape[2]
        d_product = mixed(weights[at], residual).mT @ d_product
    return {"weights": d_weights}
