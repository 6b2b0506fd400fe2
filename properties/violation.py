"""How a trial can end, other than by passing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.spec.case import Case, CodeError
from harness.spec.precision import Array


@dataclass(eq=False)
class Violation(Exception):
    message: str
    case: Case  # what was run, which the law may have derived from the case that it was given
    name: str = ""  # of the array that is wrong
    expected: Array | None = None
    got: Array | None = None
    seen: Mapping[str, Array] = field(default_factory=dict)  # all that the last run gave
    problem: CodeError | None = None  # set when the code gave nothing to compare
    hazard: bool = False


class Inconclusive(Exception):
    """The trial could not tell right from wrong. The message says why."""


class NotApplicable(Exception):
    """The case has nothing for this law to look at. It does not count as a trial."""
