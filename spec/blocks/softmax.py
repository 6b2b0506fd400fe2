"""The softmax over what a query may read."""

from collections.abc import Iterator

from harness.spec import WEIGHTS, Axes
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.blocks.sinks import logits_of

# A step that leaves a gradient under this name tells the softmax another way to get each row's sum.
ROW_SUM = "row sum"


class Softmax(Block):
    """weights = softmax(scores) where readable, and exactly 0 elsewhere."""

    slot = Slot.NORMALISE

    def __init__(self, returned_as: Axes = ()) -> None:
        self.outputs = {WEIGHTS: returned_as} if returned_as else {}

    def run(self, p: OraclePass) -> Iterator[None]:
        weights = p.values[WEIGHTS] = weights_of(p)
        yield
        p.gradients["scores"] = softmax_backward(weights, p.gradients[WEIGHTS], p.gradients.get(ROW_SUM))


def weights_of(p: OraclePass) -> Ball:
    logits, readable = logits_of(p)
    return logits.softmax(readable)[..., : p.readable.shape[-1]]


def softmax_backward(weights: Ball, d_weights: Ball, other_row_sum: Ball | None = None) -> Ball:
    product = weights * d_weights
    row_sum = product.sum(-1, keepdims=True)
    if other_row_sum:
        row_sum = row_sum.or_else(other_row_sum)
    return (product - weights * row_sum).through_the_shift(weights, product)
