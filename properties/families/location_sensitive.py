"""Location-sensitive attention."""

from dataclasses import replace

from harness.properties.checks import dtypes, gradients, masking, single_head, symmetry, values
from harness.properties.families._orders import FIRST
from harness.properties.families._small import SHORT, small_family, with_trials
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec.families.location_sensitive import FORMULA

FAMILY = small_family(
    "location_sensitive",
    "Location-sensitive attention: the additive score, with convolved weights of the previous step.",
    FORMULA,
    [
        *with_trials(4, *FIRST, masking.masked_weights.drawing(shapes=SMALL_SHAPES, rows="padded")),
        replace(values.formula.drawing(shapes=(*SHORT, "edges")), trials=32),
        replace(gradients.gradients.drawing(shapes=SMALL_SHAPES), trials=12),
        *with_trials(
            3,
            single_head.weighted_read.drawing(shapes=SMALL_SHAPES),
            symmetry.row_independence.drawing(shapes=("different",)),
            dtypes.float64,
        ),
        replace(gradients.finite_differences, trials=1),
        replace(dtypes.half_precision.drawing(shapes=SMALL_SHAPES), trials=6),
    ],
    ordinary=("unit",),
)
