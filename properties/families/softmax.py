"""The softmax by itself."""

import numpy as np

from harness.properties.checks import dtypes, gradients, masking, softmax, state, symmetry
from harness.properties.families._orders import FIRST, HALF, REUSE
from harness.properties.families._small import small_family, with_trials
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec import Array
from harness.spec.block import Random
from harness.spec.families.softmax import FORMULA


def _sharp(arrays: dict[str, Array], random: Random) -> None:
    arrays["x"] *= 10 ** random.uniform(1.5, 3)


def _offset(arrays: dict[str, Array], random: Random) -> None:
    """Each row lies far from 0 and from the others, on either side."""
    rows = (*arrays["x"].shape[:-1], 1)
    arrays["x"] += random.choice([-1, 1], rows) * 10 ** random.uniform(2, 3.3, rows)


def _hidden(arrays: dict[str, Array], random: Random) -> None:
    """Some of each row is -inf, and never all of it."""
    ranks = random.random_sample(arrays["x"].shape)
    arrays["x"][(ranks < 0.4) & (ranks < ranks.max(-1, keepdims=True))] = -np.inf


FAMILY = small_family(
    "softmax",
    "The softmax by itself, along any axis, with an optional mask.",
    FORMULA,
    [
        *with_trials(12, *FIRST),
        softmax.formula,
        # A backward pass may build each row's Jacobian, one number at a time.
        *with_trials(24, gradients.gradients.drawing(shapes=SMALL_SHAPES)),
        dtypes.float64,
        gradients.finite_differences,
        softmax.large_scores,
        softmax.minus_infinity,
        *with_trials(
            6, masking.huge_padding.following("formula"), masking.empty_row.drawing(shapes=SMALL_SHAPES)
        ),
        *with_trials(8, symmetry.row_independence.following("large-scores")),
        state.no_stale_state,
        *with_trials(6, *REUSE),
        *(check.drawing(shapes=SMALL_SHAPES).following("large-scores") for check in HALF),
    ],
    {"sharp": _sharp, "offset": _offset, "hidden": _hidden},
    ordinary=("unit", "tiny", "unit", "ties"),
    subject_class="harness.calling.axis_subject:AxisSubject",
)
