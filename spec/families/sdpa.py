"""Scaled dot-product attention: softmax(q . k / sqrt(D) + bias) v, on heads that are already split."""

from harness.spec.blocks import shared_blocks
from harness.spec.blocks.absorbed import AbsorbedScores
from harness.spec.blocks.alignment import Alignment
from harness.spec.blocks.bias import Bias
from harness.spec.blocks.call_forms import CallForms
from harness.spec.blocks.causal import Causal
from harness.spec.blocks.dot_product import DotProduct
from harness.spec.blocks.dropout import Dropout
from harness.spec.blocks.heads import GroupedHeads
from harness.spec.blocks.kv_cache import KvCache
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.online_softmax import OnlineSoftmax
from harness.spec.blocks.packing import Packing
from harness.spec.blocks.read import ReadHeads
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula

_PAIRS = ("B", "H", "T", "S")
FORMULA = Formula(
    [
        Dropout(),
        OnlineSoftmax(),
        GroupedHeads(queries="T", value_width="Dv"),
        DotProduct(queries="T"),
        AbsorbedScores(),
        Masks(_PAIRS),
        Bias(),
        Causal(),
        Alignment(),
        *shared_blocks(),
        Packing(),
        KvCache(),
        CallForms(),
        Softmax(_PAIRS),
        ReadHeads(queries="T", value_width="Dv"),
    ],
    roles={"B": "batch", "Hkv": "heads", "G": "heads", "T": "queries", "S": "source"},
    widths=("D", "Dv"),
    products={"H": ("Hkv", "G")},
    largest=_PAIRS,
    core_options=("causal", "align", "window", "scale", "temperature"),
)
