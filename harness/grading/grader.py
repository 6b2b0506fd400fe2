"""Grades one submission: its code, its tests, and the score that they make together."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.base.closing import Closing
from harness.base.errors import UsageError
from harness.base.installation import VERSION
from harness.calling import SUBJECT_WORKER
from harness.calling.backends import BUNDLED
from harness.grading.code.combining import add_parts, joined
from harness.grading.code.grading import CodeGrader, PartGrade
from harness.grading.disclosure import for_student
from harness.grading.intake.submission import Submission, open_submission
from harness.grading.part import Part
from harness.grading.preloads import slow_imports
from harness.grading.review.reasons import why_review
from harness.grading.settings import GradingSettings
from harness.reports.report import Report
from harness.sandbox.protections import probe, require
from harness.sandbox.retrying import undisturbed
from harness.sandbox.server import Server
from harness.spec import Case

if TYPE_CHECKING:
    from harness.grading.student_tests.graded_code import GradedCode


class NothingToGrade(UsageError):
    """The submission lacks the part that was asked for. That is the student's to fix, and earns 0."""


class Grader(Closing):
    """Grades one submission after another, on a warm server."""

    def __init__(self, settings: GradingSettings, server: Server | None = None) -> None:
        self.assignment, self._only, self._ref_deps = settings.assignment, settings.only, settings.ref_deps
        self._require_confinement, assignment = settings.require_confinement, settings.assignment
        self.folder = assignment.folder
        self._tested: GradedCode | None = None  # the solution, if students' tests are graded on it
        if self.folder.solution and assignment.mutant_folders and self._only != "code":
            from harness.grading.student_tests.graded_code import of_solution

            tested = of_solution(assignment, self.folder.solution)
            self._tested = tested if tested.has_counted_mutants else None
        with ExitStack() as exits:
            self.server = server or exits.enter_context(Server([SUBJECT_WORKER]))
            self.server.hide(
                self.folder.private if self.folder.solution and self.folder.solution.private else ()
            )
            self.code = {
                part: CodeGrader(assignment, part, self.server, self._ref_deps) for part in self.folder.parts
            }
            if assignment.mutants and self.folder.uses_references:
                self.code[self.folder.parts[0]].catalogue.require_applicable()
            self._exits = exits.pop_all()
        self.counterexamples: dict[Part, dict[str, Case]] = {}  # of the latest submission, by check

    def close(self) -> None:
        self._exits.close()

    def open(self, path: Path, part: Part | None = None) -> AbstractContextManager[Submission]:
        """A working copy in which a part, by default the first, can be imported."""
        part = part or self.folder.parts[0]
        return open_submission(path, part.layout, self.assignment.flavour_of(part))

    @contextmanager
    def open_parts(self, path: Path) -> Iterator[dict[Part, Submission]]:
        """Each has its own copy, so that nothing one part does reaches another."""
        with ExitStack() as copies:
            yield {part: copies.enter_context(self.open(path, part)) for part in self.folder.parts}

    def grade(self, path: Path) -> Report:
        """Raises HarnessError if the machine keeps disturbing the work."""
        return for_student(self.full_report(path), self.assignment)

    def full_report(self, path: Path) -> Report:
        """With what only the instructor may read."""
        return undisturbed(lambda: self._attempt(path), self.server, self.assignment.worker_limits)

    def _attempt(self, path: Path) -> Report:
        started = time.monotonic()
        if self._require_confinement:
            require(probe(self.server))
        with self.open_parts(path) as copies:
            main = next((part for part in copies if copies[part].entry), self.folder.parts[0])
            submission = copies[main]
            weights = self._weights(submission)
            self.server.forget_preloads()
            self.server.preload(slow_imports(submission, with_tests="tests" in weights))
            corpus = joined([code.corpus.hash for code in self.code.values()])
            report = Report(
                passed=False,
                score=0.0,
                subject=submission.name,
                family="+".join(dict.fromkeys(part.family.name for part in copies)),
                flavour=submission.flavour,
                version=VERSION,
                corpus=corpus + "+seed" * bool(self.assignment.seed),
                protections=probe(self.server),
                notes=list(dict.fromkeys(note for each in copies.values() for note in each.notes)),
            )
            if "code" in weights:
                self._grade_code(path, copies, report)
            if "tests" in weights:
                from harness.grading.student_tests.graded_code import of_references
                from harness.grading.student_tests.grading import grade_suite

                tested = self._tested or of_references(
                    self.assignment, self.code[main].catalogue, submission.flavour
                )
                report.mutation = grade_suite(submission, self.assignment, tested, self.server)
            report.review = why_review(report, copies, self.server)
        results = {"code": report.code, "tests": report.mutation}
        graded = [(weight, result) for name, weight in weights.items() if (result := results[name])]
        total = sum(weights.values())
        report.score = round(sum(weight * result.score for weight, result in graded) / total, 4)
        report.passed = all(result.passed for _, result in graded)
        report.seconds = round(time.monotonic() - started, 2)
        report.weights = {name: weight / total for name, weight in weights.items()}
        return report

    def has_tests_part(self, submission: Submission) -> bool:
        if not self.folder.uses_references:
            return self._tested is not None
        return submission.flavour in self.folder.parts[0].family.mutated

    def _weights(self, submission: Submission) -> dict[str, float]:
        """Of the code and of the tests, as far as they are graded."""
        has_tests_part = self.has_tests_part(submission)
        has_tests = submission.tests and (has_tests_part or self.folder.uses_references)
        if submission.entry is None and (self._only == "code" or not has_tests):
            raise NothingToGrade(submission.problem)
        if self._only == "tests" and not has_tests_part and not self.folder.uses_references:
            lacks = "no mutant that counts" if self.folder.solution else "no solution to run them on"
            raise UsageError(f"This assignment grades no tests: it has {lacks}. Leave out `--only tests`.")
        if self._only == "tests" and not has_tests_part:
            raise NothingToGrade(
                f"A {submission.flavour} submission has no tests part. Leave out `--only tests`."
            )
        if self._only or not has_tests_part:
            return {self._only or "code": 1.0}
        weights = msgspec.structs.asdict(self.assignment.weights)
        return {name: weight for name, weight in weights.items() if weight}

    def _grade_code(self, path: Path, copies: Mapping[Part, Submission], report: Report) -> None:
        grades: dict[Part, PartGrade] = {}
        wrong: dict[Part, Submission] = {}
        for part, submission in copies.items():
            grades[part] = own = self.code[part].grade(submission)
            if not own.code.passed:
                helped = self._with_stand_ins(path, part, submission, wrong) if wrong else None
                if helped and (helped.code.passed, helped.code.score) > (False, own.code.score):
                    grades[part] = helped
            if not grades[part].code.passed:
                wrong[part] = submission
        add_parts(report, grades)
        self.counterexamples = {part: grade.findings.counterexamples for part, grade in grades.items()}
        passed = report.code and report.code.passed
        if not passed and not self._ref_deps and (library := _own_library(next(iter(copies.values())))):
            report.notes.append(
                f"This ran on your own {library} modules. To rule them out, grade with --ref-deps."
            )

    def _with_stand_ins(
        self, path: Path, part: Part, submission: Submission, wrong: Mapping[Part, Submission]
    ) -> PartGrade | None:
        """The part again, with the solution's version of each wrong earlier part that it uses."""
        from harness.grading.code import standing_in

        solution = self.folder.solution if self.assignment.stand_in else None
        if not solution or not (used := standing_in.parts_used(part, submission, list(wrong))):
            return None
        with self.open(path, part) as copy:
            standing_in.put_in(copy, part, {each: wrong[each] for each in used})
            grade = self.code[part].grade(copy, standing_in.modules_for(solution, used, self.folder.parts))
        return standing_in.as_stood_in(grade, used, solution.private)


def _own_library(submission: Submission) -> str:
    """The bundled framework, if any, of which the submission brings its own version."""
    for name, home in BUNDLED.items():
        for ours, root in product(home.rglob("*.py"), submission.import_roots):
            if (own := root / ours.relative_to(home)).is_file() and own.read_bytes() != ours.read_bytes():
                return name
    return ""
