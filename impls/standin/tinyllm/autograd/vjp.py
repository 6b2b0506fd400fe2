"""Backward passes on plain arrays. Each takes `g`, the gradient of the result, and gives the inputs'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tinyllm.num.stable import softmax

_Array = NDArray[Any]


def unbroadcast(g: ArrayLike, shape: Sequence[int]) -> _Array:
    """Sums `g` over the axes along which an array of this shape was broadcast."""
    g, shape = np.asarray(g), tuple(shape)
    if np.broadcast_shapes(shape, g.shape) != g.shape:
        raise ValueError(f"the shape {shape} does not broadcast to {g.shape}")
    padded = (1,) * (g.ndim - len(shape)) + shape
    return np.asarray(g.sum(axis=tuple(a for a, size in enumerate(padded) if size == 1))).reshape(shape)


def matmul_vjp(g: ArrayLike, A: ArrayLike, B: ArrayLike) -> tuple[_Array, _Array]:
    """For `A @ B`, where both have at least two axes."""
    g, A, B = np.asarray(g), np.asarray(A), np.asarray(B)
    return unbroadcast(g @ B.swapaxes(-1, -2), A.shape), unbroadcast(A.swapaxes(-1, -2) @ g, B.shape)


def softmax_vjp(g: ArrayLike, y: ArrayLike, axis: int = -1) -> _Array:
    """`y` is the softmax itself."""
    y = np.asarray(y)
    g = np.where(y == 0, 0, g)  # 0 * inf would be NaN
    return np.asarray(y * (g - (g * y).sum(axis=axis, keepdims=True)))


def log_softmax_vjp(g: ArrayLike, y: ArrayLike, axis: int = -1) -> _Array:
    """`y` is the log-softmax itself."""
    g = np.asarray(g)
    return np.asarray(g - np.exp(y) * g.sum(axis=axis, keepdims=True))


def layernorm_vjp(
    g: ArrayLike, xhat: ArrayLike, rstd: ArrayLike, gamma: ArrayLike
) -> tuple[_Array, _Array, _Array]:
    """The gradients of x, gamma and beta in `xhat * gamma + beta`, where `xhat = (x - mean) * rstd`."""
    g, xhat, gamma = np.asarray(g), np.asarray(xhat), np.asarray(gamma)
    d = g * gamma
    d_x = d - d.mean(axis=-1, keepdims=True) - xhat * (d * xhat).mean(axis=-1, keepdims=True)
    d_x = d_x * np.reshape(rstd, (*xhat.shape[:-1], 1))
    return d_x, unbroadcast(g * xhat, gamma.shape), unbroadcast(g, gamma.shape)


def rmsnorm_vjp(g: ArrayLike, x: ArrayLike, rstd: ArrayLike, w: ArrayLike) -> tuple[_Array, _Array]:
    """The gradients of x and w in `x * rstd * w`, where `rstd` is 1 over the row's root mean square."""
    g, x, w = np.asarray(g), np.asarray(x), np.asarray(w)
    scale = np.reshape(rstd, (*x.shape[:-1], 1))
    xhat, d = x * scale, g * w
    return scale * (d - xhat * (d * xhat).mean(axis=-1, keepdims=True)), unbroadcast(g * xhat, w.shape)


def cross_entropy_vjp(logits: ArrayLike, targets: ArrayLike, ignore_index: int = -100) -> _Array:
    """The gradient of the mean loss over the targets that are not ignored."""
    probabilities, wanted = softmax(logits), np.asarray(targets)[..., None]
    counted, classes = wanted != ignore_index, probabilities.shape[-1]
    if (counted & ((wanted < 0) | (wanted >= classes))).any():
        raise ValueError(f"a target lies outside [0, {classes})")
    return np.where(counted, probabilities - (wanted == np.arange(classes)), 0) / max(int(counted.sum()), 1)
