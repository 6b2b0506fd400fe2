"""Tries each check in turn, and keeps apart the failures that have causes of their own."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from harness.calling.subject import Subject
from harness.engine.call_timer import CallTimer
from harness.properties.check import Check
from harness.properties.context import (
    CheckContext,
    Inconclusive,
    NotApplicable,
    Rules,
    Setup,
    Skipped,
    Violation,
)
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.expectations.worst_case import WorstCaseBound
from harness.properties.padded_queries import fed_at_real_queries
from harness.properties.unjudged import as_judged
from harness.reports.model import Status
from harness.sandbox.ending import WorkerEnded
from harness.spec import SOURCE, Capabilities, Case, Scalar
from harness.spec.large_case import LargeCase

KEPT = 8  # failing cases, and passing ones, as evidence for the diagnosis
REPEATS = 50  # of a saved case, since a fault such as dropout does not show in every run
LARGE_REPEATS = 3
HAZARD = 1e30  # radii
BACKWARD_CHECKS = ("gradients", "finite-differences")
Settings = frozenset[tuple[str, Scalar]]  # a case's options


@dataclass(frozen=True)
class Runner(Setup):
    """Runs checks on one subject, against one expectation."""

    timer: CallTimer | None = None  # of code that may compile

    @classmethod
    def bounded(cls, oracle: OracleCache, capabilities: Capabilities, subject: Subject, rules: Rules) -> Self:
        """Against the worst-case bound."""
        bound = WorstCaseBound(oracle, capabilities)
        return cls(oracle.formula, capabilities, subject, bound, rules).of(subject)

    def violation(self, check: Check, case: Case) -> Violation | None:
        """One trial, by itself."""
        try:
            with np.errstate(all="ignore"):
                check.test(CheckContext(self), fed_at_real_queries(self.capabilities, case))
        except Violation as violation:
            return violation.with_traceback(None)
        except (Inconclusive, NotApplicable):
            pass
        return None

    def passes(self, check: Check, case: Case) -> bool:
        """Which a check that does not apply to the case has not shown."""
        try:
            with np.errstate(all="ignore"):
                check.test(CheckContext(self), fed_at_real_queries(self.capabilities, case))
        except (Violation, Inconclusive, NotApplicable):
            return False
        return True

    def of(self, subject: Subject) -> Self:
        return replace(self, subject=as_judged(subject, self.formula, self.capabilities, self.expectation))


@dataclass
class CheckOutcome:
    """How one check went, over all its trials."""

    check: Check
    status: Status = "passed"
    reason: str = ""  # for a skip or an inconclusive result
    trials: int = 0
    worst: float = 0.0  # the largest error of a passing trial, in radii
    longest: int = 0  # source that was tried
    drawn: Counter[Settings] = field(default_factory=Counter)  # the trials, by their options
    failures: list[tuple[Case, Violation]] = field(default_factory=list)  # the most telling first
    passes: list[Case] = field(default_factory=list)
    ended: tuple[Case, WorkerEnded] | None = None
    blocked_by: str = ""
    pitfalls: list[str] = field(default_factory=list)
    precision: list[tuple[str, bool, float]] = field(default_factory=list)  # as a Comparer gives it

    @property
    def violation(self) -> Violation:
        return self.failures[0][1]

    @property
    def went_wrong(self) -> bool:
        return bool(self.failures or self.ended)

    @property
    def could_not_run(self) -> str:
        """What stopped the code from answering, the same for the same cause; empty if nothing did."""
        if self.ended:
            return f"{self.ended[1].kind} {self.ended[1].stack[-1:]}"
        if self.failures and (error := self.violation.error):
            return f"{error.types[:1]} {error.stack[-1:]} {re.sub(r'[0-9]+', '', error.message)}"
        return ""

    def block(self, cause: "CheckOutcome") -> None:
        """A hazard stays one: it costs nothing, and being blocked would."""
        self.blocked_by = cause.blocked_by or cause.check.id
        if self.status != "hazard":
            self.status = "blocked"


# Runs one trial, and returns its largest error in radii; inf if it failed, or HAZARD.
Attempt = Callable[[Case], float]
CaseSource = Callable[[Check, Attempt], object]


def run_checks(runner: Runner, checks: Sequence[Check], search: CaseSource) -> Iterator[CheckOutcome]:
    """A check whose prerequisite failed still runs, and keeps its credit if it passes."""
    done: dict[str, CheckOutcome] = {}
    for check in checks:
        outcome = CheckOutcome(check)
        prerequisites = _ancestors(check, checks, done, running=True)
        if reason := check.why_skipped(runner.capabilities):
            outcome.status, outcome.reason = "skipped", reason
        elif fatal := [other for other in prerequisites if _is_fatal(other)]:
            # Each further hang would cost the whole time limit.
            outcome.status = "skipped" if _severity(runner, check) == "hazard" else "blocked"
            outcome.blocked_by = fatal[0].blocked_by or fatal[0].check.id
            outcome.reason = f"the code could not get through `{outcome.blocked_by}`"
        else:
            backward_runs = not any(done[name].could_not_run for name in BACKWARD_CHECKS if name in done)
            _try(runner, outcome, search, backward_runs)
            explaining = _ancestors(check, checks, done, running=False)
            if cause := _same_cause(outcome, done, explaining, prerequisites):
                outcome.block(cause)
        done[check.id] = outcome
        yield outcome


def repeats_of(case: Case) -> int:
    return LARGE_REPEATS if isinstance(case, LargeCase) else REPEATS


def _is_fatal(outcome: CheckOutcome) -> bool:
    """After a device fault the run goes on, in a new process."""
    return outcome.ended is not None and outcome.status != "hazard" and outcome.ended[1].kind != "device"


def _severity(runner: Runner, check: Check) -> str:
    return check.grading if runner.rules.graded else check.fuzzing


def _try(runner: Runner, outcome: CheckOutcome, search: CaseSource, backward_runs: bool) -> None:
    check, doubts, telling = outcome.check, [], False
    excuse, is_skipped = "no input that the code allows has anything for it to check", False

    def attempt(case: Case) -> float:
        nonlocal telling, excuse, is_skipped
        if outcome.ended or is_skipped:
            return np.inf
        case = case.forward_only() if check.inputs.gradients == "also" and not backward_runs else case
        ctx = CheckContext(runner)
        outcome.trials += 1
        outcome.drawn[settings := case.settings] += 1
        longest, outcome.longest = outcome.longest, max(outcome.longest, case.sizes.get(SOURCE, 0))
        try:
            with np.errstate(all="ignore"):
                check.test(ctx, fed_at_real_queries(runner.capabilities, case))
        except NotApplicable as why:
            excuse, is_skipped = str(why) or excuse, isinstance(why, Skipped)
            outcome.trials, outcome.longest = outcome.trials - 1, longest
            outcome.drawn[settings] -= 1
        except Inconclusive as doubt:
            doubts.append(str(doubt))
        except Violation as violation:
            outcome.failures.append((case, violation.with_traceback(None)))
            outcome.failures.sort(key=_how_telling)
            del outcome.failures[KEPT:]
            return HAZARD if violation.hazard else np.inf
        except WorkerEnded as ended:
            outcome.ended = outcome.ended or (case, ended)
            return np.inf
        else:
            telling = telling or ctx.compare.conclusive > 0 or not ctx.compare.inconclusive
            if ctx.compare.suspect and not runner.rules.graded:
                doubts.append(
                    f"a row is {ctx.compare.suspect:.1%} off, which the bound in {case.dtype} allows"
                )
            outcome.worst = max(outcome.worst, ctx.compare.worst)
            outcome.precision += ctx.compare.precision
            outcome.passes += [case] if len(outcome.passes) < KEPT else []
        return ctx.compare.worst

    search(check, attempt)
    hazard = _severity(runner, check) == "hazard"
    if is_skipped:
        outcome.trials, outcome.failures, outcome.passes, outcome.worst = 0, [], [], 0.0
    if outcome.ended:
        timed_out = outcome.ended[1].kind == "timeout"
        hazard = hazard and outcome.ended[1].kind != "device"
        outcome.status = "hazard" if hazard else "timeout" if timed_out else "crashed"
    elif outcome.failures:
        first = outcome.violation
        raised = first.error and first.error.kind == "raised"
        outcome.status = "hazard" if hazard or first.hazard else "crashed" if raised else "failed"
    elif not outcome.trials:
        outcome.status, outcome.reason = "skipped", excuse
    elif doubts or not telling:
        outcome.status = "inconclusive"
        outcome.reason = doubts[0] if doubts else "in this dtype the error bound could hide a fault"


def _how_telling(failure: tuple[Case, Violation]) -> tuple[bool, ...]:
    """A fault before a hazard, a wrong number before an exception, and a small case before a large one."""
    case, violation = failure
    return (
        violation.hazard,
        violation.error is not None,
        bool(violation.explained_by),
        max(case.sizes.values()) > 8,
    )


def _ancestors(
    check: Check, checks: Sequence[Check], done: dict[str, CheckOutcome], running: bool
) -> list[CheckOutcome]:
    by_id = {each.id: each for each in checks}
    found = [check.id]
    for name in found:
        if each := by_id.get(name):
            earlier = (*each.explained_by, *(each.needs_to_run if running else ()))
            found += [other for other in earlier if other not in found]
    return [outcome for name, outcome in done.items() if name in found]


def _same_cause(
    outcome: CheckOutcome,
    done: dict[str, CheckOutcome],
    after: list[CheckOutcome],
    prerequisites: list[CheckOutcome],
) -> CheckOutcome | None:
    if not outcome.went_wrong:
        return None
    named = {violation.explained_by for _, violation in outcome.failures}
    causes = [*after, *(other for name, other in done.items() if named == {name})]
    if stopped := outcome.could_not_run:
        causes = [other for other in done.values() if other.could_not_run == stopped]
        error = None if outcome.ended else outcome.violation.error
        causes += prerequisites if error and error.kind != "raised" else []
    # A hazard never excuses a failure.
    failed = [c for c in causes if c.went_wrong and (c.status != "hazard" or outcome.status == "hazard")]
    return failed[0] if failed else None
