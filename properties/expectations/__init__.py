"""How far a result may lie from the truth."""

from typing import Protocol

from harness.spec import Case, Precision, Results
from harness.spec.formula import Balls


class Expectation(Protocol):
    """Gives each result of a case as an interval in which any right implementation's lies."""

    def truth(self, case: Case, precision: Precision | None = None) -> Balls:
        """Only for a subject with an oracle. The precision is by default that of the case's dtype."""

    def rerun_bounds(self, case: Case, seen: Results) -> Balls:
        """Where a second run may land, if it should give the same as `seen`."""

    def score_size(self, case: Case) -> float:
        """How large a readable score may be."""
