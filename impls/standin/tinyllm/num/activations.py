"""Activations on plain arrays. Each `dNAME` is the derivative of `NAME`, at the same argument."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _floats(x: ArrayLike) -> _Array:
    data = np.asarray(x)
    return data if data.dtype.kind == "f" else data.astype(np.float64)


def sigmoid(x: ArrayLike) -> _Array:
    x = _floats(x)
    small = np.exp(-np.abs(x))  # at most 1, so nothing overflows
    return np.asarray(np.where(x >= 0, 1, small) / (1 + small))


def dsigmoid(x: ArrayLike) -> _Array:
    return np.asarray(sigmoid(x) * sigmoid(-_floats(x)))


def tanh(x: ArrayLike) -> _Array:
    return np.asarray(np.tanh(_floats(x)))


def dtanh(x: ArrayLike) -> _Array:
    return np.asarray(1 - tanh(x) ** 2)


def relu(x: ArrayLike) -> _Array:
    return np.asarray(np.maximum(_floats(x), 0))


def drelu(x: ArrayLike) -> _Array:
    x = _floats(x)
    return np.asarray(x > 0, dtype=x.dtype)


def softplus(x: ArrayLike) -> _Array:
    return np.asarray(np.logaddexp(_floats(x), 0))


def dsoftplus(x: ArrayLike) -> _Array:
    return sigmoid(x)


def silu(x: ArrayLike) -> _Array:
    return np.asarray(_floats(x) * sigmoid(x))


def dsilu(x: ArrayLike) -> _Array:
    return np.asarray(sigmoid(x) + _floats(x) * dsigmoid(x))


def _normal_cdf(x: _Array) -> _Array:
    return np.asarray(np.vectorize(math.erfc, otypes=[x.dtype])(-x / math.sqrt(2)) / 2)


def gelu_erf(x: ArrayLike) -> _Array:
    x = _floats(x)
    return np.asarray(x * _normal_cdf(x))


def dgelu_erf(x: ArrayLike) -> _Array:
    x = _floats(x)
    return np.asarray(_normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def gelu_tanh(x: ArrayLike) -> _Array:
    x = _floats(x)
    return np.asarray(x * (1 + tanh(_SLOPE * (x + _CUBIC * x**3))) / 2)


def dgelu_tanh(x: ArrayLike) -> _Array:
    x = _floats(x)
    inner = _SLOPE * (x + _CUBIC * x**3)
    return np.asarray((1 + tanh(inner) + x * dtanh(inner) * _SLOPE * (1 + 3 * _CUBIC * x * x)) / 2)
