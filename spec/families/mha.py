"""Multi-head attention: project, split into heads, attend with each, merge, and project again."""

from harness.spec.blocks import shared_blocks
from harness.spec.blocks.alignment import Alignment
from harness.spec.blocks.bias import Bias
from harness.spec.blocks.causal import Causal
from harness.spec.blocks.dot_product import DotProduct
from harness.spec.blocks.dropout import Dropout, OutputDropout
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.mrope import MultimodalRope
from harness.spec.blocks.packing import Packing
from harness.spec.blocks.projections import CrossProjections, OutputProjection
from harness.spec.blocks.read import ReadHeads
from harness.spec.blocks.rope_scaling import RopeScaling
from harness.spec.blocks.softmax import Softmax
from harness.spec.blocks.token_positions import RotaryTokens
from harness.spec.formula import Formula

_PAIRS = ("B", "H", "T", "S")
FORMULA = Formula(
    [
        Dropout(),
        CrossProjections(),
        DotProduct(queries="T"),
        RotaryTokens(),
        MultimodalRope(),
        RopeScaling(),
        Masks(_PAIRS),
        Bias(),
        Causal(),
        Alignment(),
        *shared_blocks(),
        Packing(),
        Softmax(_PAIRS),
        ReadHeads(queries="T", value_width="D"),
        OutputProjection(queries="T"),
        OutputDropout(),
    ],
    roles={"B": "batch", "H": "heads", "T": "queries", "S": "source"},
    widths=("D", "E", "Dk", "Dv"),  # D is that of one head, and E of the model
    products={"HD": ("H", "D")},
    largest=_PAIRS,
    core_options=("causal", "align", "scale", "dropout"),
)
