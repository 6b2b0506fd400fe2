"""Rotary position embedding."""

from harness.calling.parsing import read_binding
from harness.impls import IMPLS
from harness.properties.checks import gradients, rotary, state, symmetry, values
from harness.properties.families._orders import DERIVATIVES, FIRST, REUSE
from harness.properties.family import Family
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.regimes import common
from harness.properties.reference import Reference, as_one_text, references_in
from harness.spec.families.rope import FORMULA

_IMPL = IMPLS / "dot_product"
_SPEC = read_binding(_IMPL / "rope.toml", FORMULA.signature)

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
    {"numpy": Reference("numpy", as_one_text(_IMPL / "on_numpy.py"), _SPEC)},
    released=references_in(IMPLS / "released" / "rope", FORMULA.signature),
    shares_mutants=True,
)
