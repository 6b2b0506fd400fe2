"""Luong attention: a = softmax(score(q, k)), c = sum a k, and the attentional state tanh(W_c [c; q])."""

from harness.spec.blocks.attentional_state import AttentionalState
from harness.spec.blocks.luong_score import LuongScore
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.read import Read
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula

_PAIRS = ("B", "T", "S")
FORMULA = Formula(
    [LuongScore(), Masks(_PAIRS), Softmax(_PAIRS), Read(), AttentionalState()],
    roles={"B": "batch", "T": "queries", "S": "source"},
    widths=("Dq", "Dk", "Dv", "A", "Do"),
    largest=(*_PAIRS, "A"),
)
