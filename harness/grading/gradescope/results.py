"""Gradescope's results.json. Every text is marked as text, since the default format renders HTML."""

from typing import Any

from harness.grading.settings import GradingSettings
from harness.reports.model import FAILING
from harness.reports.report import Report
from harness.reports.text import report_text
from harness.reports.words import mutation_summary, plain, protection_notice

Results = dict[str, Any]
MAX_OUTPUT = 100_000


def without_report(message: str, is_graded: bool) -> Results:
    """Gradescope insists on a score, so one that is not a grade says so in its text and its data."""
    return _results(0.0, message if is_graded else f"This is not a grade. {message}", [], is_graded)


def of_report(report: Report, settings: GradingSettings, is_final: bool = True) -> Results:
    """One that is not final has only the code part, and earns only that part's share."""
    assignment = settings.assignment
    code_share = assignment.weights.code / (assignment.weights.code + assignment.weights.tests)
    if is_final and not (report.code and report.mutation):
        code_share = float(report.code is not None)
    tests = []
    if report.code:
        counted = [check for check in report.checks if check.status not in ("skipped", "inconclusive")]
        lines = [f"{check.status}: {check.id}" for check in counted if check.status in FAILING]
        lines.insert(0, f"{len(counted) - len(lines)} of {len(counted)} checks passed.")
        points = assignment.points * code_share
        tests.append(_part("Code", report.code.score, points, report.code.passed, "\n".join(lines)))
    if mutation := report.mutation:
        points = assignment.points * (1 - code_share)
        tests.append(_part("Tests", mutation.score, points, mutation.passed, mutation_summary(mutation)))
    if notice := protection_notice(report):
        warning = (
            f"{notice} The submission could read the assignment's seed and private mutants, and change this "
            "result. Grade the export again with `harness grade-class --require-confinement`."
        )
        tests.append(_entry("Not confined", False, warning) | {"visibility": "hidden"})
    score = report.score * assignment.points * (1 if is_final else code_share)
    unfinished = "Grading stopped before your tests had been graded. This is the code part alone.\n\n"
    results = _results(score, ("" if is_final else unfinished) + report_text(report), tests, is_final)
    results["extra_data"] |= {"passed": report.passed and is_final, "protections": report.protections}
    return results | {"execution_time": round(report.seconds)}


def _results(score: float, output: str, tests: list[Results], is_graded: bool) -> Results:
    return {
        "score": round(score, 2),
        "output": plain(output)[:MAX_OUTPUT],
        "output_format": "text",
        "visibility": "visible",
        "stdout_visibility": "hidden",
        "tests": tests,
        "extra_data": {"graded": is_graded},
    }


def _part(name: str, share: float, points: float, passed: bool, output: str) -> Results:
    return _entry(name, passed, output) | {"score": round(share * points, 2), "max_score": round(points, 2)}


def _entry(name: str, passed: bool, output: str) -> Results:
    status = "passed" if passed else "failed"
    return {"name": name, "status": status, "output": plain(output), "output_format": "text"}
