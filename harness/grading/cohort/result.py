"""One submission's result. Its JSON is a stored format: add keys, with defaults, and never change one."""

from typing import Literal

import msgspec

from harness.reports.report import Report

FORMAT = 1
# `no code` and `unreadable` are the student's to fix. `error` is not, and has no score.
# `needs review` has a provisional score: the grader's environment may be to blame. It is never reused.
Status = Literal["graded", "needs review", "no code", "unreadable", "error"]


class StoredResult(msgspec.Struct, kw_only=True):
    """One submission's status and report, as the output folder keeps them."""

    format: int = FORMAT
    submission: str
    status: Status
    cause: str = ""
    key: str = ""  # a hash of all that the report depends on; empty for a result that is never reused
    report: Report | None = None

    @classmethod
    def zero(cls, submission: str, status: Status, cause: str) -> "StoredResult":
        report = Report(passed=False, score=0.0, subject=submission, notes=[cause])
        return cls(submission=submission, status=status, cause=cause, report=report)

    @classmethod
    def error(cls, submission: str, cause: str) -> "StoredResult":
        return cls(submission=submission, status="error", cause=cause)
