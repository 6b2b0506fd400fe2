"""Sinusoidal position encodings."""

from harness.properties.checks import dtypes, gradients, output_dropout, rotary, state, symmetry, values
from harness.properties.families._orders import FIRST, REUSE
from harness.properties.families._small import small_family, with_trials
from harness.spec.families.sinusoidal import FORMULA

FAMILY = small_family(
    "sinusoidal",
    "Sinusoidal positions: the table, or a module that adds it to its input.",
    FORMULA,
    [
        *with_trials(6, *FIRST),
        *with_trials(33, values.formula),
        *with_trials(4, gradients.gradients, dtypes.float64, symmetry.row_independence),
        *with_trials(2, state.no_stale_state),
        *with_trials(4, rotary.new_positions, *REUSE),
        rotary.half_precision,
        output_dropout.dropout,
        output_dropout.dropout_rate,
    ],
)
