"""Dropout on the weights."""

from harness.spec.block import Block, Probe, Slot


class Dropout(Block):
    """It changes nothing, since modules are run in eval mode. List it first: noise hides other faults."""

    slot = Slot.NORMALISE
    options = {"dropout": (0.0, 0.5)}
    probes = (Probe("noise", same_rows=True), Probe("noise", options={"dropout": bool}, same_rows=True))
