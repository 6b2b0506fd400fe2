"""Attention rollout."""

from harness.properties.checks.given_weights import CHECKS, ORDINARY, REGIMES, SUBJECT_CLASS
from harness.properties.families._small import small_family
from harness.spec.families.rollout import FORMULA

FAMILY = small_family(
    "rollout",
    "Attention rollout: the product of all the layers' weights, with their residual paths.",
    FORMULA,
    CHECKS,
    REGIMES,
    ORDINARY,
    subject_class=SUBJECT_CLASS,
)
