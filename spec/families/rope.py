"""Rotary position embedding: at position p, pair i of R / 2 turns by the angle p * base^(-2i / R)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from harness.spec.ball import Ball
from harness.spec.case import GRAD, UPSTREAM, Case, Scalar
from harness.spec.precision import SINGLE, Array, Precision, rounded
from harness.spec.signature import Signature

LAYOUTS = ("half", "interleaved")  # channel i pairs with i + R / 2, or 2i with 2i + 1
ROTARY_OPTIONS: dict[str, tuple[Scalar, ...]] = {
    "base": (10000.0, 100.0, 500000.0),
    "rotary_dim": ("D", "2 * max(1, D // 4)", "max(2, D - 2)", 2),  # R: the first R channels turn
}
# Not a binding's option. It asks for the rotation by frequencies that were stored in the case's dtype.
ROUNDED_FREQUENCIES = "rounded_frequencies"
INPUT_OF = {"rotated": "x", "rotated_keys": "keys"}

SIGNATURE = Signature(
    roles={"B": "batch", "H": "heads", "Hkv": "heads", "S": "source", "D": "width"},
    inputs={"x": ("B", "H", "S", "D"), "keys": ("B", "Hkv", "S", "D")},
    parameters={},
    constants={"positions": ("B", "S")},
    outputs={"rotated": ("B", "H", "S", "D"), "rotated_keys": ("B", "Hkv", "S", "D")},
    largest=("B", "H", "S", "D"),
    options={"layout": LAYOUTS, **ROTARY_OPTIONS, "offset": (0, 1, 5, 100, 1500), "max_positions": (2048,)},
    optional={"keys": None},
    needed_if={"keys": "rotated_keys"},
)


@dataclass(frozen=True)
class Rotation:
    cos: Ball  # [B or 1, 1, S, D]
    sin: Ball  # the same, negative at the first channel of each pair
    partner: Array  # [D]

    def __call__(self, x: Ball) -> Ball:
        return x * self.cos + x[..., self.partner] * self.sin

    def inverse(self) -> Rotation:
        """Also its backward pass."""
        return Rotation(self.cos, -self.sin, self.partner)


def rotation(case: Case, layout: str, positions: Array, precision: Precision) -> Rotation:
    """Channels past the rotated width are their own partners, with frequency 0."""
    width, turned = case.sizes["D"], int(case.option("rotary_dim"))
    pair = np.arange(turned // 2)
    first, second = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
    partner, frequency, drift = np.arange(width), np.zeros(width), np.zeros(width)
    partner[first], partner[second] = second, first
    frequency[second], drift[second] = _frequencies(case, -2 * pair / turned)
    frequency[first], drift[first] = -frequency[second], drift[second]

    at = positions[:, None, :, None]
    angle = at * frequency
    # Angles are float32 whatever the dtype. Only their cosines and sines may be stored more coarsely.
    moved = at * drift + SINGLE.unit * (np.abs(angle) + 4 * (frequency != 0))

    def table(value: Array) -> Ball:
        return Ball(value, moved + precision.storage * np.abs(value) + precision.tiny, precision)

    return Rotation(table(np.cos(angle)), table(np.sin(angle)), partner)


def _frequencies(case: Case, exponents: Array) -> tuple[Array, Array]:
    """Their values and radii."""
    logarithm = exponents * np.log(case.option("base"))
    value = np.exp(logarithm)
    # Up to four roundings go into the logarithm, as in exp(-ln(base) * 2i / R), and five follow it.
    radius = SINGLE.unit * (4 * np.abs(logarithm) + 5) * value
    if not case.option(ROUNDED_FREQUENCIES):
        return value, radius
    low, middle, high = (rounded(value + side * radius, case.dtype) for side in (-1, 0, 1))
    return middle, high - low


def positions_of(case: Case) -> Array:
    """[B or 1, S]: the offset plus the given positions, which are 0, 1, 2, ... by default."""
    positions: Array = case.arrays.get("positions", np.arange(case.sizes["S"])[None])
    return positions + int(case.option("offset", 0))


def oracle(case: Case, precision: Precision) -> dict[str, Ball]:
    """Each input rotated, and the gradients if the case feeds any in."""
    turn = rotation(case, case.option("layout"), positions_of(case), precision)
    answers = {}
    for output, name in INPUT_OF.items():
        if name in case.arrays:
            answers[output] = turn(Ball.exact(case.arrays[name], precision))
        if name in case.arrays and case.wants_gradients:
            fed = case.arrays.get(UPSTREAM + output, np.zeros(case.arrays[name].shape))
            answers[GRAD + name] = turn.inverse()(Ball.exact(fed, precision))
    return answers
