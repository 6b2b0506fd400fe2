"""Counts what a class's reports have in common, for the class page."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from harness.mutants.mutant import TIERS
from harness.reports import words
from harness.reports.model import CAUGHT, ReportData
from harness.reports.parts import by_part

BINS = 10


class ClassEntry(NamedTuple):
    """One submission on the class page."""

    submission: str
    report: ReportData | None
    cause: str = ""  # why there is no report, or why the code or the tests did not run
    link: str | None = None  # the path of the student's page from the class page, not yet quoted
    status: str = ""  # of its row in the sheet


class _Row(NamedTuple):
    submission: str
    link: str
    cause: str
    status: str
    score: float | None = None
    code: float | None = None
    tests: float | None = None
    causes: tuple[str, ...] = ()
    parts: tuple[float, ...] = ()


@dataclass
class PartTally:
    """One part of an assignment that has several, over the submissions whose code was graded."""

    graded: int = 0
    passed: int = 0
    total: float = 0.0
    pitfalls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by id and title


@dataclass
class ClassTally:
    """Keeps one short row of each entry."""

    rows: list[_Row] = field(default_factory=list)
    attention: list[_Row] = field(default_factory=list)  # each with the reason as its cause
    bins: list[int] = field(default_factory=lambda: [0] * BINS)
    pitfalls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by id and title
    parts: dict[str, PartTally] = field(default_factory=dict)
    missed: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by id, title and tier
    suites: int = 0  # with a test that counts: a missing suite says nothing about what tests miss
    alike: dict[str, tuple[list[str], list[_Row]]] = field(default_factory=dict)  # by fingerprint

    def add(self, entry: ClassEntry) -> None:
        report, link = entry.report, quote(entry.link or "", errors="replace")
        row = _Row(entry.submission, link, entry.cause, entry.status or "ungraded")
        if report:
            row = row._replace(
                status="needs review" if report.review else words.verdict(report).lower(),
                score=report.score,
                code=report.code.score if report.code else None,
                tests=report.mutation.score if report.mutation else None,
                causes=tuple(
                    f"{part.name}: {cause}" if part else cause
                    for part, view in by_part(report)
                    for cause in _causes(view)
                ),
                parts=tuple(part.score for part in report.parts),
            )
            self._count(report, row)
        self.rows.append(row)
        if reason := _why_look(entry):
            self.attention.append(row._replace(cause=reason))

    def _count(self, report: ReportData, row: _Row) -> None:
        self.bins[min(int(round(report.score * BINS, 6)), BINS - 1)] += 1
        for part, view in by_part(report):
            pitfalls = self.parts.setdefault(part.name, PartTally()).pitfalls if part else self.pitfalls
            pitfalls.update((pitfall.id, pitfall.title) for pitfall in view.diagnosis)
            if part:
                tally = self.parts[part.name]
                tally.graded += 1
                tally.passed += part.passed
                tally.total += part.score
        if report.mutation and report.mutation.valid_tests:
            self.suites += 1
            missed = (mutant for mutant in report.mutation.mutants if mutant.status not in CAUGHT)
            self.missed.update((mutant.id, mutant.title, mutant.tier) for mutant in missed)
        if report.fingerprint:
            unnamed = [
                f"{check.part}, " * bool(check.part) + f"{check.id}: {words.sentence(check.message)}"
                for check in filter(words.has_own_cause, report.checks)
                if not check.pitfalls and check.status != "hazard"
            ]
            self.alike.setdefault(report.fingerprint, (unnamed, []))[1].append(row)

    @property
    def most_urgent_first(self) -> list[_Row]:
        """Those whose grade is not settled come before those that merely got 0 for a part."""
        return sorted(self.attention, key=lambda row: row.status not in ("error", "needs review"))

    @property
    def missed_by_tier(self) -> list[tuple[tuple[str, str, str], int]]:
        return sorted(self.missed.most_common(), key=lambda item: TIERS.index(item[0][2]))

    @property
    def scores(self) -> list[float]:
        return sorted(row.score for row in self.rows if row.score is not None)

    @property
    def groups(self) -> list[tuple[list[str], list[_Row]]]:
        """The failures and members of each group of two or more, largest first."""
        return sorted((g for g in self.alike.values() if len(g[1]) > 1), key=lambda group: -len(group[1]))


def _causes(report: ReportData) -> tuple[str, ...]:
    named = [pitfall.id for pitfall in report.diagnosis]
    return *named, *(c.title for c in (report.code.causes if report.code else ()) if c.id not in named)


def _why_look(entry: ClassEntry) -> str:
    """Empty for a grade that speaks for itself."""
    if not (report := entry.report):
        return entry.cause or "There is no report."
    if report.review or entry.cause:
        return report.review or entry.cause
    if report.code and not report.code.score:
        return f"The code got 0: {'; '.join(dict.fromkeys(_causes(report))) or 'every check failed'}."
    if report.mutation and not report.mutation.valid_tests:
        return f"The tests got 0. {report.mutation.message}"
    return ""
