"""Starting values for weights. Each function returns a new float32 array; a weight is [out, in, ...]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from tinyllm.num.rng import PCG32
from tinyllm.prob.rv import normal

_Weights = NDArray[np.float32]
_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


class _Draw(Protocol):
    def uniform(self) -> float: ...


def _or_default(rng: _Draw | None) -> _Draw:
    return PCG32(0).substream("init") if rng is None else rng


def fans(shape: Sequence[int]) -> tuple[int, int]:
    """How many inputs feed one output, and how many outputs one input feeds."""
    if len(shape) < 2 or min(shape) < 1:
        raise ValueError(f"a weight has at least two axes, none empty, and not the shape {tuple(shape)}")
    field = math.prod(shape[2:])
    return shape[1] * field, shape[0] * field


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """`param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"there is no gain for {nonlinearity!r}: choose leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def normal_init(shape: Sequence[int], std: float = 0.02, rng: _Draw | None = None) -> _Weights:
    if std < 0:
        raise ValueError(f"std cannot be negative, and is {std}")
    return (std * normal(_or_default(rng), math.prod(shape))).reshape(shape).astype(np.float32)


def _uniform(shape: Sequence[int], std: float, rng: _Draw | None) -> _Weights:
    rng = _or_default(rng)
    draws = np.array([rng.uniform() for _ in range(math.prod(shape))])
    return np.array(math.sqrt(3) * std * (2 * draws - 1), dtype=np.float32).reshape(shape)


def xavier_uniform(shape: Sequence[int], gain: float = 1.0, rng: _Draw | None = None) -> _Weights:
    return _uniform(shape, gain * math.sqrt(2 / sum(fans(shape))), rng)


def xavier_normal(shape: Sequence[int], gain: float = 1.0, rng: _Draw | None = None) -> _Weights:
    return normal_init(shape, gain * math.sqrt(2 / sum(fans(shape))), rng)


def _kaiming_std(shape: Sequence[int], fan_mode: str, nonlinearity: str) -> float:
    if fan_mode not in ("fan_in", "fan_out"):
        raise ValueError(f"fan_mode is 'fan_in' or 'fan_out', not {fan_mode!r}")
    return calculate_gain(nonlinearity) / math.sqrt(fans(shape)[fan_mode == "fan_out"])


def kaiming_uniform(
    shape: Sequence[int], fan_mode: str = "fan_in", nonlinearity: str = "relu", rng: _Draw | None = None
) -> _Weights:
    return _uniform(shape, _kaiming_std(shape, fan_mode, nonlinearity), rng)


def kaiming_normal(
    shape: Sequence[int], fan_mode: str = "fan_in", nonlinearity: str = "relu", rng: _Draw | None = None
) -> _Weights:
    return normal_init(shape, _kaiming_std(shape, fan_mode, nonlinearity), rng)


def scaled_residual_std(base_std: float, n_layers: int) -> float:
    """For a layer that writes to a residual stream, to which each of `n_layers` blocks adds twice."""
    if n_layers < 1:
        raise ValueError(f"n_layers is at least 1, not {n_layers}")
    return base_std / math.sqrt(2 * n_layers)
