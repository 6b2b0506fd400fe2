"""Multi-head latent attention, with or without a cache."""

from harness.properties.checks import heads
from harness.properties.checks.real_sizes import real_sizes
from harness.properties.families import decode
from harness.properties.families._dot_product import dot_product_family
from harness.spec.families.mla import FORMULA

FAMILY = dot_product_family(
    "mla",
    "Multi-head latent attention, as in DeepSeek-V3: plain or absorbed, with or without a cache.",
    FORMULA,
    [heads.head_order if check is heads.grouped_heads else check for check in decode.FAMILY.listed_checks],
    prefix="latent_",
    large_checks=(real_sizes.following("schedule"),),
    subject_class=decode.FAMILY.subject_class,
)
