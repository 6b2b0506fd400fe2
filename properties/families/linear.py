"""The linear layer."""

from dataclasses import replace

from harness.properties.check import check
from harness.properties.checks import dtypes, gradients, state, symmetry, values
from harness.properties.context import CheckContext
from harness.properties.families._orders import DERIVATIVES, FIRST, REUSE
from harness.properties.families._small import small_family, with_trials
from harness.properties.inputs.recipe import SMALL
from harness.spec import Case
from harness.spec.families.linear import FORMULA


@check(
    "affine",
    claim="The outputs for x and for -x differ, and their mean is the output for 0.",
    why="It needs no parameter map, and shows an activation, or an input that is not used.",
    hint="The layer is one matrix product and one sum, and nothing else.",
    inputs=replace(SMALL, shrink="sizes"),
    explained_by=("deterministic", "formula"),
    trials=8,
)
def affine(ctx: CheckContext, case: Case) -> None:
    x = case.arrays["x"]
    at_zero, opposite = (ctx.run(case.with_arrays({"x": each}))["output"] for each in (0 * x, -x))
    expected = ctx.expect.rerun_bounds(case, {"output": 2 * at_zero.astype(float) - opposite})
    wider = {
        name: replace(ball, radius=2 * ball.radius) for name, ball in expected.items()
    }  # three runs round
    ctx.compare.close(wider, seen := ctx.run(case), "against the outputs for 0 and for -x, ")
    if x.size > 4 and (seen["output"] == opposite).all():
        ctx.fail("`output` is the same for x and for -x", "output", got=opposite)


FAMILY = small_family(
    "linear",
    "A linear layer with any leading axes, forward and backward.",
    FORMULA,
    [
        *with_trials(12, *FIRST),
        *with_trials(33, values.formula),
        affine,
        *with_trials(33, gradients.gradients),
        *DERIVATIVES,
        *with_trials(8, symmetry.row_independence),
        state.no_stale_state,
        *with_trials(6, *REUSE),
        dtypes.half_precision,
    ],
)
