"""Where tokens stand, for code that encodes positions by itself."""

import numpy as np

from harness.spec import Array, Capabilities, Case, Feature
from harness.spec.block import Block, Options, Random, Sizes
from harness.spec.blocks.rotary import longest


class Positions(Block):
    """Draws positions. With the option `offset` added, they stay below the option `max_positions`."""

    constants = {"positions": ("B", "S")}

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return sizes | {"S": min(sizes["S"], longest(sizes, options, capabilities))}

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        length, room = case.sizes["S"], longest(case.sizes, case.options, capabilities)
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
        positions = positions_of(case)
        has_room: bool = max(positions.max() + 1, case.sizes["S"]) <= case.option("max_positions")
        return has_room and (len(positions) == 1 or Feature.CONSTANTS_BY_ROW in capabilities)


def positions_of(case: Case) -> Array:
    """[B or 1, S]: the offset plus the given positions, which are 0, 1, 2, ... by default."""
    positions: Array = case.arrays.get("positions", np.arange(case.sizes["S"])[None])
    return positions + int(case.option("offset", 0))
