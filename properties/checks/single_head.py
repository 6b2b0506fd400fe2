"""Checks of attention with one head and no output layer, whose context is a plain average of the values."""

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext
from harness.properties.inputs.recipe import InputSpace
from harness.spec import WEIGHTS, Case, Feature
from harness.spec.ball import Ball, einsum


@check(
    "weighted-read",
    claim="The context is the average of the values under the weights.",
    why="It needs no parameter map. If the weights are not returned, it still shows that they sum to 1.",
    hint="Check the axes of the softmax and of the product with the values.",
    inputs=InputSpace(regimes=("unit",), least={"S": 2}),
    needs=(Feature.CONTEXT,),
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=33,
    grading="off",
)
def weighted_read(ctx: CheckContext, case: Case) -> None:
    name, precision = "values" if "values" in case.arrays else "keys", ctx.capabilities.precision(case.dtype)
    if Feature.WEIGHTS in ctx.capabilities:
        seen = ctx.run(case)
        # The returned weights may be a rounded copy of those that were used.
        weights = Ball.exact(seen[WEIGHTS], precision) * 1.0 * 1.0
        expected = einsum("bts,bsd->btd", weights, Ball.exact(case.arrays[name], precision))
        expected = Ball(expected.value, 8 * expected.radius, precision)
        ctx.compare.close({"context": expected}, seen, "by the returned weights, ")
        return
    values = case.arrays[name].copy()
    values[..., 0] = 1
    seen = ctx.run(case := case.with_arrays({name: values}))
    around = ctx.expect.rerun_bounds(case, {"context": np.nan_to_num(seen["context"])})["context"]
    around.value[..., 0] = 1
    when = "the weights do not sum to 1: with 1 in the first channel of every value, "
    ctx.compare.close({"context": around}, seen, when)
