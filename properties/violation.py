"""How a trial of a check can end, other than by passing."""

from dataclasses import dataclass, field

from harness.calling.subject import CodeError
from harness.spec.case import Case, Key, Results
from harness.spec.precision import Array


@dataclass(eq=False)
class Violation(Exception):
    """The code broke a check's claim."""

    message: str
    case: Case  # what was run, which the check may have derived from the case that it was given
    key: Key = ""  # of the array that is wrong
    expected: Array | None = None
    got: Array | None = None
    seen: Results = field(default_factory=dict)  # all that the last run gave
    error: CodeError | None = None  # set when the code gave nothing to compare
    hazard: bool = False


class Inconclusive(Exception):
    """The trial could not tell right from wrong. The message says why."""


class NotApplicable(Exception):
    """The case has nothing for this check to look at. It does not count as a trial."""
