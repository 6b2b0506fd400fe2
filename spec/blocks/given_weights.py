"""Attention weights as an input, for code that analyses them."""

from collections.abc import Iterator

import numpy as np

from harness.spec import JUDGED_AS, WEIGHTS, Axes, Capabilities, Case
from harness.spec.block import Block, OraclePass, Random, Slot
from harness.spec.elementwise import widened


class GivenWeights(Block):
    """Each row is a distribution, as nearly as its dtype allows. Right code may divide it by its sum."""

    slot = Slot.PROJECT

    def __init__(self, axes: Axes) -> None:
        self.inputs = {WEIGHTS: axes}

    def run(self, p: OraclePass) -> Iterator[None]:
        given = p.values[WEIGHTS]
        total = given.sum(-1, keepdims=True)
        p.values[WEIGHTS] = widened(given * 1.0, given.reach * (np.abs(total.value - 1) + total.radius))
        yield

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """What was drawn are the scores."""
        scores = case.arrays[WEIGHTS]
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        return case.with_arrays({WEIGHTS: shares / shares.sum(-1, keepdims=True)})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        weights, precision = case.arrays[WEIGHTS], JUDGED_AS[case.dtype]
        is_whole = np.abs(weights.sum(-1) - 1) <= 2 * (precision.unit + precision.storage)
        return bool((weights >= 0).all() and is_whole.all())
