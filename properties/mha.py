"""The properties of multi-head attention, in the order in which they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.properties import dot_product
from harness.properties.capabilities import Capabilities
from harness.properties.checks import causality, dtypes, gradients, heads, masking, state, symmetry, values
from harness.spec.families.mha import SIGNATURE, oracle

WIDEST_HEAD = 24  # the projections grow with the square of H * D


@dataclass(frozen=True)
class MultiHeadTheory(dot_product.DotProductTheory):
    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        sizes = super().fit(sizes, options, capabilities) | {"D": min(sizes["D"], WIDEST_HEAD)}
        if sizes["D"] == sizes["E"]:  # equal widths, as in most models, where mixed-up layers still fit
            sizes |= dict.fromkeys(("E", "Dk", "Dv"), sizes["H"] * sizes["D"])
        return sizes


THEORY = MultiHeadTheory(SIGNATURE, oracle, dot_product.regimes(SIGNATURE), dot_product.ORDINARY)

CHECKS = (
    values.shapes,
    state.deterministic,
    state.inputs_unmodified,
    replace(masking.masked_weights, trials=60),
    replace(values.formula, trials=110),
    causality.future,
    heads.head_order,
    values.query_dependence,
    values.source_dependence,
    replace(gradients.gradients, trials=60),
    dtypes.float64,
    gradients.finite_differences,
    masking.padding_content.drawing(garbage=dot_product.MILD_GARBAGE),
    masking.huge_padding,
    masking.non_finite_padding,
    masking.empty_row,
    masking.single_position,
    symmetry.permutation.drawing(options={"causal": lambda causal: not causal}),
    symmetry.row_independence,
    symmetry.wider_padding,
    values.large_scores,
    state.no_stale_state,
    state.overlapping_calls,
    state.grad_mode,
    state.non_contiguous,
    dtypes.half_precision,
    dtypes.half_overflow,
)
