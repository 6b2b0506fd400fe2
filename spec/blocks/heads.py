"""Queries, keys and values that come already split into heads, and arithmetic on grouped heads."""

from collections.abc import Iterator

import numpy as np

from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, OraclePass, Slot

HEAD_INPUTS = {"q": "query", "k": "keys", "v": "values"}


class GroupedHeads(Block):
    """Takes q, k and v as they are given. Each run of G query heads shares one head of k and v."""

    slot = Slot.PROJECT

    def __init__(self, queries: str, value_width: str) -> None:
        self.inputs = {
            "query": ("B", "H", queries, "D"),
            "keys": ("B", "Hkv", "S", "D"),
            "values": ("B", "Hkv", "S", value_width),
        }

    def run(self, p: OraclePass) -> Iterator[None]:
        given = {head: name for head, name in HEAD_INPUTS.items() if name in p.values}
        p.values |= {head: p.values[name] for head, name in given.items()}
        yield
        p.gradients |= {name: p.gradients[head] for head, name in given.items()}


def per_head(subscripts: str, by_head: Ball, shared: Ball) -> Ball:
    """The product of each query head with its key head. In `subscripts`, the heads are `kg` and `k`."""
    product = einsum(subscripts, _grouped(by_head, shared.value.shape[1]), shared)
    return product.moved(lambda array: array.reshape(len(array), -1, *array.shape[3:]))


def per_group(pairs: Ball, by_query: Ball, groups: int) -> Ball:
    """[B, H, T, S] and [B, H, T, D] to [B, Hkv, S, D], summed over the queries and over each group."""
    return einsum("bkgts,bkgtd->bkgsd", _grouped(pairs, groups), _grouped(by_query, groups)).sum(2)


def side_by_side(left: Ball, right: Ball) -> Ball:
    """Their channels in one array. The other axes broadcast."""
    cut = left.value.shape[-1]
    channel = np.arange(cut + right.value.shape[-1])
    return left[..., np.minimum(channel, cut - 1)].where(
        channel < cut, right[..., np.maximum(channel - cut, 0)]
    )


def _grouped(ball: Ball, groups: int) -> Ball:
    return ball.moved(lambda array: array.reshape(len(array), groups, -1, *array.shape[2:]))
