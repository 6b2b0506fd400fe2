"""Other arithmetics in which the blocks' formulas run: right low-precision runs, and their expected error.

A Ball says how far rounding can move a result. These say how far it does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import ClassVar, Self

import numpy as np

from harness.spec.ball import Ball, shifted_by_top, total_of
from harness.spec.precision import Array, Precision

_NONE = np.zeros(())
# The RMS of a rounding error as a share of the largest one, over numbers spread evenly in the logarithm.
_TYPICAL = 0.425
_FEW_TIES = 8


class _Estimate(Ball):
    """A Ball whose radius may be one number for the whole array."""

    def moved(self, move: Callable[[Array], Array]) -> Self:
        return replace(self, value=move(self.value), radius=move(self.radius) if self.radius.ndim else _NONE)

    def where(self, condition: Array, other: Ball) -> Self:
        other = self._lift(other)
        value, radius = np.where(condition, self.value, other.value), _NONE
        if self.radius.ndim or other.radius.ndim:
            radius = np.broadcast_to(np.where(condition, self.radius, other.radius), value.shape)
        return replace(self, value=value, radius=radius)

    def __neg__(self) -> Self:
        return replace(self, value=-self.value)

    def leading(self, terms: int) -> Self:
        return self

    def _lift(self, other: Ball | float) -> Ball:
        return other if isinstance(other, Ball) else self.exact(other, self.precision)


class FusedRun(_Estimate):
    """As a kernel rounds: float32 throughout, but a matrix product takes its operands in the dtype."""

    @classmethod
    def exact(cls, value: Array | float, precision: Precision) -> Self:
        return cls(np.asarray(value, np.float32), _NONE, precision)

    def __add__(self, other: Ball | float) -> Self:
        return self._result(self.value + self._operand(other))

    def __mul__(self, other: Ball | float) -> Self:
        return self if other == 1.0 else self._result(self.value * self._operand(other))

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> Self:
        return self._result(self.value.sum(axis, keepdims=keepdims))

    def tanh(self) -> Self:
        return self._result(np.tanh(self.value))

    def rsqrt(self, least: float) -> Self:
        return self._result(np.maximum(self.value, least) ** -0.5)

    def logsumexp(self, readable: Array) -> Ball:
        shifted, top = shifted_by_top(self.value, readable)
        total = self._kept(total_of(self._kept(np.exp(self._kept(shifted))) * readable))
        return self._result(top + self._kept(np.log(total)))[..., 0]

    def softmax(self, readable: Array) -> Self:
        shares = self._kept(np.exp(self._kept(shifted_by_top(self.value, readable)[0]))) * readable
        return self._result(shares / self._kept(total_of(shares)))

    def or_else(self, other: Ball) -> Ball:
        return other

    def product(self, subscripts: str, right: Ball, joined_terms: int) -> Self:
        operands = (stored(each.value, self.precision) for each in (self, right))
        return self._result(matmul(subscripts, *operands))

    def _operand(self, other: Ball | float) -> Array:
        if isinstance(other, FusedRun):
            return other.value
        return self._kept(np.asarray(self._lift(other).value, np.float32))

    def _result(self, value: Array) -> Self:
        return replace(self, value=self._kept(value))

    def _kept(self, value: Array) -> Array:
        return value


class StepwiseRun(FusedRun):
    """As plain code rounds: every constant, and the result of every step, is stored in the dtype."""

    def or_else(self, other: Ball) -> Ball:
        return self

    def product(self, subscripts: str, right: Ball, joined_terms: int) -> Self:
        return self._result(matmul(subscripts, self.value, right.value))

    def _kept(self, value: Array) -> Array:
        return stored(value, self.precision)


class Variance(_Estimate):
    """The float64 value. `radius` is the variance of its error, if every step rounds and each independently.

    A run can be right by luck in a row whose error hangs on one rounding. This cannot.
    """

    normalised: ClassVar[bool] = True  # whether a row's weights are divided by their own sum
    coarse_shift: ClassVar[bool] = False  # in float32 it always is, since there it hides nothing

    @classmethod
    def exact(cls, value: Array | float, precision: Precision) -> Self:
        return cls(np.asarray(value, np.float64), _NONE, precision)

    def __add__(self, other: Ball | float) -> Self:
        other = self._lift(other)
        return self._result(self.value + other.value, self.radius + other.radius)

    def __mul__(self, other: Ball | float) -> Self:
        other = self._lift(other)
        variance = self.radius * other.value**2 if self.radius.ndim else _NONE
        if other.radius.ndim:
            variance = variance + other.radius * self.value**2
        return self._result(self.value * other.value, variance)

    def scaled(self, scale: float) -> Self:
        return self * scale

    def sum(self, axis: int | tuple[int, ...], keepdims: bool = False) -> Self:
        value = self.value.sum(axis, keepdims=keepdims)
        if (terms := self.value.size // max(value.size, 1)) == 1:
            return self.moved(lambda array: array.reshape(value.shape))
        running = terms * self.precision.unit**2
        variance = (self.radius + running * self.value**2).sum(axis, keepdims=keepdims)
        return self._result(value, variance + running * value**2)

    def tanh(self) -> Self:
        value = np.tanh(self.value)
        return self._result(value, self.radius * (1 - value**2) ** 2 + (4 * self.precision.unit) ** 2)

    def rsqrt(self, least: float) -> Self:
        return self._result(self.value**-0.5, self.radius / (4 * self.value**3), self._rounding)

    def logsumexp(self, readable: Array) -> Ball:
        shifted, top = shifted_by_top(self.value, readable)
        shares = np.exp(shifted) * readable
        total, own = total_of(shares), self.radius + self._rounding * (shifted**2 + 1)
        summing = self._rounding * (1 + np.log(total) ** 2) + self.precision.unit**2 * shares.shape[-1]
        variance = ((shares / total) ** 2 * own).sum(-1, keepdims=True) + summing
        return self._result(top + np.log(total), variance)[..., 0]

    def softmax(self, readable: Array) -> Self:
        shifted, top = shifted_by_top(self.value, readable)
        weights = np.exp(shifted) * readable
        weights /= total_of(weights)
        squares, own = weights**2, self.radius + self._rounding * (shifted**2 + 1)
        length = readable.sum(-1, keepdims=True)
        in_single = self.precision.unit**2 * (length + 4 * (np.abs(top) + np.log1p(length)) ** 2)
        shared = (squares * own).sum(-1, keepdims=True) + self._rounding + in_single
        relative = np.maximum(own * (1 - 2 * weights) + shared, 0) if self.normalised else own + shared
        return self._result(weights, squares * relative)

    def product(self, subscripts: str, right: Ball, joined_terms: int) -> Self:
        right = self._lift(right)
        value = matmul(subscripts, self.value, right.value)
        operands, result = subscripts.split("->")
        summed = zip(operands.partition(",")[0], self.value.shape, strict=True)
        running = (
            joined_terms + prod(n for axis, n in summed if axis not in result)
        ) * self.precision.unit**2
        squares = self.value**2
        variance = matmul(subscripts, self.radius + running * squares, right.value**2)
        if right.radius.ndim:
            variance += matmul(subscripts, squares, np.broadcast_to(right.radius, right.value.shape))
        return self._result(value, variance, running)

    def through_the_shift(self, weights: Ball, terms: Ball) -> Self:
        """Autograd sends a row's sum, 0 but for rounding, to the score that it took for the largest."""
        lost = (terms.value**2).sum(-1, keepdims=True) + terms.value.sum(-1, keepdims=True) ** 2
        if self.coarse_shift or not self.precision.storage:
            lost = lost + np.abs(terms.value).sum(-1, keepdims=True) ** 2 / 3
        at = weights.value.argmax(-1)[..., None]
        top, variance = (np.take_along_axis(each, at, -1) for each in (weights.value, weights.radius))
        near = (weights.value >= top - 4 * np.sqrt(variance)) & (weights.value > 0)
        share = np.minimum(1, _FEW_TIES / np.maximum(near.sum(-1, keepdims=True), 1))
        return replace(self, radius=self.radius + near * (3 * self._rounding * lost * share))

    @property
    def _rounding(self) -> float:
        """Relative. Functions such as exp are a few units off in float32."""
        return (_TYPICAL * self.precision.storage) ** 2 + (2 * self.precision.unit) ** 2

    def _result(self, value: Array, variance: Array, further: float = 0.0) -> Self:
        total = value * value
        total *= self._rounding + further
        total += variance
        if self.precision.tiny > np.finfo(np.float32).tiny:  # underflow loses a number, or half a step
            total += np.minimum(value * value, self.precision.tiny**2 / 12)
        return replace(self, value=value, radius=total)

    def _lift(self, other: Ball | float) -> Ball:
        """A worst-case radius, such as that of a table of sines, counts as one standard deviation."""
        if type(other) is Ball:
            return replace(self, value=other.value, radius=other.radius**2)
        return super()._lift(other)


class RecomputedVariance(Variance):
    """A kernel's backward pass computes the scores anew, and divides by the forward pass's sum."""

    normalised = False


class CoarseShiftVariance(RecomputedVariance):
    """A softmax by hand adds one small number to a whole row's gradients, and so rounds them all one way."""

    coarse_shift = True


def stored(value: Array, precision: Precision) -> Array:
    """Float32 numbers, rounded to the precision's storage format. Nothing overflows."""
    if not precision.storage:
        return value
    split = value * np.float32(precision.storage / precision.unit + 1)  # Veltkamp's
    nearest: Array = split - (split - value)
    if precision.tiny > np.finfo(np.float32).tiny:
        shift = np.float32(0.75 * precision.tiny / precision.unit)
        is_subnormal = np.abs(value) < precision.tiny / precision.storage / 2
        nearest = np.where(is_subnormal, (value + shift) - shift, nearest)
    return nearest


def matmul(subscripts: str, left: Array, right: Array) -> Array:
    """`np.einsum` as one batched matrix product, which older numpy does not find by itself."""
    operands, result = subscripts.split("->")
    first, second = operands.split(",")
    sizes = dict(zip(first + second, left.shape + right.shape, strict=True))
    batch = [axis for axis in result if axis in first and axis in second]
    summed = [axis for axis in first if axis not in result]
    down, across = (
        [axis for axis in each if axis not in other]
        for each, other in (operands.split(",")[::n] for n in (1, -1))
    )

    def grouped(array: Array, axes: str, *groups: list[str]) -> Array:
        moved = array.transpose([axes.index(axis) for group in groups for axis in group])
        return moved.reshape([prod(sizes[axis] for axis in group) for group in groups])

    product = grouped(left, first, batch, down, summed) @ grouped(right, second, batch, summed, across)
    order = batch + down + across
    return product.reshape([sizes[axis] for axis in order]).transpose([order.index(axis) for axis in result])
