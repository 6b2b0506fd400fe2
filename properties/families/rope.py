"""Rotary position embedding."""

from harness.impls import IMPLS
from harness.properties.checks import gradients, rotary, state, symmetry, values
from harness.properties.families._orders import DERIVATIVES, FIRST, REUSE
from harness.properties.family import Family
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.regimes import common
from harness.properties.reference import references_in
from harness.spec.families.rope import FORMULA

FAMILY = Family(
    "rope",
    "Rotary position embedding: half and interleaved layouts, partial rotation, offsets.",
    CaseBuilder(FORMULA, common(FORMULA.signature), ("unit", "mixed", "unit", "tiny", "ties", "saturated")),
    (
        *FIRST,
        rotary.norms,
        rotary.position_shift,
        values.formula.following("position-shift"),
        gradients.gradients,
        *DERIVATIVES,
        symmetry.row_independence,
        state.no_stale_state,
        rotary.new_positions,
        *REUSE,
        rotary.half_precision,
    ),
    references_in(IMPLS / "rope", FORMULA.signature),
)
