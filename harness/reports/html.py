"""Reports as web pages: one file each, with no script and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from harness.reports import words
from harness.reports.model import CAUGHT, HeatMap, MutationResult, Number, ReportData

BINS = 10
VISIBLE_GAP = 1e-3  # between two weights; a smaller one does not show in a heat map's digits


class ClassEntry(NamedTuple):
    """One submission on the class page."""

    submission: str
    report: ReportData | None
    cause: str = ""  # why there is no report
    link: str | None = None  # the path of the student's page from the class page, not yet quoted


def report_page(report: ReportData) -> str:
    return _templates().get_template("report.jinja").render(report=report)


def class_page(title: str, entries: Iterable[ClassEntry], left_out: Iterable[tuple[str, str]] = ()) -> str:
    """Reads `entries` once, and keeps one short row of each. `left_out` has paths, with reasons."""
    tally = _Tally()
    for entry in entries:
        tally.add(entry)
    return _templates().get_template("class.jinja").render(title=title, tally=tally, left_out=list(left_out))


class _Row(NamedTuple):
    submission: str
    link: str
    cause: str
    score: float | None = None
    passed: bool = False
    code: float | None = None
    tests: float | None = None
    pitfalls: tuple[str, ...] = ()


@dataclass
class _Tally:
    rows: list[_Row] = field(default_factory=list)
    bins: list[int] = field(default_factory=lambda: [0] * BINS)
    pitfalls: Counter[tuple[str, str]] = field(default_factory=Counter)  # by id and title
    missed: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by id, title and tier
    suites: int = 0  # with a test that counts: a missing suite says nothing about what tests miss
    alike: dict[str, tuple[list[str], list[_Row]]] = field(default_factory=dict)  # by fingerprint

    def add(self, entry: ClassEntry) -> None:
        report = entry.report
        row = _Row(entry.submission, quote(entry.link or "", errors="replace"), entry.cause)
        if report is None:
            self.rows.append(row)
            return
        row = row._replace(
            score=report.score,
            passed=report.passed,
            code=report.code.score if report.code else None,
            tests=report.mutation.score if report.mutation else None,
            pitfalls=tuple(pitfall.id for pitfall in report.diagnosis),
        )
        self.rows.append(row)
        self.bins[min(int(round(report.score * BINS, 6)), BINS - 1)] += 1
        self.pitfalls.update((pitfall.id, pitfall.title) for pitfall in report.diagnosis)
        if report.mutation and report.mutation.valid_tests:
            self.suites += 1
            missed = (mutant for mutant in report.mutation.mutants if mutant.status not in CAUGHT)
            self.missed.update((mutant.id, mutant.title, mutant.tier) for mutant in missed)
        if report.fingerprint:
            unnamed = [
                f"{check.id}: {words.sentence(check.message)}"
                for check in filter(words.has_own_cause, report.checks)
                if not check.pitfalls and check.status != "hazard"
            ]
            self.alike.setdefault(report.fingerprint, (unnamed, []))[1].append(row)

    @property
    def scores(self) -> list[float]:
        return sorted(row.score for row in self.rows if row.score is not None)

    @property
    def groups(self) -> list[tuple[list[str], list[_Row]]]:
        """The failures and members of each group of two or more, largest first."""
        return sorted((g for g in self.alike.values() if len(g[1]) > 1), key=lambda group: -len(group[1]))


class _Cell(NamedTuple):
    text: str
    shade: float
    padding: bool
    differs: bool


def _heat_maps(weights: HeatMap) -> dict[str, list[list[_Cell]]]:
    def cell(value: Number, expected: Number, readable: bool) -> _Cell:
        if isinstance(value, str) or isinstance(expected, str):
            return _Cell(words.number(value, 3), 0.0, not readable, value != expected)
        differs = abs(value - expected) > (VISIBLE_GAP if readable else 0)
        return _Cell(words.number(value, 3), round(min(max(value, 0.0), 1.0), 3), not readable, differs)

    return {
        name: [list(map(cell, *row)) for row in zip(shown, weights.expected, weights.readable, strict=False)]
        for name, shown in (("Expected", weights.expected), ("Actual", weights.got))
    }


def _killers(mutation: MutationResult) -> list[str]:
    return list(dict.fromkeys(test for mutant in mutation.mutants for test in mutant.killed_by))


def _visible(value: object) -> object:
    return words.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(words=words, heat_maps=_heat_maps, killers=_killers, CAUGHT=CAUGHT)
    environment.filters["score"] = "{:.2f}".format
    return environment
