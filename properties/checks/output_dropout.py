"""In training mode, dropout acts on a module's output, where each element shows whether it was kept."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.chance import too_few, too_many
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL
from harness.properties.training_run import IN_TRAINING
from harness.spec import Case, Feature, Gradient
from harness.spec.ball import RADII_ALLOWED
from harness.spec.formula import Balls

_INPUTS = replace(SMALL, least={"B": 8, "S": 8, "D": 8}, gradients="also", shrink="nothing")


@check(
    "dropout",
    claim="In training mode, each element of the output is either dropped or divided by 1 - rate.",
    why="Only then is the mean of the output that of eval mode.",
    hint="Apply dropout once, to the sum of x and the table.",
    inputs=_INPUTS,
    needs=(Feature.TRAINING,),
    explained_by=("deterministic", "formula", "gradients"),
    trials=6,
)
def dropout(ctx: CheckContext, case: Case) -> None:
    if "output" not in ctx.capabilities.outputs:
        raise NotApplicable
    seen, truth, rate = ctx.run(case, Forward(training=True)), ctx.expect.truth(case), case.option("dropout")
    kept = (seen["output"] != 0) | (rate == 0)
    expected: Balls = {"output": truth["output"].scaled(1 / (1 - rate)) * kept}
    # A 0 that was kept looks like one that was dropped, so its gradient may be either.
    if (
        ctx.capabilities.gradient_keys(case)
        and (truth["output"].distance(np.zeros(())) > RADII_ALLOWED).all()
    ):
        expected[Gradient("x")] = truth[Gradient("x")].scaled(1 / (1 - rate)) * kept
    try:
        ctx.compare.close(expected, seen, f"{IN_TRAINING}at a rate of {rate:g}, ")
    except Violation as violation:
        as_in_eval = truth["output"].distance(seen["output"]) <= RADII_ALLOWED
        if as_in_eval[kept].all():
            violation.symptom = "nothing dropped" if kept.all() else "not scaled"
        else:
            violation.symptom = f"{violation.key} differs, with{'out' * bool(kept.all())} zeros"
        raise


@check(
    "dropout-rate",
    claim="The share of the output that is dropped is the rate, and a second call drops other elements.",
    why="An inverted rule keeps the wrong share, and a mask that never changes regularises nothing.",
    hint="Draw a new uniform number for each element, and keep it where that is at least the rate.",
    inputs=replace(_INPUTS, gradients="no", options={"dropout": bool}),
    needs=(Feature.TRAINING,),
    explained_by=("dropout",),
    trials=3,
)
def dropout_rate(ctx: CheckContext, case: Case) -> None:
    if "output" not in ctx.capabilities.outputs:
        raise NotApplicable
    rate, shows = (
        case.option("dropout"),
        ctx.expect.truth(case)["output"].distance(np.zeros(())) > RADII_ALLOWED,
    )
    runs = (ctx.run(case, Forward(training=True, draw=at, reuse=at > 0)) for at in range(2))
    first, second = (seen["output"][shows] == 0 for seen in runs)
    dropped, total = int(first.sum()), first.size
    if too_few(dropped, total, rate) or too_many(dropped, total, rate):
        counts = f"{dropped} of {total} elements are dropped, and about {rate * total:.0f} should be"
        ctx.fail(f"{IN_TRAINING}at a rate of {rate:g}, {counts}", symptom="another rate")
    if np.array_equal(first, second) and too_few(0, total, 2 * rate * (1 - rate)):
        message, hazard = (
            f"{IN_TRAINING}two calls drop the same elements",
            Feature.OWN_SEED in ctx.capabilities,
        )
        raise Violation(message, case, hazard=hazard, symptom="same mask")
