"""Deformable attention, corner by corner, with its backward pass written by hand."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def attend(**arguments: Any) -> Array:
    done = Pass(**arguments)
    samples = sum((x * y * inside)[..., None] * done.maps[at] for at, inside, (x, y), _ in done.corners())
    context: Array = (done.weights[..., None] * samples).sum((3, 4))
    return context


def backward(d_context: Array, **arguments: Any) -> dict[str, Array]:
    done, fed = Pass(**arguments), d_context[:, :, :, None, None]
    d_maps, d_weights, d_pixels = map(np.zeros_like, (done.maps, done.weights, done.pixels))
    for at, inside, (x, y), (x_slope, y_slope) in done.corners():
        np.add.at(d_maps, at, (done.weights * x * y * inside)[..., None] * fed)
        pull = (fed * done.maps[at]).sum(-1) * inside
        d_weights += pull * x * y
        d_pixels += (pull * done.weights)[..., None] * np.stack([x_slope * y, x * y_slope], -1)
    found = {
        "values" if done.image is None else "image": d_maps,
        "weights": d_weights,
        "locations": d_pixels * done.gain,
        "reference_points": (d_pixels * done.gain).sum((2, 4), keepdims=True),
        "offsets": d_pixels * done.offset_gain,
    }
    return {name: gradient for name, gradient in found.items() if arguments[name] is not None}


@dataclass
class Pass:
    values: Any  # [B, S, H, D], the maps row by row and one after another
    image: Array | None  # the same, for one map
    shapes: Array  # each map's height and width
    locations: Array | None
    reference_points: Array | None
    offsets: Array | None
    weights: Array
    coordinates: str
    align_corners: bool
    pixel_offsets: bool

    def __post_init__(self) -> None:
        self.maps = self.values if self.image is None else self.image
        sides = self.shapes[:, None, ::-1].astype(self.weights.dtype)  # width and height, as x and y
        span, first = (sides - 1, 0.0) if self.align_corners else (sides, -0.5)
        self.gain, shift = {
            "unit": (span, first),
            "signed": (span / 2, first + span / 2),
            "pixels": (1, 0),
        }[self.coordinates]
        self.offset_gain = 1 if self.pixel_offsets else self.gain
        location, reference, offset = (
            0 if each is None else each for each in (self.locations, self.reference_points, self.offsets)
        )
        self.pixels: Any = (location + reference) * self.gain + offset * self.offset_gain + shift

    def corners(self) -> Iterator[tuple[tuple[Array, ...], Array, tuple[Array, Array], tuple[int, int]]]:
        """For each corner of the cells: its index, whether it is in the map, its shares and slopes."""
        height, width = self.shapes[:, :1], self.shapes[:, 1:]
        starts = np.cumsum(height * width, 0) - height * width
        batch, _, head, *_ = np.ix_(*map(np.arange, self.weights.shape))
        cell = np.floor(self.pixels)
        part = self.pixels - cell
        for right, below in product((0, 1), (0, 1)):
            column, row = cell[..., 0].astype(int) + right, cell[..., 1].astype(int) + below
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            flat = starts + np.clip(row, 0, height - 1) * width + np.clip(column, 0, width - 1)
            x, y = (
                (part[..., 0] if right else 1 - part[..., 0]),
                (part[..., 1] if below else 1 - part[..., 1]),
            )
            yield (batch, flat, head), inside, (x, y), (2 * right - 1, 2 * below - 1)
