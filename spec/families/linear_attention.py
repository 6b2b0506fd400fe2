"""Linear attention: plain, normalised, gated, and by the delta rule.

Hkv heads of keys serve Gv states each, and G heads of queries read each state.
"""

from harness.spec.blocks.feature_map import FeatureMap
from harness.spec.blocks.linear_state import LinearState
from harness.spec.blocks.right_padding import RightPadding
from harness.spec.blocks.same_length import SameLength
from harness.spec.formula import Formula

FORMULA = Formula(
    [RightPadding(), FeatureMap(), LinearState(), SameLength(when="causal")],
    roles={"B": "batch", "Hkv": "heads", "G": "heads", "Gv": "heads", "T": "queries", "S": "source"},
    widths=("D", "Dv"),
    products={"H": ("Hkv", "G"), "Hv": ("Hkv", "Gv"), "Ho": ("Hkv", "Gv", "G")},
    largest=("B", "Ho", "T"),
    core_options=("feature_map", "causal", "scale", "normalise"),
)
