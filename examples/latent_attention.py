"""Multi-head latent attention that caches only latents. A prefill is plain, and a step is absorbed."""

import torch
from torch import nn


def rotate(x, start):
    """[B, heads, S, width], in interleaved pairs."""
    width, exact = x.shape[-1], torch.promote_types(x.dtype, torch.float32)
    speeds = 10000 ** -(torch.arange(0, width, 2, dtype=exact, device=x.device) / width)
    angles = torch.arange(start, start + x.shape[2], device=x.device)[:, None] * speeds
    a, b, cos, sin = x[..., ::2], x[..., 1::2], angles.cos().to(x), angles.sin().to(x)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2)


class LatentAttention(nn.Module):
    def __init__(self, width, heads, rank, nope_dim, rope_dim, value_dim):
        super().__init__()
        self.heads, self.rank, self.nope_dim = heads, rank, nope_dim
        self.scale = (nope_dim + rope_dim) ** -0.5
        self.q = nn.Linear(width, heads * (nope_dim + rope_dim), bias=False)
        self.down = nn.Linear(width, rank + rope_dim, bias=False)
        self.norm = nn.RMSNorm(rank, eps=1e-6)
        self.up = nn.Linear(rank, heads * (nope_dim + value_dim), bias=False)
        self.out = nn.Linear(heads * value_dim, width, bias=False)

    def forward(self, x, cache=None):
        start = 0 if cache is None else cache.shape[2]
        q = self.q(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
        q_nope, q_pe = q.tensor_split([self.nope_dim], -1)
        latent, k_pe = self.down(x)[:, None].tensor_split([self.rank], -1)
        new = torch.cat([self.norm(latent), rotate(k_pe, start)], -1)
        cache = new if cache is None else torch.cat([cache, new], 2)
        latent, k_pe = cache.tensor_split([self.rank], -1)
        up_k, up_v = self.up.weight.view(self.heads, -1, self.rank).tensor_split([self.nope_dim], 1)
        rotary = rotate(q_pe, start) @ k_pe.mT
        if start:
            context = self.softmax(q_nope @ up_k @ latent.mT + rotary, start) @ latent @ up_v.mT
        else:
            context = self.softmax(q_nope @ (latent @ up_k.mT).mT + rotary, start) @ (latent @ up_v.mT)
        return self.out(context.transpose(1, 2).flatten(2)), cache

    def softmax(self, products, start):
        future = torch.ones_like(products, dtype=torch.bool).triu(start + 1)
        return (products * self.scale).masked_fill(future, -torch.inf).softmax(-1)
