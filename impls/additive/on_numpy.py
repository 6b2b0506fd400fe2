"""Bahdanau additive attention, with its backward pass written by hand."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def length_mask(lengths: ArrayLike, S: int) -> NDArray[np.bool_]:
    """True at the first `lengths[b]` of the S positions of row b."""
    counts = np.asarray(lengths)
    if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 0).any() or (counts > S).any():
        raise ValueError("lengths must be a 1-D array of integers in [0, S]")
    return np.arange(S) < counts[:, None]


class AdditiveAttention:
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: np.random.Generator | None = None) -> None:
        if min(d_query, d_key, d_attn) < 1:
            raise ValueError("each size must be at least 1")
        draw = rng or np.random.default_rng(0)
        self.W = draw.normal(0, d_query**-0.5, (d_attn, d_query)).astype(np.float32)
        self.U = draw.normal(0, d_key**-0.5, (d_attn, d_key)).astype(np.float32)
        self.b = np.zeros(d_attn, np.float32)
        self.v = draw.normal(0, d_attn**-0.5, (1, d_attn)).astype(np.float32)

    def state_dict(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self._parameters().items()}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        for name, array in self._parameters().items():
            array[...] = state[name]

    def project_keys(self, keys: Array) -> Array:
        """U k + b, [B, S, A]. It is the same at every decoder step."""
        projected: Array = keys @ self.U.T + self.b
        return projected

    def scores(self, query: Array, keys: Array, proj: Array | None = None) -> Array:
        """v . tanh(W q + U k + b), [B, S], not masked."""
        energy: Array = self._hidden(query, keys, proj) @ self.v[0]
        return energy

    def forward(
        self, query: Array, keys: Array, mask: ArrayLike, proj: Array | None = None
    ) -> tuple[Array, Array]:
        """The context [B, Dk] and the weights [B, S]."""
        mask = np.asarray(mask)
        (d_attn, d_query), d_key = self.W.shape, self.U.shape[1]
        if keys.ndim != 3 or keys.shape[2] != d_key or query.shape != (len(keys), d_query):
            raise ValueError("query must be [B, d_query] and keys [B, S, d_key]")
        if mask.shape != keys.shape[:2] or mask.dtype != bool:
            raise ValueError("mask must be boolean, [B, S]")
        if proj is not None and proj.shape != (*mask.shape, d_attn):
            raise ValueError("proj must be [B, S, d_attn]")
        masked = np.where(mask, self.scores(query, keys, proj), -np.inf)
        empty = ~mask.any(axis=1, keepdims=True)
        shares = np.exp(masked - np.where(empty, 0, masked.max(axis=1, keepdims=True)))
        weights = shares / np.where(empty, 1, shares.sum(axis=1, keepdims=True))
        return np.einsum("bs,bsk->bk", weights, keys), weights

    def backward(
        self, query: Array, keys: Array, mask: ArrayLike, d_context: Array, d_weights: Array
    ) -> dict[str, Array]:
        """The gradients of sum(context * d_context) + sum(weights * d_weights)."""
        hidden, weights = self._hidden(query, keys, None), self.forward(query, keys, mask)[1]
        d_total = d_weights + np.einsum("bk,bsk->bs", d_context, keys)
        d_scores = weights * (d_total - (weights * d_total).sum(axis=1, keepdims=True))
        d_sum = d_scores[:, :, None] * self.v[0] * (1 - hidden**2)
        return {
            "query": d_sum.sum(axis=1) @ self.W,
            "keys": d_sum @ self.U + weights[:, :, None] * d_context[:, None, :],
            "query.weight": d_sum.sum(axis=1).T @ query,
            "key.weight": np.einsum("bsa,bsk->ak", d_sum, keys),
            "key.bias": d_sum.sum(axis=(0, 1)),
            "v.weight": np.einsum("bs,bsa->a", d_scores, hidden)[None],
        }

    def _parameters(self) -> dict[str, Array]:
        return {"query.weight": self.W, "key.weight": self.U, "key.bias": self.b, "v.weight": self.v}

    def _hidden(self, query: Array, keys: Array, proj: Array | None) -> Array:
        hidden: Array = np.tanh(
            (self.project_keys(keys) if proj is None else proj) + (query @ self.W.T)[:, None]
        )
        return hidden
