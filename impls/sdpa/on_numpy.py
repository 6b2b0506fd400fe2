"""Scaled dot-product attention, with its backward pass written by hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Attention:
    query: Array  # [B, H, T, D]
    keys: Array  # [B, Hkv, S, D]
    values: Array  # [B, Hkv, S, Dv]
    real: Array  # [B, S], False at padding
    pairs: Array  # [B, H, T, S], True where a query may read
    bias: Array | None
    causal: bool
    align: str
    window: int | None
    scale: float | None
    temperature: float

    def forward(self) -> tuple[Array, Array]:
        """The context and the weights."""
        keep, bias = self.real[:, None, None] & self.pairs, self.bias
        scores = self.query @ self.for_each_head(self.keys).mT * self.factor()
        if bias is not None:
            scores = scores + bias
        keep = keep & self.in_sight()
        weights = softmax(scores, keep, axis=-1)
        return weights @ self.for_each_head(self.values), weights

    def backward(self, d_context: Array | None, d_weights: Array | None) -> dict[str, Array]:
        context, weights = self.forward()
        d_context = np.zeros_like(context) if d_context is None else d_context
        d_total = d_context @ self.for_each_head(self.values).mT + (0 if d_weights is None else d_weights)
        d_scores = weights * (d_total - (weights * d_total).sum(-1, keepdims=True))
        return {
            "query": d_scores @ self.for_each_head(self.keys) * self.factor(),
            "keys": self.over_each_group(d_scores.mT @ self.query) * self.factor(),
            "values": self.over_each_group(weights.mT @ d_context),
        }

    def factor(self) -> float:
        default: float = self.query.shape[-1] ** -0.5
        return (default if self.scale is None else self.scale) / self.temperature

    def in_sight(self) -> Array:
        """[T, S]: what causality and the window allow."""
        T, S = self.query.shape[2], self.keys.shape[2]
        own = S - T if self.align == "bottom_right" else 0  # the diagonal of each query's own position
        allowed = np.tri(T, S, own, bool) if self.causal else np.ones((T, S), bool)
        if (window := self.window) is not None:
            allowed &= np.tri(T, S, own + window - 1, bool) & ~np.tri(T, S, own - window, bool)
        return allowed

    def for_each_head(self, shared: Array) -> Array:
        group = self.query.shape[1] // shared.shape[1]
        return np.repeat(shared, group, axis=1)

    def over_each_group(self, by_head: Array) -> Array:
        B, Hkv, S, _ = self.keys.shape
        summed: Array = by_head.reshape(B, Hkv, -1, S, by_head.shape[-1]).sum(2)
        return summed


def softmax(scores: Array, keep: Array, axis: int) -> Array:
    masked, empty = np.where(keep, scores, -np.inf), ~keep.any(axis, keepdims=True)
    shares = np.exp(masked - np.where(empty, 0, masked.max(axis, keepdims=True)))
    weights: Array = shares / np.where(empty, 1, shares.sum(axis, keepdims=True))
    return weights


def attend(*arguments: Any) -> tuple[Array, Array]:
    return Attention(*arguments).forward()


def backward(
    *arguments: Any, d_context: Array | None = None, d_weights: Array | None = None
) -> dict[str, Array]:
    return Attention(*arguments).backward(d_context, d_weights)
