"""Everything learns, and by the right amount."""

import numpy as np

from harness.properties.check import law
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import Inconclusive
from harness.spec.case import GRAD, UPSTREAM, Case, Mode
from harness.spec.precision import Array

FINE_STEP, COARSE_STEP = 1e-6, 1e-3


@law(
    "gradients",
    claim="The gradient of every input and parameter equals the analytic one, through every output.",
    why="A detached tensor gives right outputs, and part of the model silently stops learning.",
    hint="Look for detach(), .data, numpy() or a rebuilt tensor between that array and the outputs.",
    draw=Draw(gradients="yes"),
    needs=("gradients", "mapped"),
    after=("formula", "inputs-unmodified"),
    trials=88,
)
def gradients(trial: Trial, case: Case) -> None:
    # A backward function that is written by hand has arguments of its own to leave alone.
    seen = trial.observe(case, Mode(watch="autograd" not in trial.profile))
    trial.match_oracle(case, seen.arrays, trial.gradient_names(case))
    trial.unchanged(seen)


@law(
    "finite-differences",
    claim="In float64, each gradient agrees with central differences of the code's own outputs.",
    why="It needs no oracle, so it checks the backward pass of whatever the forward pass computes.",
    hint=gradients.hint,
    draw=Draw(
        shapes=SMALL_SHAPES,
        regimes=("unit",),
        gradients="yes",
        dtypes=("float64",),
        least={"S": 2},
        shrink="sizes",
    ),
    needs=("gradients", "float64"),
    after=("gradients", "deterministic", "float64"),
    rests_on=("shapes",),
    trials=3,
)
def finite_differences(trial: Trial, case: Case) -> None:
    if not trial.grading and trial.attempt(case.forward_only()).problem:
        raise Inconclusive("the code did not run on a float64 input")
    seen = trial.run(case)
    random = np.random.RandomState(case.seed)
    too_coarse = False
    for name in trial.profile.differentiable:
        direction = random.standard_normal(case.arrays[name].shape)
        claimed = float((trial.filled(case, GRAD + name, seen) * direction).sum())
        fine = _slope(trial, case, name, direction, FINE_STEP)
        scale = max(1.0, abs(fine))
        if abs(claimed - fine) <= 1e-6 * scale:
            continue
        # Float32 inside the code turns the fine step into noise. Then the two steps disagree.
        coarse = _slope(trial, case, name, direction, COARSE_STEP)
        if abs(claimed - coarse) <= 1e-3 * scale + 10 * abs(fine - coarse):
            too_coarse = True
            continue
        trial.run(case)
        if GRAD + name not in seen:
            trial.fail(
                f"no gradient reaches {trial.label(name)}, though the outputs depend on it", GRAD + name
            )
        slopes = f"the slope is {coarse:.5g}, and {trial.label(GRAD + name)} says {claimed:.5g}"
        trial.fail(f"along a random direction {slopes}", GRAD + name, got=seen[GRAD + name])
    if too_coarse:
        raise Inconclusive("the outputs are noisy or lose float64 precision, so differences say nothing")


def _slope(trial: Trial, case: Case, name: str, direction: Array, step: float) -> float:
    def loss(move: float) -> float:
        seen = trial.run(case.forward_only().with_arrays({name: case.arrays[name] + move * direction}))
        return sum(float((seen[out] * case.arrays[UPSTREAM + out]).sum()) for out in trial.profile.outputs)

    return (loss(step) - loss(-step)) / (2 * step)
