"""Luong's local attention."""

from dataclasses import replace

from harness.properties.checks import dtypes, gradients, masking, symmetry, values
from harness.properties.families._orders import FIRST
from harness.properties.families._small import SHORT, small_family, with_trials
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec import SOURCE, Feature
from harness.spec.families.luong_local import FORMULA

_BEYOND_THE_WINDOW = {SOURCE: 7}

FAMILY = small_family(
    "luong_local",
    "Luong's local attention: a window around a monotonic or a predicted position.",
    FORMULA,
    [
        *with_trials(4, *FIRST),
        replace(values.formula.drawing(shapes=("edges", *SHORT)), trials=32),
        replace(gradients.gradients.drawing(shapes=SMALL_SHAPES, least=_BEYOND_THE_WINDOW), trials=12),
        *with_trials(
            3,
            masking.padding_content.drawing(shapes=SMALL_SHAPES, least=_BEYOND_THE_WINDOW),
            symmetry.wider_padding.drawing(shapes=SMALL_SHAPES),
            symmetry.row_independence.drawing(shapes=("different",)),
            dtypes.float64,
        ),
        replace(gradients.finite_differences, trials=1),
        # Without the oracle, nothing says where rounding may move the window.
        replace(
            dtypes.half_precision.drawing(shapes=SMALL_SHAPES), needs=(Feature.HALF, Feature.ORACLE), trials=6
        ),
    ],
    ordinary=("unit",),
)
