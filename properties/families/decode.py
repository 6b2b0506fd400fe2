"""Causal attention with a KV cache."""

from harness.properties.checks import cache, causality, dtypes, heads, state, symmetry, values
from harness.properties.checks.beams import beams
from harness.properties.checks.keys_read import real_size_keys
from harness.properties.checks.real_sizes import real_sizes
from harness.properties.checks.rescaled_cache import rescaled_cache
from harness.properties.families._dot_product import dot_product_family
from harness.properties.families._orders import FIRST
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.spec.families.decode import FORMULA

# Many decoders are for inference alone, so only the checks about gradients ask for any.
_FORWARD_ONLY = (values.large_scores, state.no_stale_state, state.grad_mode, state.non_contiguous)

FAMILY = dot_product_family(
    "decode",
    "Causal attention with a KV cache, with optional RoPE, grouped heads and a window.",
    FORMULA,
    [
        *FIRST,
        cache.schedule,
        values.formula.following("schedule"),
        beams,
        rescaled_cache,
        causality.future.drawing(least={"S": 3}, options={}),
        values.source_dependence,
        heads.grouped_heads,
        cache.gradients,
        cache.cached_gradients,
        dtypes.float64.drawing(gradients="no"),
        cache.finite_differences,
        symmetry.row_independence,
        *(check.drawing(gradients="no") for check in _FORWARD_ONLY),
        # At later positions, a buffer of frequencies that was cast with the module would pass for a fault.
        dtypes.half_precision.drawing(shapes=SMALL_SHAPES, gradients="no"),
    ],
    large_checks=tuple(check.following("schedule") for check in (real_sizes, real_size_keys)),
    subject_class="harness.calling.chunked_subject:ChunkedSubject",
)
