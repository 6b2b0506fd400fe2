"""Runs of checks that most families have, in the same order."""

from harness.properties.checks import dtypes, gradients, masking, state, symmetry, values

FIRST = (values.shapes, state.deterministic, state.inputs_unmodified)
DERIVATIVES = (dtypes.float64, gradients.finite_differences)
PADDING = (masking.huge_padding, masking.non_finite_padding, masking.empty_row, masking.single_position)
SYMMETRY = (symmetry.permutation, symmetry.row_independence, symmetry.wider_padding)
REUSE = (state.overlapping_calls, state.grad_mode, state.non_contiguous)
HALF = (dtypes.half_precision, dtypes.half_overflow)
LAST = (values.large_scores, state.no_stale_state, *REUSE, *HALF)
