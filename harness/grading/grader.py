"""Grades one submission: its code, its tests, and the score that they make together."""

import linecache
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, Self

import msgspec

from harness import __version__
from harness.base.errors import HarnessError, UsageError
from harness.engine.findings import Findings, describe_event, findings_of
from harness.engine.frozen_cases import FrozenCases
from harness.engine.references import ReferencePool
from harness.engine.remote_subject import LoadRequest, SubjectWorker
from harness.engine.runner import CheckOutcome, Runner
from harness.families import load_family
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission, open_submission
from harness.impls import STANDIN
from harness.reports import model
from harness.reports.model import FAILING, CheckResult, Location, MutationResult, Report, share_passed
from harness.sandbox import SUBJECT_WORKER
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.protections import probe
from harness.sandbox.server import Server
from harness.spec.case import Case, CodeError

Part = Literal["code", "tests"]


class Grader:
    """Holds a warm server, so that it can grade one submission after another."""

    def __init__(
        self,
        assignment: Assignment,
        only: Part | None = None,
        ref_deps: bool = False,
        server: Server | None = None,
    ) -> None:
        self.assignment, self._only, self._ref_deps = assignment, only, ref_deps
        self.family = load_family(assignment.family)
        if not self.family.course:
            raise UsageError(f"`{self.family.name}` has no assignment to grade. Use `harness fuzz` for it.")
        self._course = self.family.course
        self._catalogue = self.family.catalogue(assignment.mutants)
        self._catalogue.require_applicable()
        self._corpus = FrozenCases(self.family, assignment.seed)
        self._laws = [law for law in self.family.graded if assignment.checks.get(law.id, 1)]
        self._exits = ExitStack()
        self.server = server or self._exits.enter_context(Server([SUBJECT_WORKER]))
        self.counterexamples: dict[str, Case] = {}  # of the latest submission, by check

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def grade(self, path: Path) -> Report:
        started = time.monotonic()
        with open_submission(path, self._course.layout, self.assignment.flavour) as submission:
            parts = self._parts(submission)
            report = Report(
                passed=False,
                score=0.0,
                subject=submission.name,
                family=self.family.name,
                flavour=submission.flavour,
                version=__version__,
                corpus=self._corpus.hash,
                protections=probe(self.server),
                notes=list(submission.notes),
            )
            if "code" in parts:
                self._grade_code(submission, report)
            if "tests" in parts:
                from harness.grading.student_tests.grading import grade_suite

                report.mutation = grade_suite(
                    submission, self.family, self.assignment, self._catalogue, self.server
                )
        results: dict[Part, model.CodeResult | MutationResult | None] = {
            "code": report.code,
            "tests": report.mutation,
        }
        graded = [(weight, result) for part, weight in parts.items() if (result := results[part])]
        report.score = round(sum(weight * result.score for weight, result in graded) / sum(parts.values()), 4)
        report.passed = all(result.passed for _, result in graded)
        report.seconds = round(time.monotonic() - started, 2)
        return report

    def has_tests_part(self, submission: Submission) -> bool:
        return submission.flavour in self.family.mutated

    def _parts(self, submission: Submission) -> dict[Part, float]:
        """The parts to grade, with their weights."""
        has_tests_part = self.has_tests_part(submission)
        if submission.entry is None and (self._only == "code" or not submission.tests):
            raise UsageError(submission.problem)
        if self._only == "tests" and not has_tests_part:
            raise UsageError(
                f"A {submission.flavour} submission has no tests part. Leave out `--only tests`."
            )
        if self._only or not has_tests_part:
            return {self._only or "code": 1.0}
        weights: dict[Part, float] = {
            "code": self.assignment.weights.code,
            "tests": self.assignment.weights.tests,
        }
        return {part: weight for part, weight in weights.items() if weight}

    def code_of(self, submission: Submission) -> LoadRequest:
        where = {
            "module": submission.module_name,
            "path": [str(root) for root in submission.import_roots],
            "standin_first": self._ref_deps,
        }
        binding = msgspec.structs.replace(self.family.binding, framework=submission.flavour)
        return LoadRequest(where, binding, self._course.adapter, self.family.theory.signature, sealed=True)

    def _grade_code(self, submission: Submission, report: Report) -> None:
        with (
            SubjectWorker(self.server, self.assignment.limits, [submission.root]) as host,
            ReferencePool(self.family, self._catalogue, self.server) as references,
        ):
            subject = host.subject(self.code_of(submission))
            runner = self._corpus.runner(subject, submission.flavour)
            try:
                stopped = (
                    subject.load().problem if submission.entry else CodeError("returned", submission.problem)
                )
            except WorkerEnded as ended:
                findings = self._nothing_ran(runner, submission, ended)
            else:
                findings = (
                    self._nothing_ran(runner, submission, stopped)
                    if stopped
                    else self._run_checks(runner, host, references, submission)
                )
        for check in findings.checks:
            check.weight = self.assignment.checks.get(check.id, 1.0)
        passed = not any(check.status in FAILING for check in findings.checks)
        report.code = model.CodeResult(share_passed(findings.checks), passed)
        report.checks, report.diagnosis = findings.checks, findings.diagnosis
        report.fingerprint, self.counterexamples = findings.fingerprint, findings.counterexamples
        if not passed and not self._ref_deps and _brings_an_engine(submission):
            report.notes.append(
                "This ran on your own tinyllm modules. To rule them out, grade with --ref-deps."
            )

    def _run_checks(
        self, runner: Runner, host: SubjectWorker, references: ReferencePool, submission: Submission
    ) -> Findings:
        outcomes = list(self._corpus.run_checks(runner, self._laws))
        _rule_out_our_fault(runner, references, submission.flavour, outcomes)
        return findings_of(
            runner, references, outcomes, lambda stack: locate_in(submission, stack), host.close
        )

    def _nothing_ran(
        self, runner: Runner, submission: Submission, event: CodeError | WorkerEnded
    ) -> Findings:
        timed_out = isinstance(event, WorkerEnded) and event.kind == "timeout"
        first = CheckResult(
            "import", "timeout" if timed_out else "crashed", 1, "", "The module can be imported."
        )
        describe_event(first, event, lambda stack: locate_in(submission, stack))
        checks = [first]
        for law in self._laws:
            if reason := law.why_skipped(runner.capabilities):
                checks.append(CheckResult(law.id, "skipped", 0, reason, law.claim))
            else:
                checks.append(
                    CheckResult(
                        law.id,
                        "blocked",
                        0,
                        "the module could not be imported",
                        law.claim,
                        blocked_by="import",
                    )
                )
        return Findings(checks)


def _rule_out_our_fault(
    runner: Runner, references: ReferencePool, flavour: str, outcomes: Sequence[CheckOutcome]
) -> None:
    """No one is accused on a case that our own reference fails."""
    for outcome in outcomes:
        if outcome.failures and outcome.status in ("failed", "crashed"):
            try:
                violation = runner.of(references.reference(flavour)).violation(
                    outcome.law, outcome.failures[0][0]
                )
            except WorkerEnded as ended:
                raise HarnessError(
                    f"In the check `{outcome.law.id}`, the {flavour} reference {ended}."
                ) from None
            if violation:
                raise HarnessError(
                    f"The {flavour} reference fails the check `{outcome.law.id}`: {violation.message}"
                )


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


def _brings_an_engine(submission: Submission) -> bool:
    ours = {path.relative_to(STANDIN): path for path in STANDIN.rglob("*.py")}
    theirs = ((root / name, path) for root in submission.import_roots for name, path in ours.items())
    return any(own.is_file() and own.read_bytes() != path.read_bytes() for own, path in theirs)
