"""Attention entropy: -sum of w ln w over each query's weights, where 0 ln 0 is 0."""

from collections.abc import Iterator
from math import log

import numpy as np

from harness.spec import WEIGHTS
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.blocks.given_weights import GivenWeights
from harness.spec.elementwise import logarithm, widened
from harness.spec.formula import Formula

GUARD = 1e-6  # that right code may add to a weight, or clamp it to, under the logarithm
_PAIRS = ("B", "H", "T", "S")
_MEAN_OVER = {"head_entropy": (2,), "mean_entropy": (0, 1, 2)}


class Entropy(Block):
    """Of each row; its mean over a head's queries; and its mean over all rows."""

    slot = Slot.READ
    options = {"bits": (False, True)}
    outputs = {"entropy": _PAIRS[:3], "head_entropy": _PAIRS[:2], "mean_entropy": ()}

    def run(self, p: OraclePass) -> Iterator[None]:
        weights, factor = p.values[WEIGHTS], -1 / log(2) if p.case.option("bits") else -1
        guard = GUARD + p.precision.storage  # torch's Categorical clamps at the dtype's epsilon
        logs = logarithm(weights.where(weights.value > 0, Ball.exact(1, p.precision)))
        entropy = p.values["entropy"] = widened(weights * logs, guard).sum(-1).scaled(factor)
        d_entropy = p.gradient("entropy")
        for name, axes in _MEAN_OVER.items():
            total = entropy.sum(axes)
            share = total.value.size / entropy.value.size
            p.values[name] = total.scaled(share)
            d_entropy = d_entropy + p.gradient(name).scaled(share)[(..., *[None] * len(axes))]
        yield
        slope = widened(logs + 1, 2 * guard / np.maximum(weights.value, 1e-30))
        p.gradients[WEIGHTS] = d_entropy.scaled(factor)[..., None] * slope


FORMULA = Formula(
    [GivenWeights(_PAIRS), Entropy()],
    roles={"B": "batch", "H": "heads", "T": "queries", "S": "source"},
    widths=(),
    largest=_PAIRS,
)
