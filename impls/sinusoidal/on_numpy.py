"""Sinusoidal positions, as a table and added to an input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def table_at(places: Array, width: int, layout: str, base: float, endpoint: bool) -> Array:
    """[..., width], for positions of any shape."""
    evens = np.arange(0, width, 2)
    span = width - 2 if endpoint else width
    sines = np.sin(places[..., None] / base ** (evens / span))
    cosines = np.cos(places[..., None] / base ** (evens / span))
    waves = [sines, cosines]
    if layout == "half":
        return np.concatenate(waves, -1)
    return np.stack(waves, -1).reshape(*places.shape, -1)[..., :width]


def dropout_mask(like: Array, rate: float, training: bool, seed: int) -> Array:
    """0 at each element that is dropped, and the scale of the others."""
    if not training:
        return np.ones_like(like)
    uniform = np.random.default_rng(seed).random(like.shape)
    return ((uniform >= rate) / (1 - rate)).astype(like.dtype)


def encode(
    x: Array | None,
    positions: Array | None,
    shape: tuple[int, int, int],
    offset: int,
    scale: float,
    dropout: tuple[float, bool, int],
    **how: Any,
) -> tuple[Array, Array]:
    """The table, and x with the table added. `dropout` is the rate, the mode and the seed."""
    x = np.zeros(shape, np.float32) if x is None else x
    places = offset + (np.arange(shape[1]) if positions is None else positions)
    table = table_at(places + np.zeros(shape[:2]), shape[2], **how).astype(x.dtype)
    output = x * scale + table
    return table, output * dropout_mask(output, *dropout)


def backward(*_: Any, scale: float, dropout: tuple[float, bool, int], **fed: Any) -> dict[str, Array]:
    if (d_output := fed.get("d_output")) is None:
        return {}
    return {"x": dropout_mask(d_output, *dropout) * d_output * scale}
