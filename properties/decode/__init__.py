"""The properties of cached decoding, in the order in which they are checked."""

from harness.properties.check import following
from harness.properties.checks import cache as laws
from harness.properties.checks import causality, dtypes, heads, state, symmetry, values
from harness.properties.inputs.recipe import SMALL_SHAPES

# Many decoders are for inference alone, so only the laws about gradients ask for any.
CHECKS = (
    values.shapes,
    state.deterministic,
    state.inputs_unmodified,
    laws.schedule,
    *following(["schedule"], values.formula),
    causality.future.drawing(least={"S": 3}, options={}),
    values.source_dependence,
    heads.grouped_heads,
    laws.gradients,
    laws.cached_gradients,
    dtypes.float64.drawing(gradients="no"),
    laws.finite_differences,
    symmetry.row_independence,
    values.large_scores.drawing(gradients="no"),
    state.no_stale_state.drawing(gradients="no"),
    state.grad_mode.drawing(gradients="no"),
    state.non_contiguous.drawing(gradients="no"),
    # At later positions, a buffer of frequencies that was cast with the module would be taken for a fault.
    dtypes.half_precision.drawing(shapes=SMALL_SHAPES, gradients="no"),
)
