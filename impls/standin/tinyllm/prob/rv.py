"""Random variables: moments of a finite distribution, and normal draws from uniform ones."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class _Draw(Protocol):
    def uniform(self) -> float: ...


def expectation(values: ArrayLike, probs: ArrayLike) -> float:
    x, p = np.asarray(values, dtype=np.float64), np.asarray(probs, dtype=np.float64)
    if x.ndim != 1 or x.shape != p.shape:
        raise ValueError(f"values and probs are vectors of one length, not {x.shape} and {p.shape}")
    if (p < 0).any() or not math.isclose(p.sum(), 1, abs_tol=1e-6):
        raise ValueError("probs must not be negative, and must sum to 1")
    return float(x @ p)


def variance(values: ArrayLike, probs: ArrayLike) -> float:
    return expectation((np.asarray(values, dtype=np.float64) - expectation(values, probs)) ** 2, probs)


def box_muller(u1: float, u2: float) -> tuple[float, float]:
    """Two independent standard normal numbers from two uniform ones in [0, 1)."""
    if not (0 <= u1 < 1 and 0 <= u2 < 1):
        raise ValueError(f"u1 and u2 lie in [0, 1), and are {u1} and {u2}")
    radius, angle = math.sqrt(-2 * math.log(1 - u1)), 2 * math.pi * u2
    return radius * math.cos(angle), radius * math.sin(angle)


def normal(rng: _Draw, n: int) -> NDArray[np.float64]:
    """`n` standard normal draws."""
    if n < 0:
        raise ValueError(f"cannot draw {n} numbers")
    pairs = [box_muller(rng.uniform(), rng.uniform()) for _ in range((n + 1) // 2)]
    return np.array(pairs, dtype=np.float64).reshape(-1)[:n]
