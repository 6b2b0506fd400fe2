"""Dropout on the weights, and on the output."""

from collections.abc import Iterator

from harness.spec import WEIGHTS
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Probe, Slot

# The oracle draws nothing. A case may hold, under these names, the masks that a run was seen to draw.
KEPT_WEIGHTS, KEPT_OUTPUT = "kept weights", "kept output"
UNKNOWN = 0.5  # in such a mask, where the results do not say whether it is 0 or 1


class Dropout(Block):
    """weights *= kept / (1 - dropout), in training mode. List it first: noise hides other faults."""

    slot, last_in_slot = Slot.NORMALISE, True
    options = {"dropout": (0.0, 0.5)}
    probes = (Probe("noise", same_rows=True), Probe("noise", options={"dropout": bool}, same_rows=True))

    def run(self, p: OraclePass) -> Iterator[None]:
        return _dropped(p, WEIGHTS, KEPT_WEIGHTS, "dropout")


class OutputDropout(Block):
    """output *= kept / (1 - output_dropout), in training mode."""

    slot, last_in_slot = Slot.MERGE, True
    options = {"output_dropout": (0.0, 0.1)}

    def run(self, p: OraclePass) -> Iterator[None]:
        return _dropped(p, "output", KEPT_OUTPUT, "output_dropout")


def _dropped(p: OraclePass, name: str, mask: str, rate: str) -> Iterator[None]:
    if (kept := p.case.arrays.get(mask)) is None:
        yield
        return
    multipliers = Ball(kept, (kept == UNKNOWN) * UNKNOWN, p.precision).scaled(1 / (1 - p.case.option(rate)))
    p.values[name] *= multipliers
    yield
    p.gradients[name] = p.gradient(name) * multipliers
