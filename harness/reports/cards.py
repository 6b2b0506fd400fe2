"""Lays out a report's failures, one card a cause, and the arithmetic of its score."""

from typing import NamedTuple

from harness.reports import words
from harness.reports.model import Cause, CheckResult, CodeResult, Location, Pitfall, ReportData

MAX_AFFECTED = 4
UNNAMED = "No known pitfall matches."


class Card(NamedTuple):
    """What is said of one cause, or of a failure or hazard that belongs to no cause."""

    heading: str  # empty without a cause
    detail: str
    check: CheckResult | None  # None if an earlier card shows it
    lines: list[Location]
    advice: list[str]
    folded: list[str]  # about the other checks that it fails


def cards_of(report: ReportData) -> list[Card]:
    causes = report.code.causes if report.code else []
    waiting = {check.id: check for check in report.checks if words.has_own_cause(check)}
    cards = []
    for number, cause in enumerate(causes, 1):
        check = waiting.pop(cause.check, None)
        also = [waiting.pop(name) for name in cause.also if name in waiting]
        named = [pitfall for pitfall in report.diagnosis if pitfall.id == cause.id]
        folded = [f"It also fails {other.id}: {words.sentence(other.message)}" for other in also]
        folded += _affected(report, [check, *also] if check else [])
        cost = "" if cause.deduction is None else f" (-{amount(cause.deduction)})"
        detail = cause.detail or ("" if check or not cause.check else f"It shows in {cause.check}, above.")
        heading = f"Cause {number}{cost}: {cause.title}"
        cards.append(Card(heading, detail, check, cause.lines, _advice(report, check, named), folded))
    return cards + [card_of(report, check) for check in waiting.values()]


def card_of(report: ReportData, check: CheckResult) -> Card:
    named = [pitfall for pitfall in report.diagnosis if pitfall.id in check.pitfalls]
    return Card("", "", check, [], _advice(report, check, named), _affected(report, [check]))


def _advice(report: ReportData, check: CheckResult | None, named: list[Pitfall]) -> list[str]:
    """What a failure behaves like, and what to try."""
    lines = [f"It behaves like {pitfall.id}: {pitfall.title}. {pitfall.symptom}".strip() for pitfall in named]
    hints = [pitfall.hint for pitfall in named if pitfall.hint]
    if check:
        compared = check.example and (check.example.got or check.example.expected)
        sought = report.command not in ("replay", "scan")
        if compared and sought and not named and check.status == "failed":
            lines.append(UNNAMED)
        hints = hints or [check.hint]
    return lines + [f"Hint: {hint}" for hint in hints if hint]


def _affected(report: ReportData, checks: list[CheckResult]) -> list[str]:
    ids = {check.id for check in checks}
    blocked = [other.id for other in report.checks if other.blocked_by in ids and other.status != "skipped"]
    if len(blocked) > MAX_AFFECTED + 1:
        return [f"Also affects: {', '.join(blocked[:MAX_AFFECTED])} and {len(blocked) - MAX_AFFECTED} more."]
    return [f"Also affects: {', '.join(blocked)}."] if blocked else []


def amount(share: float) -> str:
    """Two decimals, or as many more as it takes for a sum to come out."""
    text = f"{share:.4f}"
    return text[:-2] + text[-2:].rstrip("0")


def deductions(code: CodeResult, whose: str = "code") -> list[tuple[str, str]]:
    """The rows of the sum that gives the code's score. Empty if nothing was deducted."""
    charged = [cause for cause in code.causes if cause.deduction is not None]
    if not charged:
        return []
    rows = [(f"-{amount(cause.deduction or 0)}", _name(cause)) for cause in charged]
    floored = sum(cause.deduction or 0 for cause in charged) > 1.00001
    total = f"the {whose}'s score" + ", which is never below 0" * floored
    return [("1.00", "to start with"), *rows, (amount(code.score), total)]


def _name(cause: Cause) -> str:
    return cause.title if cause.id == cause.check or not cause.stage else f"{cause.id}: {cause.title}"


def part_sum(report: ReportData) -> list[tuple[str, str]]:
    """The rows of the weighted mean that gives the code's score. Empty unless there are several parts."""
    if len(report.parts) < 2 or not report.code:
        return []
    rows = [(amount(part.score), f"{part.name} (weight {part.weight:g})") for part in report.parts]
    return [*rows, (amount(report.code.score), "the code's score, which is their weighted mean")]


def points(report: ReportData) -> str:
    """Empty for a report that has none."""
    if report.max_points is None:
        return ""
    return f"{round(report.score * report.max_points, 2):g} of {report.max_points:g} points"


def weighted_sum(report: ReportData) -> str:
    """Empty if one part is the whole score."""
    scores = {"code": report.code, "tests": report.mutation}
    terms = [
        f"{report.weights[part]:.4g} x {part} {amount(result.score)}"
        for part, result in scores.items()
        if result and part in report.weights
    ]
    return f"{' + '.join(terms)} = {amount(report.score)}" if len(terms) > 1 else ""
