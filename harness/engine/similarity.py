"""Whether two pieces of code behave alike. Neither is right, so there is no error bound to go by."""

import numpy as np

from harness.properties.context import NO_SYMPTOM, Violation
from harness.spec import Array, Capabilities, Case, Gradient, Key, Results


def alike(
    capabilities: Capabilities, case: Case, subject: Results, other: Results, only: Key | None = None
) -> bool:
    """On all that the subject gives or should give. A missing gradient counts as zeros."""
    names = {*subject, *(key for key in map(Gradient, capabilities.differentiable) if key in other)}
    tolerance = 2e-4 + 16 * capabilities.precision(case.dtype).storage
    # A gradient that is 0 in formula is rounding noise in practice, so all share one floor.
    floor = max((_size(array) for name, array in subject.items() if isinstance(name, Gradient)), default=0.0)
    for name in names if only is None else [only]:
        if name not in other and not isinstance(name, Gradient):
            return False
        mine, theirs = (np.asarray(side.get(name, 0), np.float64) for side in (subject, other))
        if mine.ndim and theirs.ndim and mine.shape != theirs.shape:
            return False
        size = max(_size(mine), floor if isinstance(name, Gradient) else 0)
        with np.errstate(all="ignore"):
            close = np.abs(mine - theirs) <= tolerance * (np.abs(theirs) + size / 4)
        if not (close | (~np.isfinite(mine) & ~np.isfinite(theirs))).all():
            return False
    return True


def fail_alike(capabilities: Capabilities, subject: Violation, other: Violation) -> bool:
    if subject.error or other.error:
        return bool(subject.error and other.error)
    if subject.symptom or other.symptom:
        return subject.symptom == other.symptom
    if subject.got is None and subject.expected is None:
        return subject.message == other.message
    if subject.key != other.key:
        return False
    if subject.got is not None and other.got is not None and not np.isfinite(subject.got).all():
        # How far a NaN spreads from where it first shows is a matter of style.
        return alike(capabilities, subject.case, {"": subject.got}, {"": other.got})
    return alike(capabilities, subject.case, subject.seen, other.seen)


def is_distinctive(capabilities: Capabilities, violation: Violation) -> bool:
    """Any two exceptions are alike, and so are any two results that are all but right."""
    if violation.symptom:
        return violation.symptom != NO_SYMPTOM
    if violation.expected is None or violation.got is None:
        return violation.error is None
    return not alike(capabilities, violation.case, {"": violation.got}, {"": violation.expected})


def _size(array: Array) -> float:
    return float(np.abs(array).max(where=np.isfinite(array), initial=0))
