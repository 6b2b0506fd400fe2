"""A padding mask for formulas that count positions from the start of a row."""

import numpy as np

from harness.spec import MASK, Capabilities, Case
from harness.spec.block import Block, Random, Slot


class RightPadding(Block):
    """Each row's real positions come first. The block that reads them applies the mask."""

    slot = Slot.PROJECT
    constants = {MASK: ("B", "S")}

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        return case.with_arrays({MASK: np.sort(case.arrays[MASK])[:, ::-1]} if MASK in case.arrays else {})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        mask = case.arrays.get(MASK)
        return mask is None or bool(mask[:, 0].all() and (mask[:, 1:] <= mask[:, :-1]).all())
