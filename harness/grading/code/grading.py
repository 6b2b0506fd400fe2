"""Grades the code of one submission."""

import linecache
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from harness.base.errors import HarnessError
from harness.calling.subject import CodeError
from harness.engine.causes import Locate
from harness.engine.findings import Findings, describe_event, findings_of
from harness.engine.frozen_cases import FrozenCases
from harness.engine.references import ReferencePool
from harness.engine.remote_subject import RemoteSubject
from harness.engine.runner import CheckOutcome, Runner
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.mutants.catalogue import Catalogue
from harness.reports.model import FAILING, CheckResult, CodeResult, Location, share_passed
from harness.reports.report import Report
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.server import Server
from harness.spec import Case

IMPORT_CLAIM = "The module can be imported."


class CodeGrader:
    """Runs an assignment's checks on one submission after another. Right code needs no catalogue."""

    def __init__(
        self, assignment: Assignment, corpus: FrozenCases, catalogue: Callable[[], Catalogue], server: Server
    ) -> None:
        self._assignment, self._corpus, self._catalogue, self._server = assignment, corpus, catalogue, server
        self._checks = [c for c in assignment.folder.family.graded if assignment.checks.get(c.id, 1)]

    def grade(
        self, submission: Submission, runner: Runner, subject: RemoteSubject, report: Report
    ) -> dict[str, Case]:
        """Fills in the report's code part, and returns the counterexamples by check."""
        locate = partial(locate_in, submission)
        stopped: CodeError | WorkerEnded | None
        try:
            stopped = subject.load() if submission.entry else CodeError("returned", submission.problem)
        except WorkerEnded as ended:
            stopped = ended
        if stopped:
            findings = self._nothing_ran(runner, stopped, locate)
        else:
            findings = self._run_checks(runner, subject, locate)
        for result in findings.checks:
            result.weight = self._assignment.checks.get(result.id, 1.0)
        passed = not any(result.status in FAILING for result in findings.checks)
        report.code = CodeResult(share_passed(findings.checks), passed)
        report.checks, report.diagnosis = findings.checks, findings.diagnosis
        report.fingerprint = findings.fingerprint
        return findings.counterexamples

    def _run_checks(self, runner: Runner, subject: RemoteSubject, locate: Locate) -> Findings:
        outcomes = self._corpus.run_checks(runner, self._checks)
        if not any(outcome.went_wrong for outcome in outcomes):
            return findings_of(runner, None, outcomes, locate)
        with ReferencePool(self._catalogue(), self._server) as references:
            _rule_out_our_fault(runner, references, runner.capabilities.framework, outcomes)
            return findings_of(runner, references, outcomes, locate, subject.worker.close)

    def _nothing_ran(self, runner: Runner, event: CodeError | WorkerEnded, locate: Locate) -> Findings:
        timed_out = isinstance(event, WorkerEnded) and event.kind == "timeout"
        first = CheckResult("import", "timeout" if timed_out else "crashed", 1, "", IMPORT_CLAIM)
        describe_event(first, event, locate)
        results = [first]
        for check in self._checks:
            reason = check.why_skipped(runner.capabilities)
            message = reason or "the module could not be imported"
            results.append(CheckResult(check.id, "skipped", 0, message, check.claim))
            if not reason:
                results[-1].status, results[-1].blocked_by = "blocked", first.id
        return Findings(results)


def _rule_out_our_fault(
    runner: Runner, references: ReferencePool, flavour: str, outcomes: Sequence[CheckOutcome]
) -> None:
    """No one is accused on a case that our own reference fails."""
    for outcome in (o for o in outcomes if o.failures and o.status in ("failed", "crashed")):
        ours, check = runner.of(references[references.family.references[flavour]]), outcome.check
        try:
            violation = ours.violation(check, outcome.failures[0][0])
        except WorkerEnded as ended:
            raise HarnessError(f"In the check `{check.id}`, the {flavour} reference {ended}.") from None
        if violation:
            raise HarnessError(f"The {flavour} reference fails the check `{check.id}`: {violation.message}")


def locate_in(submission: Submission, stack: Sequence[tuple[str, int, str]]) -> Location | None:
    """The innermost line of the student's own."""
    for file, line, _ in reversed(stack):
        # The stack comes from the worker, so it must not make the judge quote some other file.
        if Path(file) in submission.origins:
            name, shown = submission.shown(file, line)
            code = linecache.getline(file, line).strip()[:200]
            linecache.clearcache()
            return Location(name, str(shown), code)
    return None
