"""Bahdanau attention: e = v . tanh(W q + U k + b), a = softmax(e) on the real positions, c = sum a k."""

from harness.spec.blocks.additive_score import AdditiveScore
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.read import Read
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula

_PAIRS = ("B", "T", "S")
FORMULA = Formula(
    [AdditiveScore(), Masks(_PAIRS), Softmax(_PAIRS), Read()],
    roles={"B": "batch", "T": "queries", "S": "source"},
    widths=("Dq", "Dk", "Dv", "A"),
    largest=(*_PAIRS, "A"),
)
