"""Moves an array between a family's axes and the axes that the code under test uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import isqrt, prod

import numpy as np

from harness.calling.errors import WrongShape
from harness.spec import Array, Axes

MOST_SPREAD = 3  # axes that one `...` stands for


@dataclass(frozen=True)
class ArrayLayout:
    """An array's axes here and in the code, each as its independent factors. A unit axis has none."""

    ours: tuple[Axes, ...]
    theirs: tuple[Axes, ...]
    written: str  # their axes, as the binding has them
    spread: dict[str, int] = field(default_factory=dict)  # written as `...`, each with its fewest axes

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """In the code."""
        return tuple([length for axis in self.theirs for length in self._lengths(axis, sizes)])

    def position(self, factor: str, sizes: Mapping[str, int]) -> int:
        """Which of the code's axes it is. It must be one of its own."""
        return sum(len(self._lengths(axis, sizes)) for axis in self.theirs[: self.theirs.index((factor,))])

    def to_theirs(self, array: Array, sizes: Mapping[str, int], expand: bool = True) -> Array:
        """Without `expand`, an axis along which nothing varies is left for the code to broadcast."""
        if self._in_order and array.size == prod(shape := _shape(self.theirs, sizes)):
            array = array.reshape(shape)
        else:
            array = _rearrange(array, self.ours, self.theirs, sizes, expand)
        if not self.spread:
            return array
        parts = zip((self._lengths(axis, sizes) for axis in self.theirs), array.shape, strict=True)
        return array.reshape([n if whole > 1 else 1 for lengths, whole in parts for n in lengths])

    def to_ours(self, name: str, array: Array, sizes: Mapping[str, int]) -> Array:
        shape = self.shape(sizes) if self.spread else _shape(self.theirs, sizes)  # which is quicker
        if array.shape != shape:
            raise WrongShape(
                f"{name} has shape {list(array.shape)}, and should be [{self.written}] = {list(shape)}"
            )
        if self._in_order and array.size == prod(ours := _shape(self.ours, sizes)):
            return array.reshape(ours)
        array = array.reshape(_shape(self.theirs, sizes))
        return _rearrange(array, self.theirs, self.ours, sizes, expand=True)

    def _lengths(self, axis: Axes, sizes: Mapping[str, int]) -> list[int]:
        """`...` has an axis for each prime factor of its size, and so none for a size of 1."""
        size = prod(sizes[factor] for factor in axis)
        if len(axis) != 1 or axis[0] not in self.spread:
            return [size]
        lengths: list[int] = []
        while size > 1:
            divisors = range(2, isqrt(size) + 1) if len(lengths) + 1 < MOST_SPREAD else ()
            lengths.append(next((n for n in divisors if size % n == 0), size))
            size //= lengths[-1]
        return lengths or [1] * self.spread[axis[0]]

    @cached_property
    def _in_order(self) -> bool:
        """Whether their axes are ours, less some of length 1. Most are, and a reshape is far quicker."""
        ours, theirs = ([factor for axis in axes for factor in axis] for axes in (self.ours, self.theirs))
        return [factor for factor in ours if factor in theirs] == theirs


def _shape(axes: Sequence[Axes], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([sizes[axis[0]] if len(axis) == 1 else prod(sizes[f] for f in axis) for axis in axes])


def _rearrange(
    array: Array, source: tuple[Axes, ...], goal: tuple[Axes, ...], sizes: Mapping[str, int], expand: bool
) -> Array:
    # An axis of length 1 needs no moving.
    held = [f for axis, n in zip(source, array.shape, strict=True) if n != 1 for f in axis if sizes[f] != 1]
    kept = [axis if expand or any(factor in held for factor in axis) else () for axis in goal]
    wanted = [factor for axis in kept for factor in axis if sizes[factor] != 1]
    if held != wanted:
        split = array.reshape([sizes[factor] for factor in held])
        moved = split.transpose([held.index(factor) for factor in wanted if factor in held])
        padded = moved[tuple(slice(None) if factor in held else None for factor in wanted)]
        array = np.broadcast_to(padded, [sizes[factor] for factor in wanted])
    return array.reshape(_shape(kept, sizes))
