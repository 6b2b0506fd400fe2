"""Rotary position embedding: at position p, pair i of R / 2 turns by the angle p * base^(-2i / R)."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate
from harness.spec import Array, Capabilities, Case, Precision, Scalar, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, Omission, Options, OraclePass, Sizes, Slot
from harness.spec.blocks.rope_table import table_of
from harness.spec.precision import SINGLE

LAYOUTS = ("half", "interleaved")  # channel i pairs with i + R / 2, or 2i with 2i + 1
ROTARY_OPTIONS: dict[str, tuple[Scalar, ...]] = {
    "base": (10000.0, 100.0, 500000.0),
    "rotary_dim": ("D", "2 * max(1, D // 4)", "max(2, D - 2)", 2),  # R: the first R channels turn
}
# Not a binding's option. It asks for the rotation by frequencies that were stored in the case's dtype.
ROUNDED_FREQUENCIES = "rounded_frequencies"
MROPE_POSITIONS = "mrope_positions"  # they take the place of any other positions
_WIDEST = 1024
_USUAL_BASES = (10000.0, 500000.0, 1000000.0, 100000.0, 1000.0, 100.0)


class RotaryHeads(Block):
    """Turns q and k at the positions 0, 1, 2, ..., if the option `rope` names a layout."""

    slot = Slot.TRANSFORM
    options = {"rope": ("none", *LAYOUTS), **ROTARY_OPTIONS}

    def omissions(self, case: Case) -> Iterable[Omission]:
        if case.option("rope", "none") != "none":
            yield Omission(lambda base: {"base": base}, _USUAL_BASES, is_real=True)
            return
        for layout in LAYOUTS:
            yield Omission(partial(_turning, layout), _USUAL_BASES, is_real=True)

    def run(self, p: OraclePass) -> Iterator[None]:
        if (layout := p.case.option("rope")) != "none":
            yield from rotate(p, layout, np.arange(p.case.sizes["S"])[None], {"q": "q", "k": "k"})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return sizes if options["rope"] == "none" else widened(sizes, options, capabilities)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.option("rope") == "none" or can_turn(case.sizes, case.options)


def _turning(layout: str, base: float) -> Options:
    return {"rope": layout, "base": base}


def rotate(p: OraclePass, layout: str, positions: Array, names: Mapping[str, str]) -> Iterator[None]:
    """Turns each array of `names` into the one that it maps to. The backward pass turns the other way."""
    case, table = p.case, table_of(p.case.options)
    width, turned = p.values[next(iter(names))].value.shape[-1], int(rotated_width(case.sizes, case.options))
    pair = np.arange(turned // 2)
    first, second = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
    # Channels past the rotated width are their own partners, with frequency 0.
    partner, its_pair, sign = np.arange(width), np.zeros(width, int), np.zeros(width)
    partner[first], partner[second] = second, first
    its_pair[first], its_pair[second], sign[first], sign[second] = pair, pair, -1, 1
    frequency, drift = (each[..., its_pair] for each in frequencies(case, -2 * pair / turned))
    at = positions[..., None]
    if MROPE_POSITIONS in case.arrays:
        axes = table.axes()[its_pair] if table.mrope_section else [0]
        at = np.moveaxis(case.arrays[MROPE_POSITIONS][axes], 0, -1) + case.option("offset", 0)
    cos, sin = waves(at[:, None], frequency * sign, drift * np.abs(sign), p.precision)
    if table.magnitude != 1:
        cos, sin = cos.scaled(table.magnitude).where(sign != 0, cos), sin.scaled(table.magnitude)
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
    """Their values and radii. Where they depend on the length, a cache's tokens have a row each."""
    table = table_of(case.options)
    logarithm = exponents * np.log(base := table.rope_theta or case.option("base"))
    value = np.exp(logarithm)
    # Up to four roundings go into the logarithm, as in exp(-ln(base) * 2i / R), and five follow it.
    radius = SINGLE.unit * (4 * np.abs(logarithm) + 5) * value
    length = call_lengths(case)[:, None] if table.depends_on_length else np.zeros(1)
    value, radius = table.rescaled(value, radius, base, length)
    if not case.option(ROUNDED_FREQUENCIES):
        return value, radius
    low, middle, high = (rounded(value + side * radius, case.dtype) for side in (-1, 0, 1))
    return middle, high - low


def call_lengths(case: Case) -> Array:
    """The last position of the whole call, plus 1. With a cache, there is one for each token."""
    counted = np.arange(max(case.sizes["S"], case.sizes.get("T", 0)))
    positions = case.arrays.get(MROPE_POSITIONS, case.arrays.get("positions", counted))
    lengths: Array = positions.reshape(-1, positions.shape[-1]).max(0) + case.option("offset", 0) + 1
    if (starts := case.arrays.get("chunk_starts")) is None:
        return np.array([lengths.max()])
    starts = np.append(True, starts[1:])
    of_calls: Array = np.maximum.reduceat(lengths, np.flatnonzero(starts))[starts.cumsum() - 1]
    return of_calls


def rotated_width(sizes: Mapping[str, int], options: Options) -> Any:
    share = table_of(options).share_turned
    return evaluate(options["rotary_dim"], sizes) if share == 1 else int(sizes["D"] * share)


def can_turn(sizes: Mapping[str, int], options: Options, axis: str = "D") -> bool:
    """`axis` has the channels that may turn."""
    turned, width = rotated_width(sizes, options), sizes[axis]
    fits = isinstance(turned, int | float) and 0 < turned <= width and turned % 2 == width % 2 == 0
    return fits and table_of(options).allows(turned)


def suited(options: Options, capabilities: Capabilities) -> Options:
    """A `rotary_dim` that the table rules out gives way to the first that it may allow."""
    table, values = table_of(options), (options["rotary_dim"], *capabilities.options["rotary_dim"])
    possible = (value for value in values if not isinstance(value, int) or table.allows(value))
    return {**options, "rotary_dim": next(possible, values[0])}


def widened(sizes: Sizes, options: Options, capabilities: Capabilities, axis: str = "D") -> Sizes:
    """`sizes` with the next head width whose rotated part is a whole number of pairs."""
    options, table = suited(options, capabilities), table_of(options)
    for width in chain([sizes[axis]], range(2 * table.pairs or sizes[axis] + 1, _WIDEST + 1)):
        wider = capabilities.resolve(sizes | dict.fromkeys(capabilities.tied_to(axis), width))
        if can_turn(wider, options, axis):
            return wider
    if table.pairs or table.kind == "dynamic" or table.share_turned != 1:
        count = 2 * table.pairs or f"an even number of{' at least 4' * (table.kind == 'dynamic')}"
        raise UsageError(
            f"`rope_scaling` must turn {count} channels of a head, and no size that the binding allows "
            "gives that. Correct the table, `rotary_dim` or the sizes."
        )
    raise UsageError(
        f"No head width {axis} suits rotary_dim = {options['rotary_dim']!r}: both must be even, and "
        f"rotary_dim from 2 to {axis}. Correct it, or {axis}, in the binding."
    )


def longest(sizes: Mapping[str, int], options: Options, capabilities: Capabilities) -> int:
    """How many positions the code has room for. Unless the binding says, more than it was trained on."""
    room = evaluate(options["max_positions"], sizes)
    least = sizes["S"] if isinstance(capabilities.fixed.get("S"), int) else 1
    if not isinstance(room, int) or room < least:
        raise UsageError(f"max_positions is {room!r}. In the binding, make it a whole number, at least S.")
    return max(room, table_of(options).reach) if "max_positions" in capabilities.default_options else room
