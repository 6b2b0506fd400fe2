"""Tells a wrong softcap from overflow. Both show first at scores in the hundreds."""

import numpy as np

from harness.properties.context import Violation
from harness.spec import Capabilities, Feature
from harness.spec.estimates import FusedRun
from harness.spec.formula import Formula
from harness.spec.precision import SINGLE

CAPS = (None, *(float(cap) for cap in np.geomspace(10, 160, 13)))
LEFT_OVER = 0.3  # of the error, at most


def looks_like_a_cap(formula: Formula, capabilities: Capabilities, violation: Violation) -> bool:
    """Whether the formula with another cap, or with none, comes much closer to the wrong result."""
    signature, key, got, expected = formula.signature, violation.key, violation.got, violation.expected
    if "softcap" not in signature.options or (signature.layers and Feature.ORACLE not in capabilities):
        return False
    if key not in signature.outputs or got is None or expected is None or not np.isfinite(got).all():
        return False

    def error(cap: float | None) -> float:
        p = formula.run(violation.case.forward_only().with_options(softcap=cap), SINGLE, FusedRun)
        return float(np.linalg.norm(got - formula.answers(p, signature.outputs)[key].value))

    with np.errstate(all="ignore"):
        return any(error(cap) < LEFT_OVER * np.linalg.norm(got - expected) for cap in CAPS)
