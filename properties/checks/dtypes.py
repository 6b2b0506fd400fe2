"""The code is right in the other floating-point formats too."""

from dataclasses import replace

from harness.properties.check import law
from harness.properties.checks.values import UNMAPPED_SCALE
from harness.properties.context import Arrays, Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import NotApplicable, Violation
from harness.spec.case import Case, Mode
from harness.spec.precision import BEYOND_SINGLE, HALF_DTYPES


def _right_in_its_dtype(trial: Trial, case: Case, when: str) -> Arrays:
    """Without an oracle, the code's own result in its main dtype stands in."""
    names = [*trial.profile.outputs, *trial.gradient_names(case)]
    if "mapped" in trial.profile:
        expected = {name: trial.oracle(case)[name] for name in names}
    else:
        expected = trial.around(case, trial.run(replace(case, dtype=trial.profile.dtypes[0])))
    trial.close(expected, seen := trial.run(case), when)
    return seen


@law(
    "float64",
    claim="With float64 inputs and parameters the results are right, and keep their precision.",
    why="Gradient checks run in float64. Lost precision is only a hazard.",
    hint="Look for a cast to float32, or a constant or new tensor that is made in float32.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), dtypes=("float64",), gradients="also"),
    needs=("float64",),
    after=("formula", "gradients", "deterministic", "masked-weights"),
    rests_on=("shapes",),
    trials=12,
)
def float64(trial: Trial, case: Case) -> None:
    seen = _right_in_its_dtype(trial, case, "in float64, ")
    if "mapped" in trial.profile:
        oracle, worst = trial.oracle(case, BEYOND_SINGLE), trial.worst
        try:
            trial.close({name: oracle[name] for name in trial.profile.outputs}, seen, "precision is lost: ")
        except Violation as violation:
            violation.hazard = True
            raise
        finally:
            trial.worst = worst


@law(
    "half-precision",
    claim="In float16 and bfloat16 the results are right, within those formats' rounding.",
    why="Models are trained and served in half precision. An overflow or a refusal is only a hazard.",
    hint="Take a mask's fill from torch.finfo(dtype), make no float32 tensors, and accumulate in float32.",
    draw=Draw(shapes=(*SMALL_SHAPES, "edges"), regimes=("unit",), dtypes=HALF_DTYPES, gradients="also"),
    needs=("half",),
    after=("formula", "gradients", "deterministic", "masked-weights"),
    rests_on=("shapes",),
    trials=40,
    grading="off",
)
def half_precision(trial: Trial, case: Case) -> None:
    _right_in_its_dtype(trial, case, f"in {case.dtype}, ")


@law(
    "half-overflow",
    claim="What is finite in float32 is finite in half precision, with large scores and empty rows too.",
    why="float16 ends at 65504: exp overflows at 11, and its minimum plus a negative score is -inf.",
    hint="Replace masked scores, do not add to them, and subtract the maximum before exp.",
    draw=Draw(
        shapes=SMALL_SHAPES,
        regimes=("offset", "sharp", "offset"),
        rows="empty",
        dtypes=("float16", "float16", "bfloat16"),
    ),
    needs=("half",),
    after=("half-precision", "deterministic"),
    rests_on=("shapes",),
    trials=60,
    grading="off",
    fuzzing="hazard",
)
def half_overflow(trial: Trial, case: Case) -> None:
    mode = Mode(parameter_scale=UNMAPPED_SCALE)
    try:
        trial.finite(trial.run(replace(case, dtype="float32"), mode))
    except Violation:
        raise NotApplicable from None
    trial.finite(trial.run(case, mode), f"in {case.dtype}, ")
