"""In training mode, dropout acts on the weights, and the backward pass knows which it dropped."""

from collections.abc import Iterator
from dataclasses import replace
from operator import not_

import numpy as np

from harness.calling.subject import Forward
from harness.properties.chance import too_few, too_many
from harness.properties.check import check
from harness.properties.context import NO_SYMPTOM, CheckContext, NotApplicable, Violation, without_nan
from harness.properties.inputs.recipe import SMALL, InputSpace
from harness.properties.training_run import (
    IN_TRAINING,
    TrainingRun,
    kept_of,
    prepared,
    training_run,
    unmasked,
    with_every_query,
    with_flatter_weights,
)
from harness.spec import WEIGHTS, Array, Case, Feature, Gradient
from harness.spec.ball import RADII_ALLOWED, Ball
from harness.spec.blocks.dropout import UNKNOWN
from harness.spec.blocks.log_sum_exp import LSE

_NEEDS = (Feature.TRAINING, Feature.ORACLE)
# Wide enough to tell the keys apart, and with enough weights that a fault shows whatever is drawn.
_SIZES = {"B": 4, "H": 2, "Hkv": 2, "T": 6, "S": 6, "D": 24, "Dv": 44, "E": 48}
_INPUTS = InputSpace(
    shapes=("small", "long", "small"),
    regimes=("unit",),
    least=_SIZES,
    options={"dropout": bool},
    shrink="sizes",
)
_COUNTED = replace(_INPUTS, shapes=("small", "long"), least=_SIZES | {"B": 24}, shrink="nothing")
_AXES = ("rows of the batch", "heads", "queries", "keys")


@check(
    "training-mode",
    claim="With a dropout rate of 0, training mode gives what eval mode gives.",
    why="Many modules take another path in training, and that is the one that the model learns by.",
    hint="Look at each branch on `training`, and for a rate that is fixed in the code.",
    inputs=replace(SMALL, least={"S": 4, "T": 4, "D": 8, "E": 16}, options={"dropout": not_}, shrink="sizes"),
    needs=(Feature.TRAINING,),
    explained_by=("deterministic", "formula", "dropout"),
    trials=3,
)
def training_mode(ctx: CheckContext, case: Case) -> None:
    case = with_every_query(ctx, case)
    expected, seen = ctx.baseline(case), dict(without_nan(ctx.run(case, Forward(training=True))))
    if "output" in seen and (declared := case.option("output_dropout")) not in (0, True):
        # The output may have dropout at a rate of its own, which `dropout` judges.
        before, kept = expected["output"].value, seen["output"] != 0
        if not kept.any():
            raise NotApplicable
        share = 1 - declared if declared else np.abs(before[kept]).sum() / np.abs(seen["output"]).sum()
        counts = int(kept.sum()), kept.size
        if 0 < share < 0.999 and not too_few(*counts, share) and not too_many(*counts, share):
            expected["output"] = expected["output"].scaled(1 / share) * kept
    try:
        ctx.compare.close(expected, seen, f"{IN_TRAINING}with a rate of 0, ")
    except Violation as violation:
        violation.symptom = "differs at a rate of 0"
        raise


@check(
    "dropout-random",
    claim="In training mode, a second call on the same input drops other weights.",
    why="A mask that never changes prunes the model, and regularises nothing.",
    hint="Draw a new mask at each call, and seed the generator once, outside the call.",
    inputs=replace(_COUNTED, shapes=("small",), least=_SIZES | {"B": 24, "D": 4, "Dv": 4, "E": 8}),
    needs=(Feature.TRAINING,),
    explained_by=("dropout", "dropout-rate"),
    trials=2,
)
def dropout_random(ctx: CheckContext, case: Case) -> None:
    case, rate, name = unmasked(case), case.option("dropout"), ctx.capabilities.outputs[-1]
    name = "context" if name in (WEIGHTS, LSE) else name
    rows = int(ctx.formula.readable(case).any(-1).sum())  # the largest weight of each is sure to show
    if name not in ctx.capabilities.outputs or not too_few(0, rows, 2 * rate * (1 - rate)):
        raise NotApplicable
    first, second = (ctx.run(case, Forward(training=True, draw=at, reuse=at > 0))[name] for at in range(2))
    if np.array_equal(first, second):
        absent = np.allclose(first, ctx.run(case)[name], rtol=1e-2, atol=1e-3)
        how = "what eval mode gives, so nothing is dropped" if absent else "the same, so the mask is too"
        hazard = not absent and Feature.OWN_SEED in ctx.capabilities
        message = f"{IN_TRAINING}at a rate of {rate:g}, two calls give {how}"
        raise Violation(message, case, name, got=first, hazard=hazard, symptom=how)


@check(
    "dropout",
    claim="In training mode, each weight is either dropped or divided by 1 - rate, after the softmax.",
    why="Only then is the mean of the result that of eval mode, and a masked position still unread.",
    hint="Apply dropout once, to the weights: after the softmax, and before they multiply the values.",
    inputs=_INPUTS,
    needs=_NEEDS,
    explained_by=("deterministic", "formula", "masked-weights"),
    trials=4,
)
def dropout(ctx: CheckContext, case: Case) -> None:
    run = training_run(ctx, prepared(ctx, case))
    truth = run.truth(ctx)
    for name in ctx.capabilities.outputs:
        if name != WEIGHTS or not _fits(ctx.expect.truth(run.case)[name], run.seen[name]):
            try:
                when = f"{IN_TRAINING}and with the mask that the values were read by, "
                ctx.compare.close({name: truth[name]}, run.seen, when)
            except Violation as violation:
                violation.symptom = f"another mask in {name}"
                raise


@check(
    "dropout-rate",
    claim="The share of the weights that are dropped is the rate, and each is dropped independently.",
    why="An inverted rule keeps the wrong share, and a shared mask drops whole keys, heads or rows.",
    hint="Draw one uniform number for each weight, and keep the weight where that is at least the rate.",
    inputs=_COUNTED,
    needs=_NEEDS,
    explained_by=("dropout",),
    trials=2,
)
def dropout_rate(ctx: CheckContext, case: Case) -> None:
    case, rate = with_flatter_weights(unmasked(case)), case.option("dropout")
    masks = training_run(ctx, prepared(ctx, case)).masks
    for where, first, second in _pairs(np.where(masks.telling, masks.weights, np.nan)):
        unknown = int(((first == UNKNOWN) | (second == UNKNOWN)).sum())
        is_same = 0 in first and 1 in first and not (np.abs(first - second) == 1).any()
        if is_same and too_few(unknown, first.size, 2 * rate * (1 - rate)):
            same = f"in each of {first.size - unknown} pairs, both weights are dropped or both are kept"
            ctx.fail(f"{IN_TRAINING}different {where} share one mask: {same}", symptom="shared")
    (kept, total), dropped = kept_of(masks), int((masks.weights[masks.telling] == 0).sum())
    if too_many(kept, total, 1 - rate) or too_many(dropped, total, rate):
        counts = f"{dropped} of {kept + dropped} weights are dropped"
        message = f"at a rate of {rate:g}, {counts}, and about {rate * (kept + dropped):.0f} should be"
        is_inverted = not too_many(kept, total, rate) and not too_many(dropped, total, 1 - rate)
        ctx.fail(IN_TRAINING + message, symptom="inverted" if is_inverted and dropped else NO_SYMPTOM)
    if kept + dropped < 0.75 * total:  # too much could not be read back for this to count as a pass
        raise NotApplicable


@check(
    "dropout-gradients",
    claim="In training mode, the gradients are those of the formula with the forward pass's mask.",
    why="With any other mask the gradients are those of another function, and eval mode cannot show it.",
    hint="Keep the forward pass's mask. Multiply by it, with its scale, in both d_values and d_weights.",
    # Several long cases, since a window or causality may hide the far keys of one.
    inputs=replace(_INPUTS, gradients="yes", shapes=("small", "long")),
    needs=(*_NEEDS, Feature.GRADIENTS),
    explained_by=("dropout", "gradients"),
    trials=8,
)
def dropout_gradients(ctx: CheckContext, case: Case) -> None:
    run = training_run(ctx, prepared(ctx, case))
    if not kept_of(run.masks)[0]:  # a result of zeros does not say which dropout made it so
        raise NotApplicable
    truth, keys = run.truth(ctx), ctx.capabilities.gradient_keys(run.case)
    try:
        when = f"{IN_TRAINING}and with the mask of the forward pass, "
        ctx.compare.close({key: truth[key] for key in keys}, run.seen, when)
    except Violation as violation:
        violation.symptom = _backward_symptom(ctx, run)
        raise


def _backward_symptom(ctx: CheckContext, run: TrainingRun) -> str:
    """What the gradient of the values is that of, and then the gradient of the scores."""
    right, plain, keep = run.truth(ctx), run.truth(ctx, weights_dropped=False), 1 - run.case.option("dropout")
    counted, words = {*ctx.capabilities.differentiable}, []
    if not (names := next((p for p in (("Wv", "Wq"), ("values", "query")) if counted.issuperset(p)), None)):
        return NO_SYMPTOM
    for key in map(Gradient, names):
        options = {"right": right[key], "no dropout": plain[key], "unscaled": right[key].scaled(keep)}
        got = ctx.signature.filled(run.case, key, run.seen)
        words.append(next((word for word, ball in options.items() if _fits(ball, got)), "other"))
    return ", ".join(words)


def _fits(expected: Ball, got: Array) -> bool:
    return bool((expected.distance(got) <= RADII_ALLOWED).all())


def _pairs(kept: Array) -> Iterator[tuple[str, Array, Array]]:
    """Along each axis, the entries that lie 1, 2, 4 and so on apart. No entry is in two pairs of one list."""
    for axis, where in enumerate(_AXES):
        along = np.moveaxis(kept, axis, 0)
        for gap in (2**power for power in range((len(along) - 1).bit_length())):
            at = np.flatnonzero(np.arange(len(along) - gap) // gap % 2 == 0)
            first, second = along[at], along[at + gap]
            both = ~np.isnan(first + second)
            yield where, first[both], second[both]


TRAINING = (dropout, dropout_rate, dropout_random, training_mode, dropout_gradients)
