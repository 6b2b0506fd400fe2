"""Deformable attention."""

from dataclasses import replace

from harness.properties.checks import dtypes, gradients, state, values
from harness.properties.families._orders import FIRST
from harness.properties.families._small import SHORT, small_family, with_trials
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec.families.deformable import FORMULA

FAMILY = small_family(
    "deformable",
    "Deformable attention: weighted bilinear samples of one feature map, or of several scales.",
    FORMULA,
    [
        *with_trials(4, *FIRST),
        replace(values.formula.drawing(shapes=SHORT), trials=28),
        replace(gradients.gradients.drawing(shapes=SMALL_SHAPES), trials=12),
        *with_trials(3, state.non_contiguous, dtypes.float64),
        replace(dtypes.half_precision.drawing(shapes=SMALL_SHAPES), trials=6),
    ],
    ordinary=("unit",),
)
