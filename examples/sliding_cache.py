"""A rotary embedding, and grouped-head attention that keeps a sliding window of keys and values."""

import torch
from torch import nn


class Rotary(nn.Module):
    def __init__(self, rotary_dim, base, interleaved):
        super().__init__()
        self.dim, self.base, self.interleaved = rotary_dim, base, interleaved

    def forward(self, x, offset):
        """`x` is [B, S, H, D]."""
        speeds = 1 / self.base ** (torch.arange(0, self.dim, 2) / self.dim)
        angles = torch.outer(torch.arange(offset, offset + x.shape[1]).float(), speeds)[:, None]
        angles = angles.repeat_interleave(2, -1) if self.interleaved else angles.repeat(1, 1, 2)
        head, tail = x[..., : self.dim], x[..., self.dim :]
        if self.interleaved:
            across = torch.stack([-head[..., 1::2], head[..., ::2]], -1).flatten(-2)
        else:
            across = torch.cat([-head[..., self.dim // 2 :], head[..., : self.dim // 2]], -1)
        head = head * angles.cos().to(x) + across * angles.sin().to(x)
        return torch.cat([head, tail], -1)


class SlidingAttention(nn.Module):
    def __init__(self, width, heads, kv_heads, head_dim, window):
        super().__init__()
        self.counts, self.head_dim, self.window = [heads, kv_heads, kv_heads], head_dim, window or 10**6
        self.qkv = nn.Linear(width, sum(self.counts) * head_dim, bias=False)
        self.out = nn.Linear(heads * head_dim, width)
        self.rotary = Rotary(head_dim, 10000, interleaved=True)
        self.reset()

    def reset(self):
        self.k = self.v = None
        self.seen = 0

    def forward(self, x):
        q, new_k, new_v = self.qkv(x).unflatten(-1, (-1, self.head_dim)).split(self.counts, 2)
        q, new_k = self.rotary(q, self.seen), self.rotary(new_k, self.seen)
        k = new_k if self.k is None else torch.cat([self.k, new_k], 1)
        v = new_v if self.v is None else torch.cat([self.v, new_v], 1)
        self.k, self.v = k[:, -self.window :], v[:, -self.window :]
        self.seen += x.shape[1]

        cached = k.shape[1] - q.shape[1]
        mask = (
            x.new_ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(cached).triu(cached - self.window + 1)
        )
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        read = nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        return self.out(read.transpose(1, 2).flatten(2))
