"""The code is right in the other floating-point formats too."""

from dataclasses import replace

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.checks.dot_product import products_past_float16
from harness.properties.checks.values import UNMAPPED_SCALE
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES, InputSpace
from harness.spec import HALF_DTYPES, Case, Feature, Results
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.precision import BEYOND_SINGLE


def _right_in_its_dtype(ctx: CheckContext, case: Case, when: str) -> Results:
    """Without an oracle, the code's own result in its main dtype stands in."""
    if ctx.reference:
        ctx.match_oracle(case, seen := ctx.run(case), ctx.capabilities.result_keys(case), when)
        return seen
    if Feature.ORACLE in ctx.capabilities:
        expected = {name: ctx.expect.truth(case)[name] for name in ctx.capabilities.result_keys(case)}
    else:
        expected = ctx.expect.rerun_bounds(case, ctx.run(replace(case, dtype=ctx.capabilities.dtypes[0])))
    ctx.compare.close(expected, seen := ctx.run(case), when)
    return seen


@check(
    "float64",
    claim="With float64 inputs and parameters the results are right, and keep their precision.",
    why="Gradient checks run in float64. Lost precision is only a hazard.",
    hint="Look for a cast to float32, or a constant or new tensor that is made in float32.",
    inputs=replace(SMALL, dtypes=("float64",), gradients="also"),
    needs=(Feature.FLOAT64,),
    explained_by=("formula", "gradients", "deterministic", "masked-weights"),
    trials=12,
)
def float64(ctx: CheckContext, case: Case) -> None:
    seen = _right_in_its_dtype(ctx, case, "in float64, ")
    if Feature.ORACLE in ctx.capabilities:
        oracle, worst = ctx.expect.truth(case, BEYOND_SINGLE), ctx.compare.worst
        try:
            kept = (name for name in ctx.capabilities.outputs if name != LSE)  # which may be float32
            ctx.compare.close({name: oracle[name] for name in kept}, seen, "precision is lost: ")
        except Violation as violation:
            violation.hazard = True
            raise
        finally:
            ctx.compare.worst = worst


@check(
    "half-precision",
    claim="In float16 and bfloat16 the results are right, within those formats' rounding.",
    why="Models are trained and served in half precision. An overflow or a refusal is only a hazard.",
    hint="Take a mask's fill from torch.finfo(dtype), make no float32 tensors, and accumulate in float32.",
    inputs=InputSpace(
        shapes=(*SMALL_SHAPES, "edges"), regimes=("unit",), dtypes=HALF_DTYPES, gradients="also"
    ),
    needs=(Feature.HALF,),
    explained_by=("formula", "gradients", "deterministic", "masked-weights"),
    trials=40,
    grading="off",
)
def half_precision(ctx: CheckContext, case: Case) -> None:
    _right_in_its_dtype(ctx, case, f"in {case.dtype}, ")


@check(
    "half-overflow",
    claim="What is finite in float32 is finite in half precision, with large scores and empty rows too.",
    why="float16 ends at 65504: exp overflows at 11, and its minimum plus a negative score is -inf.",
    hint="Replace masked scores, do not add to them, and subtract the maximum before exp.",
    inputs=InputSpace(
        shapes=SMALL_SHAPES,
        regimes=("offset", "sharp", "offset"),
        rows="empty",
        dtypes=("float16", "float16", "bfloat16"),
    ),
    needs=(Feature.HALF,),
    explained_by=("half-precision", "deterministic"),
    trials=60,
    grading="off",
    fuzzing="hazard",
)
def half_overflow(ctx: CheckContext, case: Case) -> None:
    if case.dtype == "float16" and not ctx.rules.graded:
        products_past_float16(ctx, case)
    request = Forward(parameter_scale=UNMAPPED_SCALE)
    try:
        ctx.compare.finite(ctx.run(replace(case, dtype="float32"), request))
    except Violation:
        raise NotApplicable from None
    ctx.compare.finite(ctx.run(case, request), f"in {case.dtype}, ")
