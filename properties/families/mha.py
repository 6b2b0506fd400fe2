"""Multi-head attention, with its projections."""

from dataclasses import replace

from harness.properties.checks import causality, gradients, heads, masking, rotary, values
from harness.properties.checks.training import TRAINING
from harness.properties.families._dot_product import dot_product_family, mild_padding_content
from harness.properties.families._orders import DERIVATIVES, FIRST, LAST, PADDING, SYMMETRY
from harness.spec.families.mha import FORMULA

FAMILY = dot_product_family(
    "mha",
    "Multi-head attention: project, attend with each head, merge, and project again.",
    FORMULA,
    [
        *FIRST,
        replace(masking.masked_weights, trials=60),
        replace(values.formula, trials=110),
        causality.future,
        heads.head_order,
        values.query_dependence,
        values.source_dependence,
        replace(gradients.gradients, trials=60),
        *DERIVATIVES,
        mild_padding_content,
        *PADDING,
        *SYMMETRY,
        *(rotary.half_precision_inside if check.id == "half-precision" else check for check in LAST),
        *TRAINING,
    ],
)
