import math

import torch
from torch import nn


def attend(q, k, v, mask=None):
    scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    return scores.softmax(-1) @ v


class Rotary(nn.Module):
    def __init__(self, size, theta, max_len):
        super().__init__()
        angles = torch.arange(max_len)[:, None] * theta ** (-torch.arange(0, size, 2) / size)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, x, positions):
        cos, sin, a, b = self.cos[positions], self.sin[positions], x[..., 0::2], x[..., 1::2]
        return torch.stack([a * cos - b * sin, b * cos + a * sin], dim=-1).flatten(-2)


class CausalAttention(nn.Module):
    def __init__(self, width, heads, rotary=None):
        super().__init__()
        self.heads, self.rotary = heads, rotary
        self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))

    def forward(self, x, positions=None):
        q, k, v = (f(x).unflatten(-1, (self.heads, -1)).transpose(-2, -3) for f in (self.q, self.k, self.v))
        length = x.shape[-2]
        if self.rotary:
            positions = torch.arange(length) if positions is None else positions
            q, k = self.rotary(q, positions[..., None, :]), self.rotary(k, positions[..., None, :])
        causal = torch.ones(length, length, dtype=torch.bool).tril()
        return self.out(attend(q, k, v, causal).transpose(-2, -3).flatten(-2))
