"""What a check is given: the subject to run cases on, what to expect, and how to compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from harness.calling.subject import ONE_CALL, Observation, Request, Subject
from harness.properties.compare import Comparer, without_nan
from harness.properties.expectations import Expectation
from harness.properties.violation import Violation
from harness.spec.capabilities import Capabilities
from harness.spec.case import Case, Key, Results
from harness.spec.formula import Balls, Formula
from harness.spec.precision import HALF_DTYPES, Array


@dataclass(frozen=True)
class Rules:
    """How strictly a run is judged. The default is that of fuzzing."""

    graded: bool = False  # checks have their severity in a grade, and no dtype may be refused
    exact: bool = False  # runs that should agree must be equal, and not just within the bound


class CheckContext:
    """Serves one trial of a check, and blames a failure on the latest run."""

    def __init__(
        self,
        formula: Formula,
        capabilities: Capabilities,
        subject: Subject,
        expect: Expectation,
        rules: Rules,
    ) -> None:
        self.formula, self.signature = formula, formula.signature
        self.capabilities, self.subject, self.expect, self.rules = capabilities, subject, expect, rules
        self.compare = Comparer(capabilities, self.fail)
        self._last: tuple[Case, Results] | None = None

    def attempt(self, case: Case, request: Request = ONE_CALL) -> Observation:
        """A run that may end in an error."""
        seen = self.subject.run(case, request)
        self._last = (case, seen.results)
        return seen

    def observe(self, case: Case, request: Request = ONE_CALL) -> Observation:
        seen = self.attempt(case, request)
        if error := seen.error:
            # Few modules promise to work in every dtype, and refusing one gives no wrong answer.
            excused = (
                not self.rules.graded and case.dtype != self.capabilities.dtypes[0] and error.kind == "raised"
            )
            raise Violation(error.message, case, error=error, hazard=excused)
        return seen

    def run(self, case: Case, request: Request = ONE_CALL) -> Results:
        return self.observe(case, request).results

    def baseline(self, case: Case) -> Balls:
        """Runs the case, and gives the bounds for another run that should agree with it."""
        return self.expect.rerun_bounds(case, without_nan(self.run(case)))

    def match_oracle(
        self, case: Case, seen: Results, keys: Iterable[Key] | None = None, when: str = ""
    ) -> None:
        """By default, on every output."""
        truth = self.expect.truth(case)
        self.compare.close(
            {key: truth[key] for key in (self.capabilities.outputs if keys is None else keys)}, seen, when
        )

    def same(self, case: Case, first: Results, second: Results, when: str) -> None:
        """Two runs agree, as closely as the rules demand."""
        if not self.rules.exact:
            self.compare.close(self.expect.rerun_bounds(case, first), second, when)
            return
        for key in self.capabilities.result_keys(case):
            self.compare.equal(
                key, self.signature.filled(case, key, first), self.signature.filled(case, key, second), when
            )

    def fail(
        self, message: str, key: Key = "", expected: Array | None = None, got: Array | None = None
    ) -> NoReturn:
        assert self._last
        case, seen = self._last
        in_a_further_half = case.dtype in HALF_DTYPES and case.dtype != self.capabilities.dtypes[0]
        overflowed = in_a_further_half and got is not None and not np.isfinite(got).all()
        raise Violation(message, case, key, expected, got, seen, hazard=overflowed)
