"""A large finite fill in place of -inf, sums in place of products, and other default weights."""

from typing import Any

import numpy as np
import tinyllm.autograd.functional as F
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor
from tinyllm.nn.layers import Linear
from tinyllm.nn.module import Module
from tinyllm.num.rng import PCG32


def length_mask(lengths: ArrayLike, S: int) -> NDArray[np.bool_]:
    counts = np.asarray(lengths)
    if (
        counts.ndim != 1
        or not np.issubdtype(counts.dtype, np.integer)
        or any(not 0 <= n <= S for n in counts)
    ):
        raise ValueError(f"cannot mask {S} positions with {counts}")
    readable = np.zeros((len(counts), S), bool)
    for row, count in zip(readable, counts, strict=True):
        row[:count] = True
    return readable


class AdditiveAttention(Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: Any = None) -> None:
        super().__init__()
        self._widths = (d_query, d_key, d_attn)
        if any(width <= 0 for width in self._widths):
            raise ValueError(f"bad widths {self._widths}")
        rng = PCG32(1).substream("attention") if rng is None else rng
        self.query = Linear(d_query, d_attn, False, rng)
        self.key = Linear(d_key, d_attn, True, rng)
        self.v = Linear(d_attn, 1, False, rng)

    def project_keys(self, keys: Tensor) -> Any:
        return self.key(keys)

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        known = self.project_keys(keys) if proj is None else proj
        return F.sum(F.tanh(self.query(query)[:, None] + known) * self.v.weight[0], axis=2)

    def forward(
        self, query: Tensor, keys: Tensor, mask: ArrayLike, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        given = np.asarray(mask)
        d_query, d_key, d_attn = self._widths
        fits = given.ndim == 2 and given.dtype.kind != "f" and query.shape == (len(given), d_query)
        fits = fits and keys.shape == (*given.shape, d_key)
        if not fits or (proj is not None and proj.shape != (*given.shape, d_attn)):
            raise ValueError("the arguments do not fit together")
        readable = given != 0
        weights = F.softmax(F.masked_fill(self.scores(query, keys, proj), ~readable, -1e9), axis=1) * readable
        return F.sum(weights[:, :, None] * keys, axis=1), weights
