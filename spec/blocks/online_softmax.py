"""The softmax as fused kernels compute it, a tile of keys at a time."""

from harness.spec import SOURCE, Case, Signature
from harness.spec.block import Block, Probe, Slot


class OnlineSoftmax(Block):
    """It changes no result, and has pitfalls of its own.

    List it first: what its faults do to a source shorter than one tile is a matter of style.
    """

    slot = Slot.NORMALISE
    # The last tile of 245 holds a different number of keys for each tile size, and that of 133 lacks one.
    probes = tuple(Probe("tiles", sizes={"B": 1, "Hkv": 1, "G": 1, "T": 12, "S": n}) for n in (133, 245))

    def is_on(self, signature: Signature, case: Case) -> bool:
        return case.sizes[SOURCE] > 8
