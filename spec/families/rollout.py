"""Attention rollout: the product of the layers' weights, each mixed with the identity."""

from collections.abc import Iterator

import numpy as np

from harness.spec import WEIGHTS
from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.blocks.given_weights import GivenWeights
from harness.spec.blocks.same_length import SameLength
from harness.spec.elementwise import joined
from harness.spec.formula import Formula

_LAYERS = ("B", "L", "H", "T", "S")
_GUARD = 16  # roundings, for a guard of 1e-6 where a row is divided by its sum


class Rollout(Block):
    """mixed = (1 - residual) * the heads' mean + residual * I, and rollout = mixed[L - 1] ... mixed[0]."""

    slot = Slot.READ
    options = {"residual": (0.5, 0.25)}
    outputs = {"rollout": ("B", "T", "S"), "rollouts": ("B", "L", "T", "S")}

    def run(self, p: OraclePass) -> Iterator[None]:
        sizes, residual = p.case.sizes, p.case.option("residual")
        identity = Ball.exact(np.tile(np.eye(sizes["S"]), (sizes["B"], 1, 1)), p.precision)
        share = (1 - residual) / sizes["H"]
        mixed = p.values[WEIGHTS].sum(2).scaled(share) + identity[:, None].scaled(residual)
        mixed, below = mixed.leading(sizes["S"] + _GUARD), [identity]
        for layer in range(sizes["L"]):
            below.append(einsum("bij,bjk->bik", mixed[:, layer], below[-1]))
        p.values |= {"rollout": below[-1], "rollouts": joined([each[:, None] for each in below[1:]], 1)}
        yield
        d_product, d_mixed = p.gradient("rollout"), []
        for layer in reversed(range(sizes["L"])):
            d_product = d_product + p.gradient("rollouts")[:, layer]
            d_mixed.append(einsum("bik,bjk->bij", d_product, below[layer])[:, None, None])
            d_product = einsum("bij,bik->bjk", mixed[:, layer], d_product)
        d_mean = joined(d_mixed[::-1], 1).leading(sizes["S"] + _GUARD).scaled(share)
        p.gradients[WEIGHTS] = d_mean.moved(lambda array: array.repeat(sizes["H"], 2))


FORMULA = Formula(
    [GivenWeights(_LAYERS), Rollout(), SameLength()],
    roles={"B": "batch", "H": "heads", "T": "queries", "S": "source"},
    widths=("L",),
    largest=_LAYERS,
)
