"""Luong's local attention, with monotonic or predictive alignment."""

from harness.spec.blocks.attentional_state import AttentionalState
from harness.spec.blocks.local_window import LocalWindow
from harness.spec.blocks.luong_score import LuongScore
from harness.spec.blocks.read import Read
from harness.spec.blocks.right_padding import RightPadding
from harness.spec.formula import Formula

FORMULA = Formula(
    [RightPadding(), LuongScore(), LocalWindow(), Read(), AttentionalState()],
    roles={"B": "batch", "T": "queries", "S": "source"},
    widths=("Dq", "Dk", "Dv", "A", "Ap", "Do"),
    largest=("B", "T", "S", "A"),
)
