"""Reports as web pages: one file each, with no script and nothing to fetch."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from harness.reports import cards, layers, words
from harness.reports.class_tally import ClassEntry, ClassTally
from harness.reports.model import CAUGHT, HeatMap, MutationResult, Number, ReportData
from harness.reports.parts import by_part

VISIBLE_GAP = 1e-3  # between two weights; a smaller one does not show in a heat map's digits


def report_page(report: ReportData) -> str:
    return _templates().get_template("report.jinja").render(report=report)


def class_page(title: str, entries: Iterable[ClassEntry], left_out: Iterable[tuple[str, str]] = ()) -> str:
    """Reads `entries` once, and keeps one short row of each. `left_out` has paths, with reasons."""
    tally = ClassTally()
    for entry in entries:
        tally.add(entry)
    return _templates().get_template("class.jinja").render(title=title, tally=tally, left_out=list(left_out))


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
    environment.globals.update(
        by_part=by_part,
        words=words,
        cards=cards,
        layers=layers,
        heat_maps=_heat_maps,
        killers=_killers,
        CAUGHT=CAUGHT,
    )
    environment.filters["score"] = "{:.2f}".format
    return environment
