"""Gradescope's results.json. Every text is marked as text, since the default format renders HTML.

No entry is hidden, since one that is would hide the total from the student.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from harness.grading.settings import GradingSettings
from harness.reports.model import FAILING, UNCOUNTED, CodeResult, PartResult, ReportData
from harness.reports.parts import by_part
from harness.reports.report import Report
from harness.reports.text import report_text
from harness.reports.words import mutation_summary, plain, protection_notice, sentence

Results = dict[str, Any]
MAX_OUTPUT = 100_000
_UNCONFINED = (
    "The submission could read the assignment's solution, seed and private mutants, and change this result. "
    "Grade the export again with `harness grade-class --require-confinement`."
)


def without_report(message: str, is_graded: bool) -> Results:
    """Gradescope insists on a score, so one that is not a grade says so in its text and its data."""
    return _results(0.0, message if is_graded else f"This is not a grade. {message}", [], is_graded)


def of_report(report: Report, settings: GradingSettings, unfinished: str = "") -> Results:
    """One that is `unfinished`, for that reason, has only the code part, and earns only that part's share."""
    assignment = settings.assignment
    code_share = assignment.weights.code_share
    if not unfinished and not (report.code and report.mutation):
        code_share = float(report.code is not None)
    score = round(report.score * assignment.points * (code_share if unfinished else 1), 2)
    # The tests part takes what rounding leaves, so that the parts add up.
    code_max = round(assignment.points * code_share, 2)
    code_points = min(score, round(report.code.score * code_max, 2)) if report.code else 0.0
    if not (report.mutation and report.mutation.score):
        code_points = score
    tests = list(_code_entries(report, code_points, code_max, assignment.folder.uses_references))
    if mutation := report.mutation:
        points, most = score - code_points, assignment.points - code_max
        tests.append(_entry("Tests", points, most, mutation.passed, mutation_summary(mutation)))
    remarks, text = [], report_text(replace(report, review=""))
    if unfinished:
        # Its points and its last line, the verdict, would take the code for the whole.
        text = report_text(replace(report, review="", max_points=None)).rstrip().rpartition("\n")[0]
        remarks.append(
            f"This is not a final grade: it is the code part alone, without your tests. {unfinished}"
        )
    if report.review:
        remarks.append(
            "This is not a final grade: it needs review, since the autograder may be the cause. "
            f"{sentence(report.review)} Please tell your instructor."
        )
    results = _results(score, "\n\n".join([*remarks, text]), tests, not remarks)
    unconfined = protection_notice(report)
    results["extra_data"] |= {
        "passed": report.passed and not remarks,
        "protections": report.protections,
        "warning": unconfined and f"{unconfined} {_UNCONFINED}",
        "review": plain(report.review),
    }
    return results


def staff_notice(results: Results) -> str:
    """For stdout, which Gradescope shows to the staff alone."""
    data = results["extra_data"]
    return " ".join(
        filter(None, [data.get("review") and f"Needs review: {data['review']}", data.get("warning")])
    )


def _code_entries(report: Report, earned: float, most: float, as_one: bool) -> Iterator[Results]:
    """One a part, with its share of the points."""
    if not report.code:
        return
    parts = [PartResult("Code", report.code.score, report.code.passed)] if as_one else report.parts
    weights = sum(part.weight for part in parts)
    maxima = _rounded([most * part.weight / weights for part in parts], most)
    points = _rounded([part.score * own for part, own in zip(parts, maxima, strict=True)], earned, maxima)
    for part, (_, view), own, own_most in zip(parts, by_part(report), points, maxima, strict=True):
        assert view.code
        lines = _sum(view.code, own, own_most) if view.code.scoring == "causes" else _checks(view)
        yield _entry(part.name, own, own_most, part.passed, "\n".join([*lines, *map(sentence, part.notes)]))


def _rounded(exact: Sequence[float], total: float, maxima: Sequence[float] = ()) -> list[float]:
    """To hundredths that add up to `total`. Those that rounding changed most take what it leaves."""
    cents = [round(100 * each) for each in exact]

    def claim(step: int, at: int) -> tuple[bool, bool, bool, float]:
        """No marks and full marks stay as they are, if another can change."""
        most = round(100 * maxima[at]) if maxima else math.inf
        return (
            0 <= cents[at] + step <= most,
            exact[at] > 0,
            cents[at] < most,
            step * (100 * exact[at] - cents[at]),
        )

    while left := round(100 * total) - sum(cents):
        step = 1 if left > 0 else -1
        cents[max(range(len(cents)), key=partial(claim, step))] += step
    return [each / 100 for each in cents]


def _checks(report: ReportData) -> list[str]:
    counted = [check for check in report.checks if check.status not in UNCOUNTED]
    lines = [f"{check.status}: {check.id}" for check in counted if check.status in FAILING]
    return [f"{len(counted) - len(lines)} of {len(counted)} checks passed.", *lines]


def _sum(code: CodeResult, earned: float, most: float) -> list[str]:
    """Each cause with the points that it takes, of those that are left."""
    if not code.causes:
        return ["No fault was found."] if code.passed else []
    lines, left, share = [f"{most:.2f} to start with"], most, 1.0
    for cause in code.causes:
        share -= cause.deduction or 0
        after = earned if cause is code.causes[-1] else min(left, max(earned, round(share * most, 2)))
        floor = " (the score stops at 0)" if share < -1e-9 else ""
        lines.append(f"-{left - after:.2f} {cause.title}{floor}")
        left = after
    return [*lines, f"= {earned:.2f} points"]


def _results(score: float, output: str, tests: list[Results], is_graded: bool) -> Results:
    return {
        "score": score,
        "output": plain(output)[:MAX_OUTPUT],
        "output_format": "text",
        "visibility": "visible",
        "stdout_visibility": "hidden",
        "tests": tests,
        "extra_data": {"graded": is_graded},
    }


def _entry(name: str, points: float, most: float, passed: bool, output: str) -> Results:
    return {
        "name": name,
        "status": "passed" if passed else "failed",
        "score": round(points, 2),
        "max_score": round(most, 2),
        "output": plain(output),
        "output_format": "text",
    }
