"""Rotary position embedding (RoPE).

B is the batch size, H the number of heads, S the number of tokens and D the width of a head.
"""

import torch
from torch import Tensor


def apply_rope(x: Tensor, positions: Tensor, base: float = 10000.0, interleaved: bool = False) -> Tensor:
    """Returns x, [B, H, S, D], with each pair of channels turned. D is even, and x is not changed.

        angle  = position * base^(-2i / D)                                  for pair i, from 0 to D / 2 - 1
        (a, b) -> (a cos(angle) - b sin(angle), b cos(angle) + a sin(angle))

    Pair i is channels i and i + D / 2, or with interleaved, channels 2i and 2i + 1.
    positions holds integers from 0 to 2047, [B, S]. Each row has its own, in any order.
    Gradients flow to x.
    """
    width = x.shape[-1]
    frequencies = base ** (-torch.arange(0, width, 2, dtype=torch.float64, device=x.device) / width)
    angles = positions[:, None, :, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, dim=-1)
    turned = [a * cos - b * sin, b * cos + a * sin]
    return torch.stack(turned, dim=-1 if interleaved else -2).flatten(-2)
