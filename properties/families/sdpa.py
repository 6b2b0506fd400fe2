"""Scaled dot-product attention, on heads that are already split."""

from dataclasses import replace

from harness.calling.conventions import torch_convention
from harness.properties.checks import causality, dot_product, gradients, heads, masking, values
from harness.properties.checks.training import TRAINING
from harness.properties.families._dot_product import dot_product_family, mild_padding_content
from harness.properties.families._orders import DERIVATIVES, FIRST, LAST, PADDING, SYMMETRY
from harness.spec.families.sdpa import FORMULA

FAMILY = dot_product_family(
    "sdpa",
    "Scaled dot-product attention: softmax(q . k / sqrt(D)) v, with masks and grouped heads.",
    FORMULA,
    [
        *FIRST,
        masking.masked_weights,
        values.formula,
        causality.future,
        heads.grouped_heads,
        dot_product.score_shift,
        replace(gradients.gradients, trials=70),
        dot_product.tile_edges,
        *DERIVATIVES,
        mild_padding_content,
        *PADDING,
        *(check.following("tile-edges") for check in SYMMETRY),
        *LAST,
        *TRAINING,
    ],
    convention=torch_convention,
)
