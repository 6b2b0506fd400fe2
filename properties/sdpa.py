"""The properties of scaled dot-product attention, in the order in which they are checked."""

from dataclasses import replace

import numpy as np

from harness.properties import dot_product
from harness.properties.check import check, following
from harness.properties.checks import causality, dtypes, gradients, heads, masking, state, symmetry, values
from harness.properties.context import CheckContext
from harness.properties.inputs.recipe import SMALL_SHAPES, InputSpace
from harness.spec.ball import Ball
from harness.spec.case import Case
from harness.spec.families.sdpa import SIGNATURE, oracle
from harness.spec.precision import Array
from harness.spec.signature import BIAS, MASK, SOURCE

THEORY = dot_product.DotProductTheory(SIGNATURE, oracle, dot_product.regimes(SIGNATURE), dot_product.ORDINARY)


@check(
    "score-shift",
    claim="A constant added to a row's scores changes nothing.",
    why="The softmax sees only differences. Code that sees more normalises along the wrong axis, or clips.",
    hint="Check the axis of the softmax, and look for a clamp, a cap or a mask that multiplies the scores.",
    draw=InputSpace(shapes=SMALL_SHAPES, regimes=("unit",), least={SOURCE: 2}),
    explained_by=("deterministic", "masked-weights", "formula"),
    needs_to_run=("shapes",),
    trials=24,
)
def score_shift(ctx: CheckContext, case: Case) -> None:
    # What is added to all the keys adds its product with the query to every score of a row.
    name, axis = (BIAS, -1) if BIAS in case.arrays else ("keys", -2)
    case = case.with_arrays({name: _in_eighths(case.arrays[name])})
    shape = case.arrays[name].sum(axis, keepdims=True).shape
    constant = np.random.RandomState(case.seed).choice([-1.0, 1.0], shape)
    shifted = case.with_arrays({name: case.arrays[name] + constant})
    first = ctx.run(case)
    before, after = ctx.rerun_bounds(case, first), ctx.rerun_bounds(shifted, first)
    expected = {n: Ball(b.value, (b.radius + after[n].radius) / 2, b.precision) for n, b in before.items()}
    ctx.close(expected, ctx.run(shifted), f"against the same input before its {name} moved by 1, ")


def _in_eighths(array: Array) -> Array:
    """Numbers to which even bfloat16 can add 1 exactly."""
    coarse: Array = np.clip(np.round(array * 8) / 8, -8, 8)
    return coarse


@check(
    "tile-edges",
    claim="Lengths just below, at and above a multiple of 16 are right, with the first tiles masked too.",
    why="A fused kernel reads the keys in tiles, and its faults hide while one tile holds them all.",
    hint="Check the last, partial tile, the rescaling between tiles, and a running maximum that is -inf.",
    draw=InputSpace(
        shapes=("edges", "edges", "long"), regimes=("unit", "peaked"), gradients="also", variants=("", "late")
    ),
    explained_by=("formula", "gradients", "deterministic", "masked-weights"),
    needs_to_run=("shapes",),
    trials=30,
)
def tile_edges(ctx: CheckContext, case: Case) -> None:
    if case.variant == "late" and MASK in case.arrays and "holes" in ctx.capabilities:
        mask = case.arrays[MASK].copy()
        mask[0] = np.arange(case.sizes[SOURCE]) >= case.sizes[SOURCE] - 1 - case.seed % 2
        late = case.with_arrays({MASK: mask})
        if ctx.theory.admits(late, ctx.capabilities) and not ctx.theory.has_empty_row(late):
            case = late
    ctx.match_oracle(case, ctx.run(case), [*ctx.capabilities.outputs, *ctx.gradient_names(case)])


CHECKS = (
    values.shapes,
    state.deterministic,
    state.inputs_unmodified,
    masking.masked_weights,
    values.formula,
    causality.future,
    heads.grouped_heads,
    score_shift,
    replace(gradients.gradients, trials=70),
    tile_edges,
    dtypes.float64,
    gradients.finite_differences,
    masking.padding_content.drawing(garbage=dot_product.MILD_GARBAGE),
    masking.huge_padding,
    masking.non_finite_padding,
    masking.empty_row,
    masking.single_position,
    *following(
        ["tile-edges"],
        symmetry.permutation.drawing(
            options={"causal": lambda causal: not causal, "window": lambda w: w is None}
        ),
        symmetry.row_independence,
        symmetry.wider_padding,
    ),
    values.large_scores,
    state.no_stale_state,
    state.overlapping_calls,
    state.grad_mode,
    state.non_contiguous,
    dtypes.half_precision,
    dtypes.half_overflow,
)
