"""Checks of attention with several heads."""

from dataclasses import replace

import numpy as np

from harness.properties.check import check
from harness.properties.checks.symmetry import shuffled, taken
from harness.properties.context import CheckContext, NotApplicable
from harness.properties.inputs.recipe import SMALL
from harness.spec import Case, Feature


@check(
    "grouped-heads",
    claim="Grouped heads give the same as keys and values that are repeated for each query head.",
    why="Checkpoints assume that neighbouring query heads share a key head.",
    hint="Repeat each key head in place, as repeat_interleave does. repeat and tile give another order.",
    inputs=replace(SMALL, least={"Hkv": 2, "G": 2, "S": 2}),
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=20,
)
def grouped_heads(ctx: CheckContext, case: Case) -> None:
    signature, shared, group = ctx.signature, case.sizes["Hkv"], case.sizes["G"]
    sizes = signature.with_products({**case.sizes, "Hkv": shared * group, "G": 1})
    if group == 1 or ctx.capabilities.resolve(sizes) != sizes:
        raise NotApplicable
    repeated = {
        name: signature.take_array(name, array, case.sizes, "Hkv", np.arange(shared).repeat(group))
        for name, array in case.arrays.items()
        if "G" not in signature.factors(signature.axes(name))
    }
    ungrouped = ctx.run(replace(case.with_arrays(repeated), sizes=sizes))
    expected = ctx.expect.rerun_bounds(case, ungrouped)
    ctx.compare.close(expected, ctx.run(case), "against repeated keys and values, ")


@check(
    "head-order",
    claim="Reordering the heads, with their weights, changes nothing.",
    why="Each head must own one block of each projection, or a checkpoint means something else.",
    hint="Reshape to [B, T, H, D] and then swap T with H. Merge the heads by the same steps backwards.",
    inputs=replace(SMALL, least={"H": 2, "S": 2}),
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=24,
)
def head_order(ctx: CheckContext, case: Case) -> None:
    order = shuffled(case, case.sizes["H"])
    expected = taken(ctx, case, ctx.expect.rerun_bounds(case, ctx.run(case)), "H", order)
    seen = ctx.run(ctx.signature.take(case, "H", order))
    ctx.compare.close(expected, seen, f"against the same heads in the order {np.argsort(order).tolist()}, ")
