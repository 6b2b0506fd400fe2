"""Hard attention."""

from dataclasses import replace

from harness.properties.checks import choice, dtypes, masking, symmetry
from harness.properties.families._orders import FIRST
from harness.properties.families._small import small_family, with_trials
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec.families.hard_attention import FORMULA

FAMILY = small_family(
    "hard_attention",
    "Hard attention: each query reads one position, the likeliest or one that is drawn.",
    FORMULA,
    [
        *with_trials(4, *FIRST),
        choice.formula,
        choice.gradients,
        choice.frequencies,
        choice.gumbel_gradients,
        *with_trials(
            3,
            masking.padding_content.drawing(shapes=SMALL_SHAPES),
            symmetry.row_independence.drawing(shapes=("different",)),
            dtypes.float64,
        ),
        replace(dtypes.half_precision.drawing(shapes=SMALL_SHAPES), trials=6),
    ],
    ordinary=("unit",),
    matched_on=replace(SMALL, options={"sample": lambda value: not value}),
)
