"""The attention of a transformer, from its masks to its heads.

B is the batch size, H the number of heads, T the number of queries and S the number of keys.
Every mask is boolean, and True where a key may be read. No function changes its arguments.
"""

import math

import torch
from torch import Tensor, nn


def causal_mask(length: int) -> Tensor:
    """Returns a mask [length, length] in which query t may read keys 0 to t."""
    return torch.ones(length, length, dtype=torch.bool).tril()


def padding_mask(lengths: Tensor, S: int) -> Tensor:
    """Returns a mask [B, S] that is True at the first lengths[b] keys of row b. lengths is [B]."""
    return torch.arange(S, device=lengths.device) < lengths[:, None]


def sinusoidal_positions(length: int, d_model: int) -> Tensor:
    """Returns a float32 table [length, d_model], for positions from 0. d_model is even.

    At position p, channel 2i holds sin(p / 10000^(2i / d_model)), and channel 2i + 1 the cosine.
    """
    frequencies = 10000.0 ** (-torch.arange(0, d_model, 2, dtype=torch.float64) / d_model)
    angles = torch.arange(length)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).float()


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """Returns softmax(query key^T / sqrt(D)) value, [B, H, T, Dv].

    query is [B, H, T, D], key is [B, H, S, D] and value is [B, H, S, Dv].
    mask is [B, 1, T, S]. The softmax runs over the keys that it allows, and each query has at least one.
    """
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    return scores.softmax(dim=-1) @ value


class MultiHeadAttention(nn.Module):
    """Projects its inputs, calls `attention` on the heads, merges them and projects again."""

    def __init__(self, d_model: int, n_heads: int) -> None:
        """Has four Linear layers from d_model to d_model, with biases: q_proj, k_proj, v_proj and out_proj.

        Each head is D = d_model / n_heads wide, and head h owns channels h * D to (h + 1) * D - 1.
        """
        super().__init__()
        self.n_heads = n_heads
        self.q_proj = nn.Linear(d_model, d_model)
        self.k_proj = nn.Linear(d_model, d_model)
        self.v_proj = nn.Linear(d_model, d_model)
        self.out_proj = nn.Linear(d_model, d_model)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        """Returns [B, T, d_model], from query [B, T, d_model], and key and value [B, S, d_model].

        mask is [B, T, S], and all heads share it. Each query may read at least one key.
        """
        q, k, v = (
            x.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)
            for x in (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        )
        context = attention(q, k, v, None if mask is None else mask[:, None])
        output: Tensor = self.out_proj(context.transpose(1, 2).reshape(query.shape))
        return output
