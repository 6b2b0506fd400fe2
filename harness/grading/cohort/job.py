"""What a process of the pool does for one submission. It writes nothing to the output folder."""

import atexit
import copy
import hashlib
import traceback
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness.base.errors import HarnessError, UsageError
from harness.grading.cohort.result import Status, StoredResult
from harness.grading.disclosure import for_student
from harness.grading.grader import Grader, NothingToGrade
from harness.grading.settings import GradingSettings
from harness.grading.student_tests.feedback import revealed
from harness.reports.html import report_page
from harness.reports.json_file import report_json
from harness.reports.report import Report
from harness.reports.words import place


@dataclass(frozen=True)
class GradingJob:
    """One submission, to be graded in a process of the pool."""

    settings: GradingSettings
    settings_digest: str
    name: str
    path: Path | None  # None when the work was refused before it could be unpacked
    known: StoredResult | None  # that refusal, or the stored result


@dataclass(frozen=True)
class FinishedJob:
    """A job's result, with the student's feedback files."""

    result: StoredResult
    feedback: dict[str, str]  # by file suffix
    is_reused: bool = False


_graders: list[Grader] = []  # this process's one, kept warm from job to job


@atexit.register
def _close_grader() -> None:
    while _graders:
        _graders.pop().close()


def run_job(job: GradingJob) -> FinishedJob:
    """Raises HarnessError when a retry may help, and UsageError when no one can be graded."""
    try:
        result = _result(job, _grader(job.settings))
        feedback = _feedback(result.report, job.settings) if result.report else {}
        return FinishedJob(result, feedback, is_reused=result is job.known and job.path is not None)
    except UsageError:
        raise
    except Exception as error:
        _close_grader()
        if isinstance(error, HarnessError):
            raise
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise HarnessError(f"{error!r} at {Path(frame.filename).name}:{frame.lineno}") from error


def _grader(settings: GradingSettings) -> Grader:
    if not _graders:
        assignment = settings.assignment
        if assignment.feedback != "diff":  # the class page needs the names that students may not see
            assignment = msgspec.structs.replace(assignment, feedback="name")
        _graders.append(Grader(GradingSettings(assignment, settings.only, settings.ref_deps)))
    return _graders[0]


def _result(job: GradingJob, grader: Grader) -> StoredResult:
    if job.path is None:
        assert job.known is not None
        return job.known
    try:
        with grader.open_parts(job.path) as copies:
            digests = " ".join(each.digest for each in copies.values())
            submission = min(copies.values(), key=lambda each: not each.entry)
            key = hashlib.sha256(f"{job.settings_digest} {digests}".encode()).hexdigest()
    except UsageError as error:
        return StoredResult.zero(job.name, "unreadable", str(error))
    if job.known and job.known.key == key and job.known.report and not job.known.report.review:
        was_confined = all(job.known.report.protections.values())
        if was_confined or not job.settings.require_confinement:
            return job.known
    try:
        report = grader.grade(job.path)
    except NothingToGrade as error:
        return StoredResult.zero(job.name, "no code", submission.problem or str(error))
    except UsageError as error:  # such as a framework being absent, which no student can fix
        return StoredResult.error(job.name, str(error))
    report.subject = job.name
    of_tests = report.mutation.cause if report.mutation else ""
    cause = report.review or submission.problem or _first_stoppage(report) or of_tests
    status: Status = "needs review" if report.review else "no code" if submission.problem else "graded"
    return StoredResult(submission=job.name, status=status, cause=cause, key=key, report=report)


def _first_stoppage(report: Report) -> str:
    """Why the code did not run to its end, if it did not."""
    for check in report.checks:
        if check.status in ("crashed", "timeout"):
            where = f" ({place(check.location)})" if check.location else ""
            return f"{check.part}: " * bool(check.part) + check.message + where
    return ""


def _feedback(report: Report, settings: GradingSettings) -> dict[str, str]:
    report = for_student(copy.deepcopy(report), settings.assignment)
    if report.mutation:
        report.mutation.mutants = revealed(report.mutation.mutants, settings.assignment.feedback)
    return {"json": report_json(report), "html": report_page(report)}
