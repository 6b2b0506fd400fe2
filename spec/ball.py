"""Arrays that carry a value and a radius: how far a right implementation's rounding may move it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from harness.spec.precision import Array, Precision

# The bound is tested, not proved, so a result passes within this many radii.
RADII_ALLOWED = 2.0
_WORTH_PLANNING = 50_000  # multiplications, above which handing a product to BLAS saves time


@dataclass(frozen=True, slots=True)
class Ball:
    """An array of intervals, in midpoint-radius form. Each operation adds its own rounding error."""

    value: Array
    radius: Array
    precision: Precision

    @classmethod
    def exact(cls, value: Array | float, precision: Precision) -> Ball:
        array = np.asarray(value, np.float64)
        return cls(array, np.zeros(array.shape), precision)

    @property
    def reach(self) -> Array:
        """The largest magnitude inside the ball."""
        reach: Array = np.abs(self.value) + self.radius
        return reach

    def moved(self, move: Callable[[Array], Array]) -> Ball:
        """Apply something that only moves or copies elements, such as a reshape."""
        return Ball(move(self.value), move(self.radius), self.precision)

    def __getitem__(self, index: object) -> Ball:
        return self.moved(lambda array: array[index])  # type: ignore[call-overload]

    def where(self, condition: Array, other: Ball) -> Ball:
        """Itself where `condition` holds, and `other` elsewhere."""
        value = np.where(condition, self.value, other.value)
        return Ball(value, np.where(condition, self.radius, other.radius), self.precision)

    def __neg__(self) -> Ball:
        return Ball(-self.value, self.radius, self.precision)

    def __add__(self, other: Ball | float) -> Ball:
        other = self._lift(other)
        # Rounding is charged on the operands, which admits any order of a longer sum.
        rounding = self._step * (self.reach + other.reach)
        return Ball(self.value + other.value, self.radius + other.radius + rounding, self.precision)

    def __sub__(self, other: Ball | float) -> Ball:
        return self + -self._lift(other)

    def __rsub__(self, other: float) -> Ball:
        return -self + other

    def __mul__(self, other: Ball | float) -> Ball:
        other = self._lift(other)
        value, reach = self.value * other.value, self.reach * other.reach
        radius = reach - np.abs(value) + self._step * reach + self.precision.tiny * (reach > 0)
        return Ball(value, radius, self.precision)

    def scaled(self, scale: float) -> Ball:
        """Times a constant that was itself rounded. The factor 1.0 adds that second rounding error."""
        return self * scale * 1.0

    def leading(self, terms: int) -> Ball:
        """As the first term of a running sum, such as a bias, which `terms` further additions round."""
        return Ball(self.value, self.radius + terms * self.precision.unit * self.reach, self.precision)

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> Ball:
        value = self.value.sum(axis, keepdims=keepdims)
        terms = self.value.size // max(value.size, 1)
        rounding = (terms * self.precision.unit + self.precision.storage) * self.reach
        return Ball(value, (self.radius + rounding).sum(axis, keepdims=keepdims), self.precision)

    def tanh(self) -> Ball:
        value = np.tanh(self.value)
        moved = np.abs(value) - np.tanh(np.abs(self.value) - self.radius)
        # An absolute term, since tanh through a sigmoid loses the low bits of a small result.
        return Ball(value, moved + 4 * self.precision.unit + 2 * self.precision.storage, self.precision)

    def rsqrt(self, least: float) -> Ball:
        """1 / sqrt, of numbers that no rounding takes below `least`."""
        value, highest = self.value**-0.5, np.maximum(self.value - self.radius, least / 2) ** -0.5
        return Ball(
            value, highest - value + (2 * self.precision.unit + 2 * self._step) * highest, self.precision
        )

    def logsumexp(self, readable: Array) -> Ball:
        """Over the readable part of the last axis. An empty row's is 0."""
        shifted, top = shifted_by_top(self.value, readable)
        shares, length = np.exp(shifted) * readable, readable.sum(-1, keepdims=True)
        slack = np.minimum(np.where(readable, self.radius, 0) + 2 * self._step * np.abs(shifted), 300)
        logarithm = np.log(total_of(shares))
        moved = np.log(total_of(shares * np.exp(slack))) - logarithm
        rounding = (length + 9) * self.precision.unit + 2 * self._step * (np.abs(top) + logarithm + 1)
        return Ball(top + logarithm, moved + rounding, self.precision)[..., 0]

    def softmax(self, readable: Array) -> Ball:
        """Softmax over the readable part of the last axis. All else, an empty row too, is exactly 0."""
        readable = np.broadcast_to(readable, self.value.shape)
        length = readable.sum(-1, keepdims=True)
        top = np.where(length > 0, self.value.max(-1, keepdims=True, where=readable, initial=-np.inf), 0)
        shifted = np.where(readable, self.value - top, 0)
        slack = np.minimum(np.where(readable, self.radius, 0) + 2 * self._step * np.abs(shifted), 300)
        middle, up, down = (np.exp(shifted + move) * readable for move in (0, slack, -slack))
        value = _share(middle, middle.sum(-1, keepdims=True))
        highest = _share(up, up + np.maximum(down.sum(-1, keepdims=True) - down, 0))
        lowest = _share(down, down + (up.sum(-1, keepdims=True) * (1 + 1e-15) - up))
        logsumexp = 2 * self._step * (np.abs(top) + np.log(np.maximum(length, 1)))
        relative = (length + 9) * self.precision.unit + 3 * self.precision.storage + logsumexp
        radius = np.maximum(highest - value, value - lowest) + relative * highest + self.precision.tiny
        return Ball(value, radius * readable, self.precision)

    def or_else(self, other: Ball) -> Ball:
        """For a value that right code may also compute as `other`."""
        return replace(self, radius=np.maximum(self.radius, other.radius))

    def through_the_shift(self, weights: Ball, terms: Ball) -> Ball:
        """For the gradient of the scores, made of `terms`. The worst case needs nothing more."""
        return self

    def product(self, subscripts: str, right: Ball, joined_terms: int) -> Ball:
        operands, result = subscripts.split("->")
        lengths = dict(zip(operands.replace(",", ""), self.value.shape + right.value.shape, strict=True))
        terms = joined_terms + 1
        terms += prod(length for axis, length in lengths.items() if axis not in result)
        product = partial(np.einsum, subscripts, optimize=prod(lengths.values()) > _WORTH_PLANNING)
        value = product(self.value, right.value)
        size = reach = product(np.abs(self.value), np.abs(right.value))
        if self.radius.any() or right.radius.any():
            reach = product(self.reach, right.reach)
        precision = self.precision
        rounding = (terms * precision.unit + precision.storage) * reach + precision.storage * np.abs(value)
        return Ball(value, reach - size + rounding + terms * precision.tiny * (reach > 0), precision)

    def distance(self, got: Array) -> Array:
        """How many radii each element of `got` lies from the value. NaN lies infinitely far."""
        with np.errstate(all="ignore"):
            error = np.abs(got - self.value)
            return np.where(got == self.value, 0.0, np.fmin(error / self.radius, np.inf))

    @property
    def _step(self) -> float:
        return self.precision.unit + self.precision.storage

    def _lift(self, other: Ball | float) -> Ball:
        return other if isinstance(other, Ball) else Ball.exact(other, self.precision)


def einsum(subscripts: str, left: Ball, right: Ball, joined_terms: int = 0) -> Ball:
    """A matrix product, summed in any order, perhaps in one run with `joined_terms` further terms."""
    return left.product(subscripts, right, joined_terms)


def shifted_by_top(scores: Array, readable: Array) -> tuple[Array, Array]:
    """The scores less their row's largest, and 0 where they cannot be read; and those largest."""
    top = np.where(readable, scores, -np.inf).max(-1, keepdims=True)
    top[np.isinf(top)] = 0
    return np.where(readable, scores - top, 0), top


def total_of(shares: Array) -> Array:
    """Of each row. An empty row's is 1."""
    total: Array = np.maximum(shares.sum(-1, keepdims=True), 1)
    return total


def _share(part: Array, whole: Array) -> Array:
    share: Array = part / np.where(whole > 0, whole, 1)
    return share
