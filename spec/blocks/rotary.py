"""Rotary position embedding: at position p, pair i of R / 2 turns by the angle p * base^(-2i / R)."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate
from harness.spec import Array, Capabilities, Case, Precision, Scalar, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, Options, OraclePass, Sizes, Slot
from harness.spec.precision import SINGLE

LAYOUTS = ("half", "interleaved")  # channel i pairs with i + R / 2, or 2i with 2i + 1
ROTARY_OPTIONS: dict[str, tuple[Scalar, ...]] = {
    "base": (10000.0, 100.0, 500000.0),
    "rotary_dim": ("D", "2 * max(1, D // 4)", "max(2, D - 2)", 2),  # R: the first R channels turn
}
# Not a binding's option. It asks for the rotation by frequencies that were stored in the case's dtype.
ROUNDED_FREQUENCIES = "rounded_frequencies"
_WIDEST = 1024


class RotaryHeads(Block):
    """Turns q and k at the positions 0, 1, 2, ..., if the option `rope` names a layout."""

    slot = Slot.TRANSFORM
    options = {"rope": ("none", *LAYOUTS), **ROTARY_OPTIONS}

    def run(self, p: OraclePass) -> Iterator[None]:
        if (layout := p.case.option("rope")) != "none":
            yield from rotate(p, layout, np.arange(p.case.sizes["S"])[None], {"q": "q", "k": "k"})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return sizes if options["rope"] == "none" else widened(sizes, options, capabilities)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.option("rope") == "none" or can_turn(case.sizes, case.options)


def rotate(p: OraclePass, layout: str, positions: Array, names: Mapping[str, str]) -> Iterator[None]:
    """Turns each array of `names` into the one that it maps to. The backward pass turns the other way."""
    width, turned = p.case.sizes["D"], int(p.case.option("rotary_dim"))
    pair = np.arange(turned // 2)
    first, second = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
    # Channels past the rotated width are their own partners, with frequency 0.
    partner, frequency, drift = np.arange(width), np.zeros(width), np.zeros(width)
    partner[first], partner[second] = second, first
    frequency[second], drift[second] = frequencies(p.case, -2 * pair / turned)
    frequency[first], drift[first] = -frequency[second], drift[second]
    cos, sin = waves(positions[:, None, :, None], frequency, drift, p.precision)
    for name, result in names.items():
        p.values[result] = p.values[name] * cos + p.values[name][..., partner] * sin
    yield
    for name, result in names.items():
        p.gradients[name] = p.gradient(result) * cos - p.gradient(result)[..., partner] * sin


def waves(at: Array, frequency: Array, drift: Array, precision: Precision) -> tuple[Ball, Ball]:
    """The cosine and the sine of each position times each frequency, whose radius is `drift`."""
    angle = at * frequency
    # Angles are float32 whatever the dtype. Only their cosines and sines may be stored more coarsely.
    moved = at * drift + SINGLE.unit * (np.abs(angle) + 4 * (frequency != 0))
    cos, sin = (
        Ball(table, moved + precision.storage * np.abs(table) + precision.tiny, precision)
        for table in (np.cos(angle), np.sin(angle))
    )
    return cos, sin


def frequencies(case: Case, exponents: Array) -> tuple[Array, Array]:
    """Their values and radii."""
    logarithm = exponents * np.log(case.option("base"))
    value = np.exp(logarithm)
    # Up to four roundings go into the logarithm, as in exp(-ln(base) * 2i / R), and five follow it.
    radius = SINGLE.unit * (4 * np.abs(logarithm) + 5) * value
    if not case.option(ROUNDED_FREQUENCIES):
        return value, radius
    low, middle, high = (rounded(value + side * radius, case.dtype) for side in (-1, 0, 1))
    return middle, high - low


def can_turn(sizes: Mapping[str, int], options: Options) -> bool:
    turned = evaluate(options["rotary_dim"], sizes)
    return isinstance(turned, int | float) and 0 < turned <= sizes["D"] and turned % 2 == sizes["D"] % 2 == 0


def widened(sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
    """`sizes` with the next head width whose rotated part is a whole number of pairs."""
    for width in range(sizes["D"], _WIDEST + 1):
        wider = capabilities.resolve(sizes | dict.fromkeys(capabilities.tied_to("D"), width))
        if can_turn(wider, options):
            return wider
    raise UsageError(
        f"No head width D suits rotary_dim = {options['rotary_dim']!r}: both must be even, and rotary_dim "
        "from 2 to D. Correct it, or D, in the binding."
    )


def longest(sizes: Sizes, options: Options, capabilities: Capabilities) -> int:
    """How many positions the code has room for."""
    room = evaluate(options["max_positions"], sizes)
    least = sizes["S"] if isinstance(capabilities.fixed.get("S"), int) else 1
    if not isinstance(room, int) or room < least:
        raise UsageError(f"max_positions is {room!r}. In the binding, make it a whole number, at least S.")
    return room
