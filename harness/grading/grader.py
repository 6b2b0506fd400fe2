"""Grades one submission: its code, its tests, and the score that they make together."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path

import msgspec

from harness.base.closing import Closing
from harness.base.errors import HarnessError, UsageError
from harness.base.installation import VERSION
from harness.calling import SUBJECT_WORKER
from harness.calling.backends import BUNDLED, FRAMEWORKS
from harness.calling.call_spec import capabilities_of
from harness.calling.loading import CodeLocation
from harness.calling.messages import Load
from harness.engine.frozen_cases import FrozenCases
from harness.engine.remote_subject import RemoteSubject, SubjectWorker
from harness.engine.runner import Runner
from harness.grading.code.grading import CodeGrader
from harness.grading.disclosure import for_student
from harness.grading.intake.submission import Submission, open_submission
from harness.grading.preloads import slow_imports
from harness.grading.review.reasons import why_review
from harness.grading.settings import GradingSettings
from harness.mutants.catalogue import Catalogue, load_catalogue
from harness.reports.report import Report
from harness.sandbox.protections import probe, require
from harness.sandbox.removing import remove
from harness.sandbox.retrying import undisturbed
from harness.sandbox.server import Server
from harness.spec import Case


class NothingToGrade(UsageError):
    """The submission lacks the part that was asked for. That is the student's to fix, and earns 0."""


class Grader(Closing):
    """Grades one submission after another, on a warm server."""

    def __init__(self, settings: GradingSettings, server: Server | None = None) -> None:
        self.assignment, self._only, self._ref_deps = settings.assignment, settings.only, settings.ref_deps
        self._require_confinement, assignment = settings.require_confinement, settings.assignment
        self.folder = assignment.folder
        self.family = self.folder.family
        if assignment.mutants:
            self._catalogue.require_applicable()
        self._corpus = FrozenCases(self.family, self.folder.cases, assignment.seed)
        self._exits = ExitStack()
        self.server = server or self._exits.enter_context(Server([SUBJECT_WORKER]))
        self._code = CodeGrader(assignment, self._corpus, lambda: self._catalogue, self.server)
        self.counterexamples: dict[str, Case] = {}  # of the latest submission, by check

    @cached_property
    def _catalogue(self) -> Catalogue:
        return load_catalogue(self.family, self.assignment.mutants)

    def close(self) -> None:
        self._exits.close()

    def open(self, path: Path) -> AbstractContextManager[Submission]:
        return open_submission(path, self.folder.layout, self.assignment.flavour)

    def grade(self, path: Path) -> Report:
        """Raises HarnessError if the machine keeps disturbing the work."""
        return undisturbed(lambda: self._attempt(path), self.server, self.assignment.limits)

    def _attempt(self, path: Path) -> Report:
        started = time.monotonic()
        if self._require_confinement:
            require(probe(self.server))
        with self.open(path) as submission:
            parts = self._parts(submission)
            self.server.forget_preloads()
            self.server.preload(slow_imports(submission, with_tests="tests" in parts))
            report = Report(
                passed=False,
                score=0.0,
                subject=submission.name,
                family=self.family.name,
                flavour=submission.flavour,
                version=VERSION,
                corpus=self._corpus.hash,
                protections=probe(self.server),
                notes=list(submission.notes),
            )
            if "code" in parts:
                self._grade_code(submission, report)
            if "tests" in parts:
                from harness.grading.student_tests.grading import grade_suite

                report.mutation = grade_suite(submission, self.assignment, self._catalogue, self.server)
            report.review = why_review(report, submission, self.folder.layout, self.server)
        graded = [
            (weight, result)
            for part, weight in parts.items()
            if (result := report.code if part == "code" else report.mutation)
        ]
        report.score = round(sum(weight * result.score for weight, result in graded) / sum(parts.values()), 4)
        report.passed = all(result.passed for _, result in graded)
        report.seconds = round(time.monotonic() - started, 2)
        report.weights = {part: weight / sum(parts.values()) for part, weight in parts.items()}
        return for_student(report, self.assignment)

    def has_tests_part(self, submission: Submission) -> bool:
        return submission.flavour in self.family.mutated

    def _parts(self, submission: Submission) -> dict[str, float]:
        """The parts to grade, with their weights."""
        has_tests_part = self.has_tests_part(submission)
        if submission.entry is None and (self._only == "code" or not submission.tests):
            raise NothingToGrade(submission.problem)
        if self._only == "tests" and not has_tests_part:
            raise NothingToGrade(
                f"A {submission.flavour} submission has no tests part. Leave out `--only tests`."
            )
        if self._only or not has_tests_part:
            return {self._only or "code": 1.0}
        weights = msgspec.structs.asdict(self.assignment.weights)
        return {part: weight for part, weight in weights.items() if weight}

    @contextmanager
    def running(self, submission: Submission) -> Iterator[tuple[Runner, RemoteSubject]]:
        """The submission's code, in a confined worker. It may write beside its own files."""
        path, spec = tuple(map(str, submission.import_roots)), self.folder.spec
        start_in = str(submission.start_in or "")
        location = CodeLocation(
            submission.module_name, path=path, bundled_first=self._ref_deps, start_in=start_in
        )
        load = Load(location, submission.flavour, spec, self.family.subject_class_for(spec), sealed=True)
        capabilities = capabilities_of(spec, FRAMEWORKS[submission.flavour])
        with (
            _restoring(submission),
            SubjectWorker(self.server, self.assignment.limits, writable=[submission.root]) as worker,
        ):
            subject = worker.subject(load)
            yield Runner.bounded(self._corpus.oracle, capabilities, subject, self.folder.rules), subject

    def _grade_code(self, submission: Submission, report: Report) -> None:
        with self.running(submission) as (runner, subject):
            self.counterexamples = self._code.grade(submission, runner, subject, report)
        passed = report.code and report.code.passed
        if not passed and not self._ref_deps and (library := _own_library(submission)):
            report.notes.append(
                f"This ran on your own {library} modules. To rule them out, grade with --ref-deps."
            )


@contextmanager
def _restoring(submission: Submission) -> Iterator[None]:
    """Undoes what the code does to the files that were handed in, before the tests read them."""
    originals = {path: path.read_bytes() for path in submission.origins}
    yield
    if not submission.root.is_dir():
        raise HarnessError("The working copy of the submission was removed from the temporary folder.")
    for path, data in originals.items():
        if not path.is_file() or path.read_bytes() != data:
            remove(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def _own_library(submission: Submission) -> str:
    """The bundled framework, if any, of which the submission brings its own version."""
    for name, home in BUNDLED.items():
        for ours, root in product(home.rglob("*.py"), submission.import_roots):
            if (own := root / ours.relative_to(home)).is_file() and own.read_bytes() != ours.read_bytes():
                return name
    return ""
