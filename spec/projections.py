"""The linear layers around attention. Layer `q` has the weight `Wq` and the bias `b_q`, and so on."""

import numpy as np

from harness.spec.ball import Ball, einsum
from harness.spec.case import Case
from harness.spec.precision import Precision
from harness.spec.signature import Signature


class Projections:
    def __init__(self, signature: Signature, case: Case, precision: Precision) -> None:
        self._signature, self._case, self._precision = signature, case, precision
        self.gradients: dict[str, Ball] = {}  # of the layers that `backward` has gone through

    def or_zeros(self, name: str) -> Ball:
        """Any array of the case, or zeros if it has none."""
        array = self._case.arrays.get(name)
        shape = self._signature.shape(name, self._case.sizes)
        return Ball.exact(np.zeros(shape) if array is None else array, self._precision)

    def forward(self, x: Ball, layer: str) -> Ball:
        product = einsum("bti,oi->bto", x, self.or_zeros("W" + layer), joined_terms=1)
        return product + self.or_zeros("b_" + layer).leading(x.value.shape[-1])

    def backward(self, x: Ball, layer: str, upstream: Ball) -> Ball:
        """The gradient of `x`."""
        self.gradients["W" + layer] = einsum("bto,bti->oi", upstream, x)
        self.gradients["b_" + layer] = upstream.sum((0, 1))
        # A fused layer sums over the channels of q, k and v in one run.
        others = 2 * self._case.sizes["HD"]
        return einsum("bto,oi->bti", upstream, self.or_zeros("W" + layer), joined_terms=others)
