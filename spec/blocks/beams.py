"""Beam search, which repeats and drops the rows of a cache between steps."""

from harness.spec import Case, Signature
from harness.spec.block import Block, Slot
from harness.spec.ragged import BEAMS


class Beams(Block):
    """It changes no result. Only the check `beams` turns it on, in a binding that has `reorder`."""

    slot = Slot.TRANSFORM
    options = {BEAMS: (False,)}
    variants = {BEAMS: (BEAMS,)}

    def is_on(self, signature: Signature, case: Case) -> bool:
        return BEAMS in case.options
