"""Causal self-attention with a KV cache. Every position is a query too, so there is no axis T."""

from harness.spec.blocks import shared_blocks
from harness.spec.blocks.beams import Beams
from harness.spec.blocks.cache import Cache
from harness.spec.blocks.causal import Causal
from harness.spec.blocks.dot_product import DotProduct
from harness.spec.blocks.heads import GroupedHeads
from harness.spec.blocks.left_padding import LeftPadding
from harness.spec.blocks.mrope import MultimodalRope
from harness.spec.blocks.projections import OutputProjection, SelfProjections
from harness.spec.blocks.read import ReadHeads
from harness.spec.blocks.rope_scaling import RopeScaling
from harness.spec.blocks.rotary import RotaryHeads
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula

FORMULA = Formula(
    [
        GroupedHeads(queries="S", value_width="D"),
        SelfProjections(),
        RotaryHeads(),
        Cache(),
        DotProduct(queries="S"),
        Causal(always=True),
        MultimodalRope(),
        RopeScaling(),
        *shared_blocks(),
        LeftPadding(),
        Beams(),
        Softmax(),
        ReadHeads(queries="S", value_width="D"),
        OutputProjection(queries="S"),
    ],
    roles={"B": "batch", "Hkv": "heads", "G": "heads", "S": "source"},
    widths=("D", "E"),
    products={"H": ("Hkv", "G"), "HD": ("H", "D"), "HkvD": ("Hkv", "D")},
    largest=("B", "H", "S", "S"),
    core_options=("chunks", "window", "scale", "rope", "base", "rotary_dim", "max_positions"),
)
