"""Further functions of Balls, for the families that are never run at real sizes."""

from collections.abc import Callable, Sequence

import numpy as np

from harness.spec.ball import Ball
from harness.spec.precision import Array

_LEAST = 1e-30  # stands for a positive number whose ball reaches 0, so that radii stay finite


def step_of(ball: Ball) -> float:
    """The relative error of one operation."""
    return ball.precision.unit + ball.precision.storage


def widened(ball: Ball, by: Array | float) -> Ball:
    return Ball(ball.value, ball.radius + by, ball.precision)


def monotone(function: Callable[[Array], Array], ball: Ball) -> Ball:
    """A library function, which is good to a few units in the last place."""
    value = function(ball.value)
    moved = np.maximum(*(np.abs(function(ball.value + side * ball.radius) - value) for side in (-1, 1)))
    rounding = (3 * ball.precision.unit + step_of(ball)) * np.abs(value) + ball.precision.tiny
    return Ball(value, moved + rounding, ball.precision)


def power(positive: Ball, exponent: float) -> Ball:
    return monotone(lambda array: np.maximum(array, _LEAST) ** exponent, positive)


def logarithm(positive: Ball) -> Ball:
    return monotone(lambda array: np.log(np.maximum(array, _LEAST)), positive)


def joined(balls: Sequence[Ball], axis: int) -> Ball:
    value = np.concatenate([ball.value for ball in balls], axis)
    radius = np.concatenate([np.broadcast_to(ball.radius, ball.value.shape) for ball in balls], axis)
    return Ball(value, radius, balls[0].precision)
