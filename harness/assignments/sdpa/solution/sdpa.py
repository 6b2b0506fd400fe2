"""Scaled dot-product attention.

B is the batch size, H the number of heads, T the number of queries and S the number of keys.
"""

import math

import torch
from torch import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns the context [B, H, T, Dv] and the weights [B, H, T, S]. Gradients flow through both.

        weights = softmax(scale * query key^T)      over the keys that the query may read
        context = weights value

    query is [B, H, T, D], key is [B, H, S, D] and value is [B, H, S, Dv]. None of them is changed.
    mask is boolean, [B, T, S], and True where a query may read a key. All heads share it.
    With causal, query t may read only keys 0 to t. If there is a mask too, both must allow a key.
    scale is 1 / sqrt(D) if it is None.

    A key that may not be read gets a weight of exactly 0. Each query may read at least one key.
    Scores can be in the hundreds.
    """
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    scores = query @ key.transpose(-2, -1) * scale
    keep = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device)
    if causal:
        keep = keep.tril()
    if mask is not None:
        keep = keep & mask[:, None]
    weights = scores.masked_fill(~keep, -math.inf).softmax(dim=-1)
    return weights @ value, weights
