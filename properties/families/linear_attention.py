"""Linear attention."""

from dataclasses import replace

from harness.properties.checks import dtypes, gradients, linear_attention, state, values
from harness.properties.families._orders import FIRST
from harness.properties.families._small import SHORT, small_family, with_trials
from harness.spec import Array
from harness.spec.block import Random
from harness.spec.blocks.linear_state import GATES
from harness.spec.families.linear_attention import FORMULA


def _forgetful(arrays: dict[str, Array], random: Random) -> None:
    for name in (name for name in GATES if name in arrays):
        arrays[name] *= 500


FAMILY = small_family(
    "linear_attention",
    "Linear attention: with a feature map and normaliser, gated, or by the delta rule; recurrent or chunked.",
    FORMULA,
    [
        *with_trials(4, *FIRST),
        replace(values.formula.drawing(shapes=SHORT), trials=30),
        replace(gradients.gradients.drawing(shapes=SHORT), trials=18),
        linear_attention.chunks,
        linear_attention.carried_state,
        linear_attention.strong_decay,
        *with_trials(1, state.no_stale_state),
        *with_trials(3, state.non_contiguous, dtypes.float64),
        *with_trials(10, dtypes.half_precision.following("chunks")),
    ],
    {"forgetful": _forgetful},
    ordinary=("unit",),
)
