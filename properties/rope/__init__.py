"""The properties of a rotary embedding, in the order in which they are checked."""

from harness.properties.check import following
from harness.properties.checks import dtypes, gradients, state, symmetry, values
from harness.properties.checks import rotary as laws

CHECKS = (
    values.shapes,
    state.deterministic,
    state.inputs_unmodified,
    laws.norms,
    laws.position_shift,
    *following(["position-shift"], values.formula),
    gradients.gradients,
    dtypes.float64,
    gradients.finite_differences,
    symmetry.row_independence,
    state.no_stale_state,
    laws.new_positions,
    state.overlapping_calls,
    state.grad_mode,
    state.non_contiguous,
    laws.half_precision,
)
