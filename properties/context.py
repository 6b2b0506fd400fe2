"""What a check is given: the subject to run cases on, what to expect, and the ways that a trial ends."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

import numpy as np

from harness.calling.subject import ONE_CALL, CodeError, Observation, Request, Subject
from harness.properties.compare import Comparer
from harness.properties.expectations import Expectation
from harness.properties.expectations.calibrated import Calibrated, CalibratedFormula
from harness.spec import HALF_DTYPES, Array, Capabilities, Case, Key, Results
from harness.spec.formula import Balls, Formula

NO_SYMPTOM = "none"  # of random results that are wrong in no way that has a name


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
    explained_by: str = ""  # a check whose failure would explain this one, though not every one of its check
    when: str = ""  # goes before the error's own message
    hint: str = ""  # where the check's own does not suit, as for most errors
    symptom: str = ""  # of random results, whose numbers cannot be matched: what is wrong with every draw


class Inconclusive(Exception):
    """The trial could not tell right from wrong. The message says why."""


class NotApplicable(Exception):
    """The case has nothing for this check to look at. It does not count as a trial."""


class Skipped(NotApplicable):
    """The whole check does not apply, whatever its other trials showed. The message says why."""


class OtherTruth(Protocol):
    """Takes the place of the formula."""

    def match(
        self, ctx: "CheckContext", case: Case, seen: Results, keys: Iterable[Key], when: str = ""
    ) -> None: ...


@dataclass(frozen=True)
class Rules:
    """How strictly a run is judged. The default is that of fuzzing."""

    graded: bool = False  # checks have their severity in a grade, and no dtype may be refused
    exact: bool = False  # runs that should agree must be equal, and not just within the bound


@dataclass(frozen=True)
class Setup:
    """The subject of a run, and what it is held to."""

    formula: Formula
    capabilities: Capabilities
    subject: Subject
    expectation: Expectation
    rules: Rules
    calibrated: Calibrated | None = None  # the truth at real sizes, if it is not the formula
    reference: OtherTruth | None = None  # the user's own


class CheckContext:
    """Serves one trial of a check, and blames a failure on the latest run."""

    def __init__(self, setup: Setup) -> None:
        self.formula, self.signature = setup.formula, setup.formula.signature
        self.capabilities = setup.capabilities
        self.subject, self.expect, self.rules = setup.subject, setup.expectation, setup.rules
        self.calibrated = setup.calibrated or CalibratedFormula(setup.formula, self.capabilities.precision)
        self.compare = Comparer(self.capabilities, self.fail)
        self.reference = setup.reference
        self.last_request: Request = ONE_CALL
        self._last: tuple[Case, Results] | None = None

    def attempt(self, case: Case, request: Request = ONE_CALL) -> Observation:
        """A run that may end in an error."""
        seen = self.subject.run(case, request)
        self._last, self.last_request = (case, seen.results), request
        return seen

    def observe(self, case: Case, request: Request = ONE_CALL) -> Observation:
        seen = self.attempt(case, request)
        if error := seen.error:
            # Few modules promise to work in every dtype, and refusing one gives no wrong answer.
            in_a_further_dtype = case.dtype != self.capabilities.dtypes[0]
            excused = in_a_further_dtype and error.kind == "raised" and not self.rules.graded
            raise Violation(error.message, case, error=error, hazard=excused)
        return seen

    def run(self, case: Case, request: Request = ONE_CALL) -> Results:
        return self.observe(case, request).results

    def baseline(self, case: Case) -> Balls:
        """Runs the case, and gives the bounds for another run that should agree with it."""
        return self.expect.rerun_bounds(case, without_nan(self.run(case)))

    def rerun(self, expected: Balls, case: Case, when: str, request: Request = ONE_CALL) -> None:
        """Runs the case, which must agree with a baseline."""
        self.compare.close(expected, without_nan(self.run(case, request)), when)

    def match_oracle(
        self, case: Case, seen: Results, keys: Iterable[Key] | None = None, when: str = ""
    ) -> None:
        """By default, on every output."""
        keys = self.capabilities.outputs if keys is None else keys
        if self.reference:
            self.reference.match(self, case, seen, keys, when)
            return
        truth = self.expect.truth(case)
        self.compare.close({key: truth[key] for key in keys}, seen, when)

    def same(self, case: Case, first: Results, second: Results, when: str) -> None:
        """Two runs agree, as closely as the rules demand."""
        if not self.rules.exact:
            self.compare.close(self.expect.rerun_bounds(case, first), second, when)
            return
        for key in self.capabilities.result_keys(case):
            before, after = (self.signature.filled(case, key, results) for results in (first, second))
            self.compare.equal(key, before, after, when)

    def fail(
        self,
        message: str,
        key: Key = "",
        expected: Array | None = None,
        got: Array | None = None,
        explained_by: str = "",
        symptom: str = "",
    ) -> NoReturn:
        assert self._last
        case, seen = self._last
        in_a_further_half = case.dtype in HALF_DTYPES and case.dtype != self.capabilities.dtypes[0]
        overflowed = in_a_further_half and got is not None and not np.isfinite(got).all()
        raise Violation(
            message, case, key, expected, got, seen, None, overflowed, explained_by, symptom=symptom
        )


def without_nan(seen: Results) -> Results:
    """For checks that compare two runs. NaN in both is for another check to report."""
    return {
        key: a if np.isfinite(a).all() else np.nan_to_num(a, nan=-7, posinf=7, neginf=-7)
        for key, a in seen.items()
    }
