"""Checks of code that takes attention weights, and what its families share."""

from dataclasses import replace

import numpy as np

from harness.properties.checks import dtypes, state, values
from harness.properties.checks import gradients as plain_gradients
from harness.properties.context import CheckContext
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec import WEIGHTS, Array, Case, Gradient
from harness.spec.ball import Ball
from harness.spec.block import Random
from harness.spec.elementwise import step_of


def _along_the_simplex(ctx: CheckContext, case: Case) -> None:
    """Code that divides each row by its sum has another gradient, by a constant that a softmax removes."""
    seen, key, weights = dict(ctx.run(case)), Gradient(WEIGHTS), case.arrays[WEIGHTS]
    if ctx.reference or key not in seen:
        ctx.match_oracle(case, seen, [key])
        return
    truth = ctx.expect.truth(case)[key]
    shift = np.nan_to_num((weights * (seen[key] - truth.value)).sum(-1, keepdims=True))
    spread = (weights * (truth.radius + 4 * step_of(truth) * truth.reach)).sum(-1, keepdims=True)
    ctx.compare.close({key: Ball(truth.value + shift, truth.radius + spread, truth.precision)}, seen)


def _peaked(arrays: dict[str, Array], random: Random) -> None:
    arrays[WEIGHTS] *= 10 ** random.uniform(0.3, 1.5)


def _masked(arrays: dict[str, Array], random: Random) -> None:
    """Some weights are exactly 0, and some rows have only one that is not."""
    ranks = random.random_sample(arrays[WEIGHTS].shape)
    arrays[WEIGHTS][(ranks < 0.5) & (ranks < ranks.max(-1, keepdims=True))] = -np.inf


SUBJECT_CLASS = "harness.calling.analysis_subject:AnalysisSubject"
REGIMES = {"peaked": _peaked, "masked": _masked}
ORDINARY = ("unit", "masked", "peaked")
CHECKS = (
    *(replace(check, trials=4) for check in (values.shapes, state.deterministic, state.inputs_unmodified)),
    replace(values.formula.drawing(shapes=(*SMALL_SHAPES, "edges", "wide", "batch")), trials=24),
    replace(
        plain_gradients.gradients.drawing(shapes=SMALL_SHAPES, regimes=("unit",)),
        test=_along_the_simplex,
        claim="The gradient of the weights equals the analytic one, up to a constant in each row.",
        trials=6,
    ),
    replace(dtypes.float64.drawing(gradients="no"), trials=2),
    replace(dtypes.half_precision.drawing(shapes=SMALL_SHAPES, regimes=ORDINARY, gradients="no"), trials=6),
)
