"""The masks that a caller passes: one for padding, and one for each pair of a query and a key."""

from collections.abc import Mapping

import numpy as np

from harness.spec import Array, Capabilities, Case, Feature
from harness.spec.block import Block, Probe, Random, Slot
from harness.spec.signature import BIAS, MASK, PAIR_MASK, QUERIES, SOURCE, Axes, Signature


class Masks(Block):
    """A query reads only where both masks are True."""

    slot = Slot.VISIBLE
    probes = (
        *(Probe("masks", masks) for masks in [(MASK,), (PAIR_MASK,), (MASK, PAIR_MASK)]),
        # A mask that lacks an axis still broadcasts when all are of one size.
        Probe("masks", (MASK,), sizes=dict.fromkeys(("B", "H", "Hkv", "T", "S"), 4) | {"G": 1}),
    )

    def __init__(self, pairs: Axes) -> None:
        self.constants = {MASK: ("B", "S"), PAIR_MASK: pairs}

    def visible(self, signature: Signature, case: Case) -> Array | None:
        pairs = case.arrays.get(PAIR_MASK)
        if MASK not in case.arrays:
            return pairs
        real = signature.spread(case.arrays[MASK], self.constants[MASK], self.constants[PAIR_MASK])
        return real if pairs is None else real & pairs

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if self.admits(case, capabilities):
            return case
        unmasked = {name: array | True for name, array in case.arrays.items() if name == MASK}
        return case.without(PAIR_MASK, BIAS).with_arrays(unmasked)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        """Some code takes a mask or causality, but never both."""
        if Feature.MASK_OR_CAUSAL not in capabilities or not case.option("causal"):
            return True
        return not case.arrays.keys() & {PAIR_MASK, BIAS} and bool(np.all(case.arrays.get(MASK, True)))


def pair_shape(capabilities: Capabilities, sizes: Mapping[str, int], random: Random) -> list[int]:
    """A shape for something that holds a number for each query and position, often broadcast."""
    signature, shape = capabilities.signature, []
    for axis in signature.axes(PAIR_MASK):
        allowed = all(f in capabilities.pair_axes or sizes[f] == 1 for f in signature.factors([axis]))
        varies = axis == SOURCE or random.random_sample() < (0.85 if axis == QUERIES else 0.6)
        shape.append(sizes[axis] if allowed and varies else 1)
    return shape
