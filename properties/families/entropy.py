"""Attention entropy."""

from harness.properties.checks.given_weights import CHECKS, ORDINARY, REGIMES, SUBJECT_CLASS
from harness.properties.families._small import small_family
from harness.spec.families.entropy import FORMULA

FAMILY = small_family(
    "entropy",
    "The entropy of attention weights: of each row, or its mean.",
    FORMULA,
    CHECKS,
    REGIMES,
    ORDINARY,
    subject_class=SUBJECT_CLASS,
)
