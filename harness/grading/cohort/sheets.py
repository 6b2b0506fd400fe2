"""The class's grades as CSV: one sheet to read, and one for Canvas to import."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from harness.grading.assignment import Assignment
from harness.grading.cohort.hand_in import HandIn
from harness.grading.cohort.result import Status, StoredResult
from harness.grading.cohort.submitters import Submitter
from harness.grading.intake.names import printable

_BEFORE_PARTS = ("submission", "score", "passed", "points", "code", "tests")
_AFTER_PARTS = ("pitfalls", "status", "cause", "name", "id", "sid", "email", "late", "feedback")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # and their full-width forms


@dataclass(frozen=True)
class GradeRow:
    """What the sheets need of a result. Whole reports would make memory grow with the class."""

    status: Status
    cause: str
    score: float | None
    passed: bool | None
    code: float | None = None
    tests: float | None = None
    pitfalls: str = ""
    feedback: str = ""
    parts: tuple[float, ...] = ()  # their scores, if the code was graded

    @classmethod
    def of(cls, result: StoredResult, feedback: str) -> "GradeRow":
        report = result.report
        if report is None:
            return cls(result.status, result.cause, None, None)
        return cls(
            result.status,
            result.cause,
            report.score,
            report.passed,
            report.code.score if report.code else None,
            round(report.mutation.score, 4) if report.mutation else None,
            " ".join(dict.fromkeys(pitfall.id for pitfall in report.diagnosis)),
            feedback,
            tuple(part.score for part in report.parts),
        )

    def part_scores(self, count: int) -> Sequence[float | None]:
        has_nothing = self.status in ("no code", "unreadable")
        return self.parts[:count] or [0.0 if has_nothing else None] * count

    def points(self, out_of: float) -> float | None:
        return None if self.score is None else round(self.score * out_of, 2)

    def final_points(self, out_of: float) -> float | None:
        """What may be uploaded: a score that needs review may not."""
        return None if self.status == "needs review" else self.points(out_of)


def grades_csv(rows: Iterable[tuple[HandIn, GradeRow]], assignment: Assignment) -> bytes:
    parts = [] if assignment.folder.uses_references else [_column(p.name) for p in assignment.folder.parts]
    lines = [
        (
            *(hand_in.name, row.score, row.passed, row.points(assignment.points), row.code, row.tests),
            *row.part_scores(len(parts)),
            *(row.pitfalls, row.status, row.cause, *astuple(who), hand_in.late, row.feedback),
        )
        for hand_in, row in rows
        for who in hand_in.submitters or [Submitter()]
    ]
    text = _csv([(*_BEFORE_PARTS, *parts, *_AFTER_PARTS), *lines])
    # Excel misreads UTF-8 that has no mark, and a script is better off without one it does not need.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _column(part: str) -> str:
    """No part's name has brackets, so this one is free."""
    return f"{part} (part)" if part.lower() in (*_BEFORE_PARTS, *_AFTER_PARTS) else part


def canvas_csv(rows: Iterable[tuple[HandIn, GradeRow]], assignment: Assignment) -> bytes:
    column = assignment.title + ("" if assignment.canvas_id is None else f" ({assignment.canvas_id})")
    lines: list[Sequence[object]] = [
        ("Student", "ID", "SIS User ID", "SIS Login ID", "Section", column),
        ("Points Possible", "", "", "", "", assignment.points),
    ]
    for hand_in, row in rows:
        for who in hand_in.submitters or [Submitter()]:
            # Any other id would give the grade to the user whose id is its leading digits.
            user_id = who.platform_id if hand_in.platform == "canvas" and not hand_in.anonymous else ""
            name = hand_in.name if hand_in.anonymous else who.name or hand_in.name
            lines.append((name, user_id, who.sid, "", "", row.final_points(assignment.points)))
    return _csv(lines).encode()


def _csv(lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in line] for line in lines)
    return text.getvalue()


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return str(value)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
    parts = printable(" ".join(value.split())).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
