"""Tries each property in turn, and keeps apart the failures that have causes of their own."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.properties.check import Check
from harness.properties.context import CheckContext
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.theory import Subject, Theory
from harness.properties.violation import Inconclusive, NotApplicable, Violation
from harness.reports.model import Status
from harness.sandbox.ending import WorkerEnded
from harness.spec.case import Case
from harness.spec.signature import SOURCE

KEPT = 8  # failing cases, and passing ones, as evidence for the diagnosis
REPEATS = 50  # of a saved case, since a fault such as dropout does not show in every run
BACKWARD_LAWS = ("gradients", "finite-differences")


@dataclass(frozen=True)
class Runner:
    theory: Theory
    capabilities: Capabilities
    subject: Subject
    answers: OracleCache
    grading: bool

    def trial(self) -> CheckContext:
        return CheckContext(self.theory, self.capabilities, self.subject, self.answers, self.grading)

    def violation(self, law: Check, case: Case) -> Violation | None:
        """One trial, outside an examination."""
        try:
            with np.errstate(all="ignore"):
                law.check(self.trial(), case)
        except Violation as violation:
            return violation.with_traceback(None)
        except (Inconclusive, NotApplicable):
            pass
        return None

    def of(self, subject: Subject) -> "Runner":
        return replace(self, subject=subject)


@dataclass
class CheckOutcome:
    law: Check
    status: Status = "passed"
    reason: str = ""  # for a skip or an inconclusive result
    trials: int = 0
    worst: float = 0.0  # the largest error of a passing trial, in radii
    longest: int = 0  # source that was tried
    failures: list[tuple[Case, Violation]] = field(default_factory=list)  # the most telling first
    passes: list[Case] = field(default_factory=list)
    ended: tuple[Case, WorkerEnded] | None = None
    blocked_by: str = ""
    pitfalls: list[str] = field(default_factory=list)

    @property
    def went_wrong(self) -> bool:
        return bool(self.failures or self.ended)

    @property
    def could_not_run(self) -> str:
        """What stopped the code from answering, the same for the same cause; empty if nothing did."""
        if self.ended:
            return f"{self.ended[1].kind} {self.ended[1].stack[-1:]}"
        if self.failures and (problem := self.failures[0][1].problem):
            return f"{problem.types[:1]} {problem.stack[-1:]} {re.sub(r'[0-9]+', '', problem.message)}"
        return ""

    def block(self, cause: "CheckOutcome") -> None:
        """A hazard stays one: it costs nothing, and being blocked would."""
        self.blocked_by = cause.blocked_by or cause.law.id
        if self.status != "hazard":
            self.status = "blocked"


# Runs one trial, and returns its largest error in radii; inf if it failed.
Attempt = Callable[[Case], float]
Search = Callable[[Check, Attempt], object]


def run_checks(runner: Runner, laws: Sequence[Check], search: Search) -> Iterator[CheckOutcome]:
    """A law whose prerequisite failed still runs, and keeps its credit if it passes."""
    done: dict[str, CheckOutcome] = {}
    for law in laws:
        outcome = CheckOutcome(law)
        prerequisites = _ancestors(law, laws, done, running=True)
        if reason := law.why_skipped(runner.capabilities):
            outcome.status, outcome.reason = "skipped", reason
        elif fatal := [other for other in prerequisites if other.ended and other.status != "hazard"]:
            # Each further hang would cost the whole time limit.
            outcome.status = "skipped" if _severity(runner, law) == "hazard" else "blocked"
            outcome.blocked_by = fatal[0].blocked_by or fatal[0].law.id
            outcome.reason = f"the code could not get through `{outcome.blocked_by}`"
        else:
            backward_runs = not any(done[name].could_not_run for name in BACKWARD_LAWS if name in done)
            _try(runner, outcome, search, backward_runs)
            if cause := _same_cause(outcome, done, _ancestors(law, laws, done, running=False), prerequisites):
                outcome.block(cause)
        done[law.id] = outcome
        yield outcome


def _severity(runner: Runner, law: Check) -> str:
    return law.grading if runner.grading else law.fuzzing


def _try(runner: Runner, outcome: CheckOutcome, search: Search, backward_runs: bool) -> None:
    law, doubts, telling = outcome.law, [], False

    def attempt(case: Case) -> float:
        nonlocal telling
        if outcome.ended:
            return np.inf
        case = case.forward_only() if law.draw.gradients == "also" and not backward_runs else case
        trial = runner.trial()
        outcome.trials += 1
        outcome.longest = max(outcome.longest, case.sizes.get(SOURCE, 0))
        try:
            with np.errstate(all="ignore"):
                law.check(trial, case)
        except NotApplicable:
            outcome.trials -= 1
        except Inconclusive as doubt:
            doubts.append(str(doubt))
        except Violation as violation:
            outcome.failures.append((case, violation.with_traceback(None)))
            outcome.failures.sort(key=_how_telling)
            del outcome.failures[KEPT:]
            return np.inf
        except WorkerEnded as ended:
            outcome.ended = outcome.ended or (case, ended)
            return np.inf
        else:
            telling = telling or trial.conclusive > 0 or not trial.inconclusive
            outcome.worst = max(outcome.worst, trial.worst)
            outcome.passes += [case] if len(outcome.passes) < KEPT else []
        return trial.worst

    search(law, attempt)
    hazard = _severity(runner, law) == "hazard"
    if outcome.ended:
        outcome.status = (
            "hazard" if hazard else "timeout" if outcome.ended[1].kind == "timeout" else "crashed"
        )
    elif outcome.failures:
        first = outcome.failures[0][1]
        raised = first.problem and first.problem.kind == "raised"
        outcome.status = "hazard" if hazard or first.hazard else "crashed" if raised else "failed"
    elif not outcome.trials:
        outcome.status, outcome.reason = (
            "skipped",
            "no input that the code allows has anything for it to check",
        )
    elif doubts or not telling:
        outcome.status = "inconclusive"
        outcome.reason = doubts[0] if doubts else "in this dtype the error bound could hide any fault"


def _how_telling(failure: tuple[Case, Violation]) -> tuple[bool, bool, bool]:
    """A fault before a hazard, a wrong number before an exception, and a small case before a large one."""
    case, violation = failure
    return violation.hazard, violation.problem is not None, max(case.sizes.values()) > 8


def _ancestors(
    law: Check, laws: Sequence[Check], done: dict[str, CheckOutcome], running: bool
) -> list[CheckOutcome]:
    by_id = {each.id: each for each in laws}
    found = [law.id]
    for name in found:
        if each := by_id.get(name):
            found += [
                other
                for other in (*each.explained_by, *(each.needs_to_run if running else ()))
                if other not in found
            ]
    return [outcome for name, outcome in done.items() if name in found]


def _same_cause(
    outcome: CheckOutcome,
    done: dict[str, CheckOutcome],
    after: list[CheckOutcome],
    prerequisites: list[CheckOutcome],
) -> CheckOutcome | None:
    if not outcome.went_wrong:
        return None
    causes = after
    if stopped := outcome.could_not_run:
        causes = [other for other in done.values() if other.could_not_run == stopped]
        problem = None if outcome.ended else outcome.failures[0][1].problem
        causes += prerequisites if problem and problem.kind != "raised" else []
    # A hazard never excuses a failure.
    failed = [c for c in causes if c.went_wrong and (c.status != "hazard" or outcome.status == "hazard")]
    return failed[0] if failed else None
