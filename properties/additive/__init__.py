"""The properties of additive attention, in the order in which they are checked."""

from dataclasses import replace

from harness.properties.check import following
from harness.properties.checks import (
    contract,
    dtypes,
    gradients,
    masking,
    single_head,
    state,
    symmetry,
    values,
)
from harness.properties.checks import projected_keys as projection

CHECKS = (
    contract.length_mask,
    contract.parameters,
    contract.seeded_start,
    projection.scores,
    replace(values.shapes, needs_to_run=("parameters", "scores")),
    state.deterministic,
    state.inputs_unmodified,
    masking.masked_weights,
    contract.worked_example,
    *following(["scores", "worked-example"], values.formula),
    single_head.weighted_read,
    values.query_dependence,
    gradients.gradients,
    dtypes.float64,
    gradients.finite_differences,
    masking.padding_content,
    masking.huge_padding,
    masking.non_finite_padding,
    masking.empty_row,
    masking.single_position,
    symmetry.permutation,
    symmetry.row_independence,
    symmetry.wider_padding,
    values.large_scores,
    state.no_stale_state,
    projection.proj_equality,
    projection.proj_used,
    projection.proj_gradients,
    state.overlapping_calls,
    state.grad_mode,
    state.non_contiguous,
    dtypes.half_precision,
    dtypes.half_overflow,
    contract.unusual_input,
    contract.validation,
)
