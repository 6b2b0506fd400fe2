"""Rotary position embedding, with its backward pass written by hand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def rotate(x: Array, keys: Array | None, key_heads: int, **settings: Any) -> tuple[Array, Array]:
    """`x` and `keys`, both [B, heads, S, D], rotated. Absent keys count as zeros."""
    rotary = Rotary(x.shape[2], x.shape[3], **settings)
    keys = np.zeros((len(x), key_heads, *x.shape[2:]), x.dtype) if keys is None else keys
    return rotary.forward(x), rotary.forward(keys)


def backward(
    x: Array,
    keys: Array | None,
    key_heads: int,
    d_rotated: Array | None = None,
    d_rotated_keys: Array | None = None,
    **settings: Any,
) -> dict[str, Array]:
    rotary = Rotary(x.shape[2], x.shape[3], **settings)
    fed = {"x": d_rotated, "keys": d_rotated_keys}
    return {name: rotary.backward(d_out) for name, d_out in fed.items() if d_out is not None}


class Rotary:
    def __init__(
        self,
        length: int,
        width: int,
        positions: Array | None,
        offset: int,
        layout: str,
        base: float,
        rotary_dim: int,
        dtype: str,
    ) -> None:
        positions = np.arange(length)[None] if positions is None else positions
        places = (positions + offset)[:, None, :, None]
        frequencies = float(base) ** -(np.arange(0, rotary_dim, 2) / rotary_dim)
        angles = places * frequencies
        tables = np.empty((*angles.shape[:-1], rotary_dim))
        for members in pairs(layout, rotary_dim):
            tables[..., members] = angles
        self.cos, self.sin = stored(np.cos(tables), dtype), stored(np.sin(tables), dtype)
        self.firsts, self.seconds = pairs(layout, rotary_dim)
        # Where the turned channels and the others are read from, and where they are written.
        self.read = slice(rotary_dim), slice(rotary_dim, width)
        self.written = self.read

    def forward(self, x: Array) -> Array:
        turning, out = x[..., self.read[0]], np.empty_like(x)
        out[..., self.written[0]] = turning * self.cos + self.quarter_turn(turning) * self.sin
        out[..., self.written[1]] = x[..., self.read[1]]
        return out

    def backward(self, d_out: Array) -> Array:
        d_turned, d_x = d_out[..., self.written[0]], np.empty_like(d_out)
        d_x[..., self.read[0]] = d_turned * self.cos - self.quarter_turn(d_turned * self.sin)
        d_x[..., self.read[1]] = d_out[..., self.written[1]]
        return d_x

    def quarter_turn(self, x: Array) -> Array:
        out = np.empty_like(x)
        out[..., self.firsts], out[..., self.seconds] = -x[..., self.seconds], x[..., self.firsts]
        return out


def pairs(layout: str, width: int) -> tuple[slice, slice]:
    """The first channel of each pair, and the second."""
    if layout == "half":
        return slice(width // 2), slice(width // 2, width)
    return slice(0, width, 2), slice(1, width, 2)


def stored(array: Array, dtype: str) -> Array:
    """As `dtype` would hold it. numpy has no bfloat16, which keeps 8 significant bits."""
    if dtype != "bfloat16":
        return array.astype(dtype)
    fraction, exponent = np.frexp(array.astype(np.float32))
    kept: Array = np.ldexp(np.round(fraction * 256) / 256, exponent)
    return kept
