"""What is masked is never read."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable
from harness.properties.inputs.cases import padded_with, padding_of
from harness.properties.inputs.recipe import SMALL_SHAPES, InputSpace
from harness.properties.labels import element
from harness.spec import MASK, QUERIES, WEIGHTS, Array, Case, Feature, Gradient, Key
from harness.spec.ball import RADII_ALLOWED, Ball
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.blocks.sinks import SINKS

_TWO_POSITIONS = {"S": 2}


def rows_sum_to_one(ctx: CheckContext, case: Case, weights: Array, score_size: float) -> None:
    if SINKS in case.arrays:  # which take a share that only the formula knows
        return
    precision = ctx.capabilities.precision(case.dtype)
    sums = weights.sum(-1, keepdims=True, dtype=np.float64)
    if (real := ctx.formula.real_queries(case)) is not None:
        sums = np.where(real[:, None, :, None], sums, 1)
    step = precision.unit + precision.storage
    radius = (weights.shape[-1] + 24) * precision.unit + 4 * precision.storage + 2 * step * score_size
    good = np.abs(sums - 1) <= RADII_ALLOWED * radius
    # A user's `mask_mod` may leave a row nothing to read.
    if not good.all() and not (good := good | (sums == 0) & ctx.formula.empty_rows(case)[..., None]).all():
        at = int(good.argmin())
        row = element(ctx.capabilities, WEIGHTS, sums, at).removesuffix("0]")
        expected = ctx.expect.truth(case)[WEIGHTS].value if Feature.ORACLE in ctx.capabilities else None
        ctx.fail(f"{row}:] sums to {sums.flat[at]:.7g}, and should sum to 1", WEIGHTS, expected, weights)


@check(
    "masked-weights",
    claim="Masked positions get weight exactly 0, the others a positive weight, and each row sums to 1.",
    why="Any weight on padding makes a sentence's result depend on its batch.",
    hint="Set the scores to -inf where the position may not be read, then take the softmax along the source.",
    needs=(Feature.WEIGHTS,),
    explained_by=("deterministic",),
    trials=154,
)
def masked_weights(ctx: CheckContext, case: Case) -> None:
    weights, readable = ctx.run(case)[WEIGHTS], ctx.formula.readable(case)
    ctx.compare.zero(WEIGHTS, weights, ~readable, "at a masked position, ")
    rows_sum_to_one(ctx, case, weights, ctx.expect.score_size(case))
    positive = weights >= 0
    if Feature.ORACLE in ctx.capabilities and not (weights > 0)[readable].all():
        ball = ctx.expect.truth(case)[WEIGHTS]
        may_underflow = ball.value - RADII_ALLOWED * ball.radius < max(1e-30, ball.precision.tiny)
        positive &= (weights > 0) | may_underflow
    if not positive.all():
        at = int(positive.argmin())
        place = element(ctx.capabilities, WEIGHTS, weights, at)
        message = f"{place} is {weights.flat[at]:.4g}, and should be positive"
        # A right softmax underflows on scores that are too large.
        ctx.fail(message, WEIGHTS, got=weights, explained_by="scores" if (weights >= 0).all() else "")


def _at_real_queries(ctx: CheckContext, case: Case, name: Key, array: Array) -> Array:
    """In self-attention, what a padded position itself asks for is nobody's business."""
    if name not in ctx.capabilities.outputs or not ctx.formula.reads_itself(case):
        return array
    real = ctx.signature.spread(case.arrays[MASK], ("B", QUERIES), ctx.signature.axes(name))
    return np.where(real, array, 0)


@check(
    "padding-content",
    claim="What padded positions hold changes no output and no gradient, and their own gradient is 0.",
    why="Padding holds whatever the encoder made of it.",
    hint="Padding must take no part in the maximum, the sum or the read. Check which way round the mask is.",
    inputs=InputSpace(rows="padded", garbage=("3", "30"), gradients="also", least=_TWO_POSITIONS),
    needs=(Feature.MASK,),
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=22,
)
def padding_content(ctx: CheckContext, case: Case) -> None:
    if case.arrays[MASK].all():
        raise NotApplicable  # and so no shrinking turns garbage into real input
    case = replace(case, upstream={n: _at_real_queries(ctx, case, n, a) for n, a in case.upstream.items()})
    clean = padded_with(ctx.formula, case, np.zeros)
    first, seen = (
        {key: _at_real_queries(ctx, case, key, a) for key, a in ctx.run(each).items()}
        for each in (clean, case)
    )
    ctx.same(clean, first, seen, "against the same input with zeros in its padding, ")
    for name in ctx.signature.inputs:
        if Gradient(name) in seen and (padding := padding_of(ctx.formula, case, name)) is not None:
            ctx.compare.zero(Gradient(name), seen[Gradient(name)], padding, "at a padded position, ")


huge_padding = replace(
    padding_content.drawing(
        shapes=SMALL_SHAPES, regimes=("unit",), garbage=("1e30", "1e4", "1e12", "1e30", "1e20")
    ),
    id="huge-padding",
    claim="Padding as large as 1e30 changes nothing either.",
    why="Padding may be uninitialised memory, and a tiny weight times a huge value is not 0.",
    hint="Replace padded scores; adding a large number to them is not enough.",
    explained_by=("padding-content",),
    trials=15,
    fuzzing="hazard",
)

non_finite_padding = replace(
    huge_padding.drawing(garbage=("nan", "inf")),
    id="non-finite-padding",
    claim="NaN or inf in the padding changes nothing.",
    why="0 times NaN is NaN, so a zero weight does not protect the read. Most right modules break here.",
    hint="If padding can be non-finite, overwrite it with zeros before it is used.",
    explained_by=("huge-padding",),
    trials=10,
    grading="off",
)


@check(
    "empty-row",
    claim="A row with nothing to read gets zero weights and a zero read, and sends back no gradient.",
    why="One empty source in a batch would read padding, or turn every parameter into NaN.",
    hint="Find the rows with no real position, keep their -inf out of the softmax, and give them zeros.",
    inputs=InputSpace(
        shapes=(*SMALL_SHAPES, "different", "batch", "edges"),
        regimes=("unit",),
        rows="empty",
        gradients="also",
    ),
    needs=(Feature.MASK,),
    explained_by=("deterministic", "inputs-unmodified", "masked-weights", "formula", "padding-content"),
    trials=42,
    fuzzing="hazard",
)
def empty_row(ctx: CheckContext, case: Case) -> None:
    if not (empty := case.arrays[MASK].sum(-1) == 0).any():
        raise NotApplicable
    watched = ctx.observe(case, Forward(watch=True))
    ctx.compare.unchanged(watched)
    seen = watched.results
    outputs = ctx.capabilities.outputs
    finite = {key: array for key, array in seen.items() if key != LSE}  # which may rightly be infinite
    ctx.compare.finite(
        {name: finite[name] for name in outputs if name in finite}, "an empty row gives NaN or inf: "
    )

    def rows(name: str) -> Array:
        return ctx.signature.spread(empty, ("B",), ctx.signature.axes(name))

    for name in (name for name in outputs if name in (WEIGHTS, "context")):
        ctx.compare.zero(name, seen[name], rows(name), "an empty row reads padding: ")
    if Feature.ORACLE in ctx.capabilities:
        ctx.match_oracle(case, seen, outputs, "in a batch with an empty row, ")
    elif not ctx.formula.reads_itself(case):
        clean = padded_with(ctx.formula, case.forward_only(), np.zeros)
        expected = ctx.expect.rerun_bounds(clean, ctx.run(clean))
        ctx.compare.close(expected, ctx.run(case), "an empty row reads padding: ")
    ctx.compare.finite(finite, "an empty row poisons the backward pass: ")
    for name in (name for name in ctx.signature.inputs if name not in ctx.signature.further):
        if Gradient(name) in seen and not ctx.formula.bypasses_the_read(name, ctx.capabilities):
            ctx.compare.zero(Gradient(name), seen[Gradient(name)], rows(name), "for an empty row, ")


@check(
    "single-position",
    claim="A row with one readable position gives it weight exactly 1.",
    why="It shows a guard in the denominator that is too large, which leaks from every row.",
    hint="After the maximum is subtracted the sum is at least 1, so only an empty row needs a guard.",
    inputs=InputSpace(shapes=SMALL_SHAPES, regimes=("unit", "tiny"), rows="single"),
    needs=(Feature.WEIGHTS,),
    explained_by=("masked-weights", "formula"),
    trials=32,
)
def single_position(ctx: CheckContext, case: Case) -> None:
    readable = ctx.formula.readable(case)
    if not (single := readable.sum(-1, keepdims=True) == 1).any():
        raise NotApplicable
    seen, when = ctx.run(case), "in a row with one readable position, "
    expected = np.where(single, readable, seen[WEIGHTS])
    if ctx.rules.exact:
        ctx.compare.equal(WEIGHTS, expected, seen[WEIGHTS], when)
        key = ctx.expect.truth(case)["context"].value
        ctx.compare.equal("context", np.where(single, key, seen["context"]), seen["context"], when)
        return
    precision = ctx.capabilities.precision(case.dtype)
    radius = (4 + ctx.expect.score_size(case)) * (precision.unit + precision.storage)
    ctx.compare.close({WEIGHTS: Ball(expected, np.full(expected.shape, radius), precision)}, seen, when)
