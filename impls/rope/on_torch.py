"""Rotary position embedding in torch."""

from typing import Any

import torch
from torch import Tensor


def rotate(
    x: Tensor,
    keys: Tensor | None,
    key_heads: int,
    positions: Tensor | None,
    offset: int,
    dtype: str,
    **how: Any,
) -> tuple[Tensor, Tensor]:
    """`x` and `keys`, both [B, heads, S, D], rotated. Absent keys count as zeros."""
    positions = torch.arange(x.shape[2], device=x.device)[None] if positions is None else positions
    keys = x.new_zeros(len(x), key_heads, *x.shape[2:]) if keys is None else keys
    return turned(x, positions + offset, **how), turned(keys, positions + offset, **how)


def turned(x: Tensor, positions: Tensor, layout: str, base: float, rotary_dim: int) -> Tensor:
    exact = torch.promote_types(x.dtype, torch.float32)
    exponents = torch.arange(0, rotary_dim, 2, dtype=exact, device=x.device) / rotary_dim
    angles = positions[:, None, :, None] * base**-exponents
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    shape, axis = ((2, -1), -2) if layout == "half" else ((-1, 2), -1)
    first, second = torch.unflatten(x[..., :rotary_dim], -1, shape).unbind(axis)
    pairs = torch.stack([first * cos - second * sin, second * cos + first * sin], axis)
    return torch.cat([pairs.flatten(-2), x[..., rotary_dim:]], -1)
