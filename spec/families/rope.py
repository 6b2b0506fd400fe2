"""Rotary position embedding by itself, at any positions."""

from collections.abc import Iterator

import numpy as np

from harness.spec import Array, Capabilities, Case, Feature
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.rotary import LAYOUTS, ROTARY_OPTIONS, can_turn, longest, rotate, widened
from harness.spec.formula import Formula

_QUERIES, _KEYS = ("B", "H", "S", "D"), ("B", "Hkv", "S", "D")


class RotaryAtPositions(Block):
    """Turns x, and the keys if there are any, at the offset plus the given positions."""

    slot, name = Slot.TRANSFORM, "rotary"
    options = {"layout": LAYOUTS, **ROTARY_OPTIONS, "offset": (0, 1, 5, 100, 1500), "max_positions": (2048,)}
    inputs = {"x": _QUERIES, "keys": _KEYS}
    constants = {"positions": ("B", "S")}
    outputs = {"rotated": _QUERIES, "rotated_keys": _KEYS}
    optional = {"keys": None}
    needed_if = {"keys": "rotated_keys"}
    variables = ("dtype",)  # numpy's arrays cannot show that it is bfloat16

    def run(self, p: OraclePass) -> Iterator[None]:
        names = {x: turned for x, turned in zip(self.inputs, self.outputs, strict=True) if x in p.values}
        return rotate(p, p.case.option("layout"), _positions(p.case), names)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        length = min(sizes["S"], longest(sizes, options, capabilities))
        return widened(sizes | {"S": length}, options, capabilities)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        length, room = case.sizes["S"], case.option("max_positions")
        if len(capabilities.options["offset"]) > 1:
            case = case.with_options(offset=min(case.option("offset"), room - length))
        if "positions" not in capabilities.arrays:
            return case
        rows = case.sizes["B"] if Feature.CONSTANTS_BY_ROW in capabilities else 1
        # The bound widens with the angle, so most positions are low.
        spare = max(0, min(room - case.option("offset") - length, random.choice([0, 3, 40, room])))
        if random.random_sample() < 0.5:
            positions = np.arange(length) + random.randint(spare + 1, size=(rows, 1))
        else:  # in any order, as with packed sequences
            positions = random.randint(length + spare, size=(rows, length))
        return case.with_arrays({"positions": positions})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        positions = _positions(case)
        return (
            can_turn(case.sizes, case.options)
            and max(positions.max() + 1, case.sizes["S"]) <= case.option("max_positions")
            and (len(positions) == 1 or Feature.CONSTANTS_BY_ROW in capabilities)
        )


def _positions(case: Case) -> Array:
    """[B or 1, S]: the offset plus the given positions, which are 0, 1, 2, ... by default."""
    positions: Array = case.arrays.get("positions", np.arange(case.sizes["S"])[None])
    return positions + int(case.option("offset", 0))


FORMULA = Formula(
    [RotaryAtPositions()],
    roles={"B": "batch", "H": "heads", "Hkv": "heads", "S": "source"},
    widths=("D",),
    largest=_QUERIES,
)
