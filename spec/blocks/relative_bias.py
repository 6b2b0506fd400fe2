"""T5's relative position bias: a learned number for each head and each bucket of distances."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import log

import numpy as np

from harness.base.errors import UsageError
from harness.spec import Array, Capabilities, Case, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Probe, Random, Slot
from harness.spec.blocks.alignment import distances

TABLE, BUCKETS = "relative_bias", "N"


class RelativeBias(Block):
    """scores += table[bucket(key - query), head], after the scale and the cap."""

    slot, last_in_slot = Slot.MODIFY, True
    options = {
        "num_buckets": (32, 12, 16),
        "max_distance": (128, 20, 40),
        "bucket_sides": ("auto", "both", "past"),  # auto: the past alone if the attention is causal
    }
    comes_with = dict.fromkeys(options, TABLE)
    parameters = {TABLE: (BUCKETS, "H")}
    optional = dict.fromkeys(parameters)
    drawn = (TABLE,)
    variants = {TABLE: (TABLE, *options)}
    switch, breaks = TABLE, ("permutation", "wider-padding")
    probes = (
        Probe("buckets", sizes={"B": 1, "T": 140, "S": 140}, arrays=(TABLE,)),
        Probe("buckets", sizes={"B": 1, "T": 40, "S": 40}, options={"causal": bool}, arrays=(TABLE,)),
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        if TABLE not in p.values:
            return
        table, scores = p.values[TABLE], p.values["scores"]
        bucket, other = buckets_of(p.case)
        scores += table.moved(lambda array: array.T[:, bucket]).leading(p.case.sizes["D"])
        if (in_doubt := bucket != other).any():
            scores += _unknown(p, np.abs(table.value.T[:, bucket] - table.value.T[:, other]))
        p.values["scores"] = scores
        yield
        d_bias, summed = p.gradients["scores"].sum(0), partial(_by_bucket, len(table.value))
        # An embedding's backward pass may keep its running sums in the dtype.
        terms, step = summed(bucket, np.ones((1, *bucket.shape))) * len(scores.value), p.precision
        size = np.abs(d_bias.value)
        slack = (step.unit + step.storage) * np.sqrt(terms) * summed(bucket, size)
        slack += summed(bucket, size * in_doubt) + summed(other, size * in_doubt) if in_doubt.any() else 0
        p.gradients[TABLE] = d_bias.moved(partial(summed, bucket)) + _unknown(p, slack)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if TABLE not in capabilities.arrays:
            return case
        count, furthest = case.option("num_buckets"), case.option("max_distance")
        if not (isinstance(count, int) and isinstance(furthest, int) and 4 <= count < 2 * furthest):
            raise UsageError(
                f"num_buckets is {count!r} and max_distance is {furthest!r}. In the binding, make them whole "
                "numbers: num_buckets at least 4, and max_distance more than half of it."
            )
        table = rounded(random.standard_normal((count, case.sizes["H"])), case.dtype)
        return replace(case.with_arrays({TABLE: table}), sizes={**case.sizes, BUCKETS: count})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return TABLE not in case.arrays or len(case.arrays[TABLE]) == case.option("num_buckets")

    def edges(self, case: Case) -> Iterable[int]:
        return (case.option("max_distance"),) if TABLE in case.arrays else ()

    def levelled(self, case: Case) -> Case:
        return case.with_arrays({TABLE: np.zeros_like(case.arrays[TABLE])}) if TABLE in case.arrays else case


def buckets_of(case: Case) -> tuple[Array, Array]:
    """[T, S] twice: each pair's bucket, and the one that it may get from a logarithm that rounds down."""
    behind, count, sides = distances(case), case.option("num_buckets"), case.option("bucket_sides")
    if sides == "both" or (sides == "auto" and not case.option("causal", True)):
        count //= 2
        first, distance = (behind < 0) * count, np.abs(behind)
    else:
        first, distance = np.zeros_like(behind), np.maximum(behind, 0)
    exact, furthest = count // 2, case.option("max_distance")  # the nearest distances have a bucket each
    every = np.arange(distance.max() + 1)
    ratio = np.maximum(every, exact) / exact
    right = np.floor(np.log(ratio) / log(furthest / exact) * (count - exact) + 1e-9)
    computed = [
        np.floor(np.log(ratio.astype(kind)) / kind(log(furthest / exact)) * kind(count - exact))
        for kind in (np.float32, np.float64)
    ]
    bucket, other = (
        np.where(every < exact, every, np.minimum(exact + steps.astype(int), count - 1))[distance] + first
        for steps in (right, np.min([right, *computed], 0))
    )
    return bucket, other


def _by_bucket(count: int, bucket: Array, pairs: Array) -> Array:
    """[H, T, S] to [N, H]."""
    return np.stack([np.bincount(bucket.ravel(), head.ravel(), count) for head in pairs], 1).astype(
        pairs.dtype
    )


def _unknown(p: OraclePass, radius: Array) -> Ball:
    return Ball(np.zeros(radius.shape), radius, p.precision)


SHARED = RelativeBias()
