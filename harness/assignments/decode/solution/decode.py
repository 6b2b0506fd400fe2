"""Causal self-attention with a key-value cache, for decoding.

B is the batch size, T the number of new tokens, and D the width of a head.
"""

import math

import torch
from torch import Tensor, nn

Cache = tuple[Tensor, Tensor]


def apply_rope(x: Tensor, offset: int = 0) -> Tensor:
    """Returns x, [B, heads, T, D], with RoPE applied. Token t stands at position offset + t.

        angle  = position * 10000^(-2i / D)             for channels i and i + D / 2, which hold (a, b)
        (a, b) -> (a cos(angle) - b sin(angle), b cos(angle) + a sin(angle))

    D is even, positions are below 2048, and x is not changed.
    """
    length, width = x.shape[-2:]
    steps = torch.arange(offset, offset + length, dtype=torch.float64, device=x.device)
    angles = steps[:, None] * 10000.0 ** (-torch.arange(0, width, 2).to(steps) / width)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1)


class CachedAttention(nn.Module):
    """Causal self-attention with RoPE and grouped heads, which takes a sequence in chunks."""

    def __init__(self, d_model: int, n_heads: int, n_kv_heads: int) -> None:
        """Has four Linear layers with no bias, where D = d_model / n_heads:

            q_proj, out_proj    d_model to d_model
            k_proj, v_proj      d_model to n_kv_heads * D

        Head h owns channels h * D to (h + 1) * D - 1. n_kv_heads divides n_heads, and query head h reads
        key and value head h // (n_heads / n_kv_heads).
        """
        super().__init__()
        self.head_width = d_model // n_heads
        self.group = n_heads // n_kv_heads
        self.q_proj = nn.Linear(d_model, d_model, bias=False)
        self.k_proj = nn.Linear(d_model, n_kv_heads * (d_model // n_heads), bias=False)
        self.v_proj = nn.Linear(d_model, n_kv_heads * (d_model // n_heads), bias=False)
        self.out_proj = nn.Linear(d_model, d_model, bias=False)

    def forward(self, x: Tensor, cache: Cache | None = None) -> tuple[Tensor, Cache]:
        """Returns the output for the new tokens x, both [B, T, d_model], and the cache for the next call.

            q, k, v = q_proj(x), k_proj(x), v_proj(x)       each split into heads; RoPE turns q and k
            weights = softmax(q k^T / sqrt(D))              over the token itself and all before it
            output  = out_proj(the heads of weights v, side by side)

        cache is None at the start of a sequence, and afterwards what the last call returned: the turned
        keys and the values of every token so far, each [B, n_kv_heads, tokens, D]. The first token is at
        position 0. Chunks of any sizes must give what one call on the whole sequence gives.
        The module keeps nothing between calls, and x is not changed.
        """
        q, k, v = (
            layer(x).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        past = 0 if cache is None else cache[0].shape[2]
        q, k = apply_rope(q, past), apply_rope(k, past)
        if cache is not None:
            k, v = torch.cat([cache[0], k], dim=2), torch.cat([cache[1], v], dim=2)
        keys, values = (each.repeat_interleave(self.group, dim=1) for each in (k, v))
        scores = q @ keys.transpose(-2, -1) / math.sqrt(self.head_width)
        keep = torch.ones(scores.shape[-2:], dtype=torch.bool, device=x.device).tril(
            scores.shape[-1] - x.shape[1]
        )
        weights = scores.masked_fill(~keep, -math.inf).softmax(dim=-1)
        return self.out_proj((weights @ values).transpose(1, 2).reshape(x.shape)), (k, v)
