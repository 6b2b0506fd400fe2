"""Attention sinks, as in GPT-OSS: one more logit in each row's softmax, with no value to read."""

from collections.abc import Iterator

import numpy as np

from harness.spec import SOURCE, Array, Capabilities, Case, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Probe, Random, Slot

SINKS = "sinks"
_NEGLIGIBLE = -40.0  # beside scores of 0


class Sinks(Block):
    """weights = exp(scores) / (exp(sink) + sum of exp(scores)). Each query head has one sink, not scaled."""

    slot = Slot.VISIBLE
    parameters = {SINKS: ("H",)}
    optional = dict.fromkeys(parameters)
    drawn = (SINKS,)
    variants = {SINKS: (SINKS,)}
    switch, breaks = SINKS, ("score-shift", "single-position")
    probes = (
        Probe("sinks", arrays=(SINKS,)),
        Probe("sinks", options={"causal": bool}, arrays=(SINKS,)),
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        yield
        if SINKS in p.values:
            # The gradients of a row's logits sum to that of its lse. This form admits code that cancels.
            p.gradients[SINKS] = (-p.gradients["scores"].sum(-1) + p.gradients.get("lse", 0.0)).sum((0, 2))

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Some are as large as a score, and some as the log-sum-exp of a whole row."""
        if SINKS not in capabilities.arrays:
            return case
        heads = case.sizes["H"]
        sinks = random.standard_normal(heads) + np.log(case.sizes[SOURCE]) * (
            random.random_sample(heads) < 0.6
        )
        return case.with_arrays({SINKS: rounded(sinks, case.dtype)})

    def levelled(self, case: Case) -> Case:
        if SINKS not in case.arrays:
            return case
        return case.with_arrays({SINKS: np.full(case.sizes["H"], _NEGLIGIBLE)})


def logits_of(p: OraclePass) -> tuple[Ball, Array]:
    """What the softmax runs over, and where it may read: the scores, and then any sink."""
    scores = p.values["scores"]
    if SINKS not in p.values:
        return scores, p.readable
    padding = [(0, 0)] * 3 + [(0, 1)]
    wider = scores.moved(lambda array: np.pad(array, padding))
    shape = wider.value.shape
    sinks = (p.values[SINKS] * 1.0).moved(lambda array: np.broadcast_to(array[:, None, None], shape))
    is_key = np.arange(shape[-1]) < shape[-1] - 1
    return wider.where(is_key, sinks), np.pad(p.readable, padding, constant_values=True)


SHARED = Sinks()
