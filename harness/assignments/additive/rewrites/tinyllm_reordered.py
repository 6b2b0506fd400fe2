"""A softmax written out, and a read that adds the positions up from the last to the first."""

from typing import Any

import numpy as np
import tinyllm.autograd.functional as F
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor
from tinyllm.nn.layers import Linear
from tinyllm.nn.module import Module
from tinyllm.num.rng import PCG32


def length_mask(lengths: ArrayLike, S: int) -> NDArray[np.bool_]:
    ends = np.array(lengths)
    if ends.dtype.kind not in ("i", "u") or len(ends.shape) != 1:
        raise ValueError("expected one whole number a row")
    if ends.size and (ends.min() < 0 or ends.max() > S):
        raise ValueError("a row ends outside the source")
    return np.asarray(np.greater.outer(ends, np.arange(S)))


def _expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise ValueError(f"{what}: expected {wanted}, got {got}")


class AdditiveAttention(Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: Any = None) -> None:
        super().__init__()
        _expect("positive sizes", d_query > 0 and d_key > 0 and d_attn > 0, True)
        source = PCG32(0).substream("init") if rng is None else rng
        self.query = Linear(d_query, d_attn, rng=source, bias=False)
        self.key = Linear(d_key, d_attn, rng=source)
        self.v = Linear(d_attn, 1, rng=source, bias=False)

    def project_keys(self, keys: Tensor) -> Any:
        return self.key(keys)

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        inner = self.query(query)[:, None, :] + (proj if proj is not None else self.project_keys(keys))
        return (F.tanh(inner)[:, :, ::-1] @ F.transpose(self.v.weight, 0, 1)[::-1])[:, :, 0]

    def forward(
        self, query: Tensor, keys: Tensor, mask: ArrayLike, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        keep = np.array(mask)
        _expect("a boolean matrix", keep.ndim == 2 and keep.dtype.kind != "f", True)
        _expect("query", query.shape, (keep.shape[0], self.query.weight.shape[1]))
        _expect("keys", keys.shape, (*keep.shape, self.key.weight.shape[1]))
        if proj is not None:
            _expect("proj", proj.shape, (*keep.shape, self.v.weight.shape[1]))
        keep = keep.astype(bool)
        energy = self.scores(query, keys, proj)
        top = np.max(energy.data, axis=1, keepdims=True, where=keep, initial=np.finfo(energy.dtype).min / 2)
        powers = F.exp(F.where(keep, energy - top, -np.inf))
        weights = powers / (F.sum(powers[:, ::-1], axis=1, keepdims=True) + ~keep.any(axis=1, keepdims=True))
        return (F.transpose(keys, 1, 2)[:, :, ::-1] @ weights[:, ::-1, None])[:, :, 0], weights
