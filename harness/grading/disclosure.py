"""Turns a full report into the one that its student may read."""

import re

from harness.grading.assignment import Assignment
from harness.reports.report import Report

HIDDEN_TITLE = "a pitfall from your instructor's own list"
# A built-in hint's last sentence may offer another binding, which is no student's to change.
_BINDING_ADVICE = re.compile(r"(?<=\.) If (?:(?!\. ).)*(?:the binding|\[options\]).*")


def for_student(report: Report, assignment: Assignment) -> Report:
    """Changes the data itself, so that no format can show what the feedback level hides."""
    report.title, report.max_points = assignment.title, assignment.points
    for pitfall in (each for each in report.diagnosis if not each.private):
        pitfall.hint = _BINDING_ADVICE.sub("", pitfall.hint)
    if assignment.feedback in ("name", "diff"):
        return report
    for number, pitfall in enumerate((each for each in report.diagnosis if each.private), 1):
        real, pitfall.id = pitfall.id, f"private {number}"  # with a space, it is no mutant's id
        pitfall.title, pitfall.symptom = HIDDEN_TITLE, ""
        if assignment.feedback == "count":
            pitfall.hint = ""
        for check in report.checks:
            check.pitfalls = [pitfall.id if name == real else name for name in check.pitfalls]
        for part in report.parts:
            part.diagnosis = [pitfall.id if name == real else name for name in part.diagnosis]
        for cause in report.code.causes if report.code else ():
            if cause.id == real:
                cause.id, cause.title = pitfall.id, HIDDEN_TITLE
    return report
