"""The causal mask."""

from harness.spec import MASK, PAIR_MASK, Array, Case, Signature
from harness.spec.block import Block, Probe, Slot
from harness.spec.blocks.alignment import distances
from harness.spec.blocks.prefix import SHARED as PREFIX


class Causal(Block):
    """A query reads no later position."""

    slot = Slot.VISIBLE
    breaks = ("permutation",)
    probes = tuple(Probe("causal", masks, options={"causal": bool}) for masks in [(), (MASK,), (PAIR_MASK,)])

    def __init__(self, always: bool = False) -> None:
        if not always:
            self.options, self.switch = {"causal": (False, True)}, "causal"

    def visible(self, signature: Signature, case: Case) -> Array | None:
        applies = case.option("causal", True) and PREFIX.setting(case, "prefix") is None
        return distances(case) >= 0 if applies else None
