"""A rotation keeps lengths, and makes scores depend on distance alone."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from harness.properties.check import law
from harness.properties.checks import dtypes
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import NotApplicable, Violation
from harness.spec.ball import Ball, einsum
from harness.spec.case import Case, Mode
from harness.spec.families.rope import ROUNDED_FREQUENCIES

_SHIFTS = (1, 2, 7, 30)


@law(
    "norms",
    claim="Every vector keeps its length.",
    why="A rotation that stretches some positions makes them win or lose every softmax.",
    hint="Both channels of a pair need the same angle, and exactly one of their two sines a minus sign.",
    draw=Draw(regimes=("unit",)),
    after=("deterministic",),
    rests_on=("shapes",),
    trials=60,
)
def norms(trial: Trial, case: Case) -> None:
    seen = trial.run(case)
    for output in trial.profile.outputs:
        name, ball = f"the squared norm of {output}", trial.oracle(case)[output]
        trial.close({name: (ball * ball).sum(-1)}, {name: np.square(seen[output], dtype=float).sum(-1)})


def _shifted(trial: Trial, case: Case, shift: int) -> Case:
    """The same vectors, `shift` positions later. Code that takes no positions gets more vectors in front."""
    moved: Case | None
    if "positions" in case.arrays:
        moved = case.with_arrays({"positions": case.arrays["positions"] + shift})
    elif len(trial.profile.options["offset"]) > 1:
        moved = replace(case, options={**case.options, "offset": case.option("offset") + shift})
    else:
        moved = trial.theory.resized(case, trial.profile, "S", [*[0] * shift, *range(case.sizes["S"])])
    if moved is None or not trial.theory.admits(moved, trial.profile):
        raise NotApplicable
    return moved


@law(
    "position-shift",
    claim="Moving every position by the same amount keeps the dot product of any two rotated vectors.",
    why="This is what a rotary embedding is for: a score sees only how far apart two tokens are.",
    hint="Each angle must be the position times a fixed frequency, the same for the queries and the keys.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), least={"S": 2}),
    after=("deterministic", "norms"),
    rests_on=("shapes",),
    trials=60,
)
def position_shift(trial: Trial, case: Case) -> None:
    shift, length = _SHIFTS[case.seed % len(_SHIFTS)], case.sizes["S"]

    def scores(run: Case) -> Ball:
        """Of the first head, from the code's own results, with the radii of right ones."""
        seen, oracle = trial.run(run), trial.oracle(run)
        query, keys = (
            replace(oracle[name], value=seen[name].astype(float))[:, 0, -length:]
            for name in (trial.profile.outputs[0], trial.profile.outputs[-1])
        )
        return einsum("btd,bsd->bts", query, keys)

    moved = _shifted(trial, case, shift)
    before, after = scores(case), scores(moved)
    trial.close(
        {"score": replace(before, radius=before.radius + after.radius)},
        {"score": after.value},
        f"against the same vectors {shift} position(s) earlier, ",
    )


@law(
    "new-positions",
    claim="A module that is called again at other positions uses those.",
    why="A decoder calls it with the same length, and a new position, at every step.",
    hint="Look for cosines and sines that are kept for as long as the length stays the same.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",)),
    after=("deterministic", "formula", "no-stale-state"),
    rests_on=("shapes",),
    trials=16,
)
def new_positions(trial: Trial, case: Case) -> None:
    moved = _shifted(trial, case, _SHIFTS[case.seed % len(_SHIFTS)])
    trial.run(case)
    seen = trial.run(moved, Mode(reuse=True))
    trial.match_oracle(moved, seen, trial.profile.outputs, "after a call at earlier positions, ")


def _right_in_half_precision(trial: Trial, case: Case) -> None:
    """Casting a module rounds a buffer of frequencies. The code itself is right, so that is a hazard."""
    try:
        dtypes.half_precision.check(trial, case)
    except Violation as violation:
        cast = replace(case, options={**case.options, ROUNDED_FREQUENCIES: True})
        if violation.problem is None:
            with suppress(Violation):
                trial.match_oracle(
                    cast, violation.seen, [*trial.profile.outputs, *trial.gradient_names(case)]
                )
                violation.hazard = True
                violation.message += f", as if the frequencies had been cast to {case.dtype} with the module"
        raise


half_precision = replace(
    dtypes.half_precision.drawing(shapes=("different", "long", "small", "edges", "long", "wide")),
    check=_right_in_half_precision,
    hint="Keep frequencies, positions and angles in float32, and cast only the cosines and sines.",
)
