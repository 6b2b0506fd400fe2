"""Changes to the input that must move the output in a known way, or not at all."""

from functools import partial

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, without_nan
from harness.spec import BATCH, MASK, SOURCE, Case, Feature
from harness.spec.formula import Balls


def taken(ctx: CheckContext, case: Case, balls: Balls, axis: str, at: list[int]) -> Balls:
    """Results, indexed as `Signature.take` indexes a case."""
    take = partial(ctx.signature.take_array, sizes=case.sizes, axis=axis, at=np.array(at))
    return {name: ball.moved(partial(take, name)) for name, ball in balls.items()}


def shuffled(case: Case, count: int) -> list[int]:
    """An order of `count` things that is not the given one."""
    if count < 2:
        raise NotApplicable
    order: list[int] = np.random.RandomState(case.seed).random_sample(count).argsort().tolist()
    return order if order != sorted(order) else order[::-1]


@check(
    "permutation",
    claim="Reordering the source reorders the weights with it, and changes nothing else.",
    why="Attention knows nothing of order. That must come from the encoder.",
    hint="Look for code that takes the mask to be a prefix, or that treats some position specially.",
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=33,
)
def permutation(ctx: CheckContext, case: Case) -> None:
    source = case.sizes[SOURCE]
    any_order = Feature.HOLES in ctx.capabilities or MASK not in case.arrays
    movable = source if any_order else case.arrays[MASK].sum(-1).min()
    order = shuffled(case, movable) + list(range(movable, source))
    expected, moved = ctx.expect.rerun_bounds(case, ctx.run(case)), case
    for axis in ctx.formula.source_axes(case):
        expected, moved = taken(ctx, case, expected, axis, order), ctx.signature.take(moved, axis, order)
    when = f"against the same source in the order {np.argsort(order)[:8].tolist()}, "
    ctx.compare.close(expected, ctx.run(moved), when)


@check(
    "row-independence",
    claim="A row gives the same alone as in a batch.",
    why="Otherwise a sentence's result depends on what it was batched with.",
    hint="Check the axis of each softmax, sum and maximum, and how the mask is broadcast or reshaped.",
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=33,
)
def row_independence(ctx: CheckContext, case: Case) -> None:
    row = case.seed % case.sizes[BATCH]
    alone = ctx.formula.resized(case, ctx.capabilities, BATCH, [row])
    if alone is None or case.sizes[BATCH] == 1 or not ctx.formula.alike(case, alone):
        raise NotApplicable
    by_itself = ctx.expect.rerun_bounds(alone, ctx.run(alone))
    seen = ctx.run(case)
    expected = ctx.expect.rerun_bounds(case, without_nan(seen))
    for name, ball in expected.items():
        ball.value[row] = by_itself[name].value[0]
    ctx.compare.close(expected, seen, f"against row {row} alone, ")


@check(
    "wider-padding",
    claim="More padding changes nothing.",
    why="The same sentence is padded differently in each batch.",
    hint="Look for a use of the padded length S where the real length belongs.",
    needs=(Feature.MASK,),
    explained_by=("deterministic", "masked-weights", "formula", "padding-content"),
    trials=22,
)
def wider_padding(ctx: CheckContext, case: Case) -> None:
    source, extra = case.sizes[SOURCE], 1 + case.seed % 5
    wider = ctx.formula.resized(case, ctx.capabilities, SOURCE, [*range(source), *[0] * extra])
    if wider is None:
        raise NotApplicable
    wider = wider.with_arrays({MASK: wider.arrays[MASK] & (np.arange(source + extra) < source)})
    if not ctx.formula.is_ordinary(wider, ctx.capabilities):
        raise NotApplicable
    readable = ctx.formula.readable(case)
    if (ctx.formula.readable(wider)[tuple(map(slice, readable.shape))] != readable).any():
        raise NotApplicable  # causality that is aligned to the last position moves with it
    narrow = ctx.run(case)
    seen = ctx.run(wider)
    expected = ctx.expect.rerun_bounds(wider, without_nan(seen))
    for name, ball in expected.items():
        ball.value[tuple(slice(size) for size in narrow[name].shape)] = narrow[name]
    ctx.compare.close(expected, seen, f"against the same input without its last {extra} padded position(s), ")
