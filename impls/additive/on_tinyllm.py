"""Bahdanau additive attention."""

from typing import Any

import numpy as np
import tinyllm.autograd.functional as F
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor
from tinyllm.nn.layers import Linear
from tinyllm.nn.module import Module
from tinyllm.num.rng import PCG32


def length_mask(lengths: ArrayLike, S: int) -> NDArray[np.bool_]:
    """True at the first `lengths[b]` of the S positions of row b."""
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise ValueError("lengths must be a 1-D array of integers")
    if (lengths < 0).any() or (lengths > S).any():
        raise ValueError("each length must lie in [0, S]")
    return np.arange(S) < lengths[:, None]


class AdditiveAttention(Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: Any = None) -> None:
        super().__init__()
        if min(d_query, d_key, d_attn) < 1:
            raise ValueError("each size must be at least 1")
        if rng is None:
            rng = PCG32(0).substream("init")
        self.query = Linear(d_query, d_attn, bias=False, rng=rng)
        self.key = Linear(d_key, d_attn, bias=True, rng=rng)
        self.v = Linear(d_attn, 1, bias=False, rng=rng)

    def project_keys(self, keys: Tensor) -> Tensor:
        """U k + b, [B, S, A]. It is the same at every decoder step."""
        projected: Tensor = self.key(keys)
        return projected

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        """v . tanh(W q + U k + b), [B, S], not masked."""
        if proj is None:
            proj = self.project_keys(keys)
        asked = self.query(query)[:, None, :]
        hidden = F.tanh(proj + asked)
        energy: Tensor = self.v(hidden)[:, :, 0]
        return energy

    def forward(
        self, query: Tensor, keys: Tensor, mask: ArrayLike, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The context [B, Dk] and the weights [B, S]."""
        mask = np.asarray(mask)
        self._validate(query, keys, mask, proj)
        scores = self.scores(query, keys, proj)
        padding = np.logical_not(mask)
        masked = F.masked_fill(scores, padding, float("-inf"))
        weights = F.softmax(masked, axis=-1)
        context = (weights[:, None, :] @ keys)[:, 0, :]
        return context, weights

    def _validate(self, query: Tensor, keys: Tensor, mask: NDArray[Any], proj: Tensor | None) -> None:
        d_attn, d_key = self.key.weight.shape
        if keys.ndim != 3 or keys.shape[2] != d_key:
            raise ValueError("keys must be [B, S, d_key]")
        B, S = keys.shape[:2]
        if query.shape != (B, self.query.weight.shape[1]):
            raise ValueError("query must be [B, d_query]")
        if mask.shape != (B, S):
            raise ValueError("mask must be [B, S]")
        if mask.dtype.kind == "f":
            raise ValueError("mask must be boolean")
        if proj is not None and proj.shape != (B, S, d_attn):
            raise ValueError("proj must be [B, S, d_attn]")
