"""A report for the terminal."""

from collections import Counter
from collections.abc import Iterator
from textwrap import TextWrapper

import click

from harness.reports import cards, layers, words
from harness.reports.model import UNCOUNTED, CheckResult, Example, MutationResult, ReportData
from harness.reports.parts import by_part

WIDTH = 100
_COLOURS = {"PASSED": "green", "HAZARD": "yellow"}


def report_text(report: ReportData, colour: bool = False) -> str:
    lines = [f"{report.subject}: {words.topic(report)}", *_notes(report)]
    lines += _layers(report)
    for part, view in by_part(report):
        if part:
            heading = f"Part {part.name}: {'passed' if part.passed else 'failed'}"
            lines += ["", heading, "-" * len(heading), *_notes(view)]
        lines += _code(view, "part" if part else "code")
    if rows := cards.part_sum(report):
        lines += ["", "Parts:", *_sum(rows)]
    if report.mutation:
        lines += ["", *_mutation(report.mutation)]
    notices = (words.protection_notice(report), words.review_notice(report), _total(report))
    lines += ["", *(line for notice in notices for line in wrapped(notice, "")), _closing(report)]
    return "".join(_styled(line, colour) + "\n" for line in words.plain("\n".join(lines)).split("\n"))


def _notes(report: ReportData) -> list[str]:
    return [line for note in report.notes for line in wrapped(f"Note: {words.sentence(note)}", "")]


def _layers(report: ReportData) -> Iterator[str]:
    if groups := layers.groups(report.layers):
        yield from ("", "Layers:")
    width = max((len(group.status) for group in groups), default=0)
    for group in groups:
        yield from wrapped(
            f"{group.status:{width}}  {group.names}" + f" ({group.checks})" * bool(group.checks)
        )
        yield from wrapped(group.formula, " " * (width + 6))
    yield from (line for waiver in layers.waivers(report) for line in wrapped(waiver, "  ", "    "))


def _sum(rows: list[tuple[str, str]]) -> Iterator[str]:
    return _table([(f"{value:>5}", name) for value, name in rows], "  ")


def _code(report: ReportData, whose: str) -> Iterator[str]:
    if report.code and (rows := cards.deductions(report.code, whose)):
        yield from ("", *_sum(rows))
    for card in cards.cards_of(report):
        yield from ("", *_card(card))
    if report.checks and report.command != "replay":
        yield from ("", *tally_lines(report, why_skipped=report.command != "grade"))


def check_text(report: ReportData, check: CheckResult) -> str:
    return words.plain("\n".join(_card(cards.card_of(report, check))))


def _styled(line: str, colour: bool) -> str:
    first, space, rest = line.partition(" ")
    if colour and first in ("PASSED", "FAILED", "HAZARD", "CRASHED", "TIMEOUT"):
        return click.style(first, fg=_COLOURS.get(first, "red"), bold=True) + space + rest
    return line


def wrapped(text: str, indent: str = "  ", hanging: str = "") -> list[str]:
    """Every line is indented, so that no text from the code can pass for a verdict."""
    hanging = hanging or indent or "  "
    wrapper = TextWrapper(WIDTH, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False)
    return [line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph)]


def _card(card: cards.Card) -> Iterator[str]:
    yield from wrapped(card.heading, "")
    yield from wrapped(card.detail)
    if check := card.check:
        yield from wrapped(f"{check.status.upper()} {check.id}: {check.claim}", "")
        yield from wrapped(words.sentence(check.message))
        if check.location:
            yield f"  At {words.place(check.location)}"
    if card.lines:
        yield "  Look at:"
        yield from (f"    {words.place(line)}" for line in card.lines)
    if check and check.example:
        yield from example_lines(check.example)
    for line in (*card.advice, *card.folded):
        yield from wrapped(line)
    if check and check.saved:
        yield f"  Replay: harness replay {check.saved}"


def example_lines(example: Example) -> Iterator[str]:
    if heading := words.input_heading(example):
        yield f"  {heading}"
    rows = [(grid.name, words.grid_text(grid)) for grid in example.inputs]
    digits = words.digits_to_tell_apart(example.expected, example.got)
    results = []
    if shown := example.expected or example.got:
        results = [("expected", words.grid_text(example.expected, digits))] if example.expected else []
        results.append(("got", words.grid_text(example.got, digits) if example.got else "none"))
    yield from _table(rows)
    if shown:
        yield f"  Result ({shown.name}):"
        yield from _table(results)


def _table(rows: list[tuple[str, str]], indent: str = "    ") -> Iterator[str]:
    width = max((len(name) for name, _ in rows), default=0)
    for name, value in rows:
        yield from wrapped(f"{name:{width}}  {value}", indent, indent + " " * (width + 2))


def tally_lines(report: ReportData, why_skipped: bool = True) -> Iterator[str]:
    """Why an assignment skips a check is for its author to know, and would crowd a student's report."""
    passed = [check.id for check in report.checks if check.status == "passed"]
    counted = sum(check.status not in UNCOUNTED for check in report.checks)
    trials = sum(check.trials for check in report.checks)
    ending = f", score {report.code.score:.2f}" if report.code else f" in {trials:,} trials"
    yield f"Code: {words.tally(report)}{ending}."
    if passed and len(passed) < counted:
        yield from wrapped(f"Passed: {', '.join(passed)}.")
    yield from wrapped(words.precision_notice(report), "  ", "    ")
    reasons: dict[tuple[str, str], list[str]] = {}
    for check in report.checks:
        if check.status in UNCOUNTED and not check.waiver:
            reason = check.message if why_skipped or check.status != "skipped" or check.blocked_by else ""
            reasons.setdefault((check.status, reason), []).append(check.id)
    for (status, reason), ids in reasons.items():
        heading = "Not tested" if status == "skipped" else "Inconclusive"
        yield from wrapped(f"{heading}: {', '.join(ids)}{reason and f' ({reason})'}.", "  ", "    ")
    for line in report.not_tested:
        yield from wrapped(f"Not tested: {line}.", "  ", "    ")
    yield from wrapped(words.waived_notice(report), "  ", "    ")


def _counted(names: list[str]) -> list[str]:
    """Generated mutants may share a title."""
    return [name if count == 1 else f"{name} ({count} of them)" for name, count in Counter(names).items()]


def _mutation(mutation: MutationResult) -> Iterator[str]:
    yield f"Tests: {words.mutation_summary(mutation)}. Score {mutation.score:.2f}."
    yield from wrapped(mutation.message)
    for dropped in mutation.dropped:
        yield from wrapped(f"Dropped {dropped.test} ({dropped.reason}): {dropped.message}", "  ", "    ")
    killers: dict[str, list[str]] = {}
    for mutant in mutation.mutants:
        for test in mutant.killed_by[:1]:
            killers.setdefault(test, []).append(words.mutant_name(mutant))
    for test, ids in killers.items():
        yield from wrapped(f"{test} killed {', '.join(_counted(ids))}.", "  ", "    ")
    missed = [
        m for m in mutation.mutants if m.status != "killed" and not m.killed_by and mutation.valid_tests
    ]
    for mutant in (mutant for mutant in missed if mutant.tier != "stretch"):
        name = words.mutant_name(mutant)
        title = f": {mutant.title}" if mutant.title and name == mutant.id else ""
        line = f"{mutant.status.capitalize()} {name} ({mutant.tier}){title}. {mutant.hint}"
        yield from wrapped(line, "  ", "    ")
        yield from (f"    {line}" for line in mutant.diff.splitlines())
    if stretch := [words.mutant_name(mutant) for mutant in missed if mutant.tier == "stretch"]:
        line = f"Survived, and not scored (stretch; --html has more): {', '.join(_counted(stretch))}."
        yield from wrapped(line, "  ", "    ")


def _total(report: ReportData) -> str:
    if not (points := cards.points(report)):
        return ""
    return f"{report.title}: {', so '.join(filter(None, (cards.weighted_sum(report), points)))}."


def _closing(report: ReportData) -> str:
    if report.command == "grade":
        return f"{words.verdict(report)} with a score of {report.score:.2f}"
    if report.command == "replay":
        return "PASSED: it is fixed" if report.passed else "FAILED: it still fails"
    hazards = sum(check.status == "hazard" and not check.blocked_by for check in report.checks)
    effect = "" if report.strict else ", which --strict would fail"
    found = f" with {hazards} hazard{'s' * (hazards > 1)}{effect}" if hazards else ""
    detail = layers.summary(report) if report.command == "scan" else f"seed {report.seed}"
    return f"{words.verdict(report)}{words.basis(report)}{found} ({detail})"
