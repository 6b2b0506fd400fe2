"""Checks of the dot-product score, and of kernels that compute it in tiles."""

from dataclasses import replace

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext, Violation
from harness.properties.inputs.recipe import SMALL, InputSpace
from harness.properties.padded_queries import fed_at_real_queries
from harness.spec import BIAS, MASK, PAIR_MASK, SOURCE, Array, Case, Feature, rounded
from harness.spec.ball import Ball
from harness.spec.blocks.dot_product import DotProduct, scale_of
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.formula import Formula
from harness.spec.precision import LARGEST

BELOW, ABOVE = 0.5, 1.25  # times float16's largest number
LARGEST_INPUT = 1e4  # that leaves room for a projection or a rotation
PRODUCTS_HINT = "Accumulate q . k in float32, or scale the query before the product."


@check(
    "score-shift",
    claim="A constant added to a row's scores changes nothing.",
    why="The softmax sees only differences. Code that sees more normalises along the wrong axis, or clips.",
    hint="Check the axis of the softmax, and look for a clamp, a cap or a mask that multiplies the scores.",
    inputs=replace(SMALL, least={SOURCE: 2}),
    explained_by=("deterministic", "masked-weights", "formula"),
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
    before, after = ctx.expect.rerun_bounds(case, first), ctx.expect.rerun_bounds(shifted, first)
    expected = {n: Ball(b.value, (b.radius + after[n].radius) / 2, b.precision) for n, b in before.items()}
    expected.pop(LSE, None)  # which moves with the scores
    ctx.compare.close(expected, ctx.run(shifted), f"against the same input before its {name} moved by 1, ")


def _in_eighths(array: Array) -> Array:
    """Numbers to which even bfloat16 can add 1 exactly."""
    coarse: Array = np.clip(np.round(array * 8) / 8, -8, 8)
    return coarse


@check(
    "tile-edges",
    claim="Lengths just below, at and above a multiple of 16 are right, with the first tiles masked too.",
    why="A fused kernel reads the keys in tiles, and its faults hide while one tile holds them all.",
    hint="Check the last, partial tile, the rescaling between tiles, and a running maximum that is -inf.",
    inputs=InputSpace(
        shapes=("edges", "edges", "long"),
        regimes=("unit", "peaked"),
        gradients="also",
        scenarios=("", "late"),
    ),
    explained_by=("formula", "gradients", "deterministic", "masked-weights"),
    trials=30,
    locates=True,
)
def tile_edges(ctx: CheckContext, case: Case) -> None:
    if case.scenario == "late" and MASK in case.arrays and Feature.HOLES in ctx.capabilities:
        mask = case.arrays[MASK].copy()
        mask[0] = np.arange(case.sizes[SOURCE]) >= case.sizes[SOURCE] - 1 - case.seed % 2
        late = case.with_arrays({MASK: mask})
        if ctx.formula.is_ordinary(late, ctx.capabilities):
            case = fed_at_real_queries(ctx.capabilities, late)
    ctx.match_oracle(case, ctx.run(case), ctx.capabilities.result_keys(case))


def has_dot_product(formula: Formula) -> bool:
    return any(isinstance(block, DotProduct) for block in formula.blocks)


def products_past_float16(ctx: CheckContext, case: Case) -> None:
    """Code that is finite while every q . k fits float16 stays so when one does not.

    If a scale can bring it back into range, one is used, so that code which scales first passes.
    """
    if Feature.ORACLE not in ctx.capabilities or not has_dot_product(ctx.formula):
        return
    if scale_of(case) * ABOVE > 0.75 and not set(ctx.capabilities.options["scale"]) <= {1.0}:
        return
    case = case.with_arrays({n: a | True for n, a in case.arrays.items() if n in (MASK, PAIR_MASK)})
    plain = case.without(BIAS).with_options(softcap=None, alibi=False)
    scores = ctx.expect.truth(ctx.formula.levelled(plain) or plain)["scores"].value
    top = np.abs(scores).max() / scale_of(case)
    scaled = {name: case.arrays[name] for name in ("query", "keys", "x") if name in case.arrays}
    if not top or ctx.formula.has_empty_row(case):
        return

    def reaching(share: float) -> Case:
        gain = (share * LARGEST["float16"] / top) ** 0.5
        return case.with_arrays({name: rounded(array * gain, case.dtype) for name, array in scaled.items()})

    below, above = reaching(BELOW), reaching(ABOVE)
    if max(np.abs(above.arrays[name]).max() for name in scaled) > LARGEST_INPUT:
        return
    if (seen := ctx.attempt(below)).error or not all(np.isfinite(a).all() for a in seen.results.values()):
        return
    try:
        ctx.compare.finite(ctx.run(above), "in float16, once q . k passes 65504 before it is scaled, ")
    except Violation as violation:
        violation.hint = PRODUCTS_HINT
        raise
