"""The log-sum-exp of each row, which kernels return so that parts of the keys can be merged."""

from collections.abc import Iterator

import numpy as np

from harness.spec import BATCH, QUERIES
from harness.spec.block import Block, OraclePass, Probe, Slot
from harness.spec.blocks.sinks import SINKS, logits_of
from harness.spec.blocks.softmax import weights_of

LSE, EMPTY_LSE = "lse", "empty_lse"
UNJUDGED = "unjudged"
_OF_AN_EMPTY_ROW = {UNJUDGED: 0.0, "-inf": -np.inf, "+inf": np.inf, "zero": 0.0}
_RETURNED = {EMPTY_LSE: bool}  # only a binding that returns `lse` has that option


class LogSumExp(Block):
    """lse = ln of the sum of exp(scores) over the readable keys and the sink. Dropout does not change it."""

    slot = Slot.NORMALISE
    options = {EMPTY_LSE: tuple(_OF_AN_EMPTY_ROW)}
    comes_with = {EMPTY_LSE: LSE}
    outputs = {LSE: (BATCH, "H", QUERIES)}
    variants = {LSE: (LSE, EMPTY_LSE)}
    probes = (
        Probe("lse", options=_RETURNED),
        Probe("lse", options={**_RETURNED, "causal": bool}),
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        if EMPTY_LSE not in p.case.options:
            return
        logits, readable = logits_of(p)
        lse, empty = logits.logsumexp(readable), p.case.option(EMPTY_LSE)
        reads = np.asarray(p.readable.any(-1))
        if not reads.all() and (empty == UNJUDGED or SINKS not in p.values):
            lse = lse.where(reads, lse.exact(np.full(reads.shape, _OF_AN_EMPTY_ROW[empty]), p.precision))
        p.values[LSE] = lse
        yield
        if LSE in p.gradients:
            p.gradients[LSE] = p.gradients[LSE].moved(lambda fed: fed * reads)
            p.add_gradient("scores", weights_of(p) * p.gradients[LSE][..., None])


SHARED = LogSumExp()
