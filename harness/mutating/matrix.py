"""The kill matrix: whether each mutant applies, runs, is killed, and differs from the others."""

from collections.abc import Collection, Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from harness.engine.references import ReferencePool
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Mutant, Tier, Variant
from harness.mutating.kills import KillFinder, KillRecord
from harness.reports import words
from harness.reports.model import SCHEMA, Example
from harness.reports.text import example_lines
from harness.sandbox.server import Server


class MatrixRow(msgspec.Struct):
    """One mutant's results."""

    id: str
    tier: Tier
    status: Literal["killed", "survived", "error"]
    killed_by: dict[str, list[str]] = {}  # the checks, for each variant
    message: str = ""
    example: Example | None = None
    same_as: list[str] = []
    references: list[str] = []  # those that it was run on


class MatrixRows(msgspec.Struct):
    """The mutants, under the keys that a grade's report has for them."""

    score: float
    mutants: list[MatrixRow]


class KillMatrix(msgspec.Struct):
    """The result of `harness mutants check`, and its JSON."""

    schema: int
    passed: bool
    family: str
    checks: list[str]
    mutation: MatrixRows
    notes: list[str] = []


def kill_matrix(catalogue: Catalogue, server: Server, own: Collection[str] = ()) -> KillMatrix:
    """If `own` names some mutants, those are looked at in depth, and the rest only until they are killed.

    The rest then leave out those of the variants of attention, which are hundreds.
    """
    mutants = [
        each for each in catalogue.mutants if not own or each.id in own or not catalogue.needed_by(each)
    ]
    with ReferencePool(catalogue, server) as references:
        finder = KillFinder(references)
        rows = [_row(finder, catalogue, mutant, own) for mutant in mutants]
        checks = [check.id for check in finder.checks(next(iter(catalogue.references.values())))]
    killed = sum(row.status == "killed" for row in rows)
    absent = [flavour for flavour, each in catalogue.references.items() if not each.framework.installed]
    notes = [f"{flavour} is not installed, so its reference was not run." for flavour in absent]
    mutation = MatrixRows(round(killed / max(len(rows), 1), 4), rows)
    return KillMatrix(SCHEMA, killed == len(rows), catalogue.family.name, checks, mutation, notes)


def _row(finder: KillFinder, catalogue: Catalogue, mutant: Mutant, own: Collection[str]) -> MatrixRow:
    row = MatrixRow(mutant.id, mutant.tier, "killed")
    if reason := catalogue.why_not_applicable(mutant):
        return replace(row, status="error", message=f"it does not apply: {reason}")
    in_depth = mutant.id in own or not own
    for variant in mutant.variants:
        edited = catalogue.edited(variant)
        if not (runnable := [each for each in edited if each.framework.installed]):
            name = edited[0].framework.name
            return replace(row, status="error", message=f'it needs {name}: `pip install ".[{name}]"`')
        first: KillRecord | None = None
        for mutated in runnable[: None if in_depth else 1]:
            flavour = mutated.flavour
            record = finder.record(mutated, in_depth and not first, list(first.kills) if first else [])
            first = first or record
            row.references += [flavour] * (flavour not in row.references)
            if record.status != "killed":
                crash = record.crash and f"it only crashes: {record.crash}"
                outcome = crash or "no check tells it from the reference"
                row.status, row.message = record.status, f"{variant.label} on {flavour}: {outcome}"
        assert first
        row.killed_by[variant.label] = list(first.kills)
        if first.kills and in_depth:
            row.same_as += _twins(finder, catalogue, variant, first)
        if row.status == "killed" and mutant.id in own and not row.example:
            row.message, row.example = finder.smallest_input(first)
    return row


def _twins(finder: KillFinder, catalogue: Catalogue, variant: Variant, record: KillRecord) -> list[str]:
    """Of the mutants that show in the same variants of attention."""
    needs = catalogue.needed_by(variant.mutant)
    alike = (
        each
        for each in catalogue.mutants
        if each is not variant.mutant and catalogue.needed_by(each) == needs
    )
    others = (other for mutant in alike for other in mutant.variants)
    sources = ((other, catalogue.mutated([other], record.mutated.flavour)) for other in others)
    return [other.label for other, source in sources if source and finder.behaves_like(record, source)]


def matrix_text(matrix: KillMatrix, own: Collection[str] = ()) -> str:
    return words.plain("\n".join(_lines(matrix, own)))


def _lines(matrix: KillMatrix, own: Collection[str]) -> Iterator[str]:
    rows = matrix.mutation.mutants
    shown = [row for row in rows if row.id in own or not own or row.status != "killed"]
    width = max((len(label) for row in shown for label in row.killed_by or [row.id]), default=0) + 20
    for at, check in enumerate(matrix.checks):
        yield f"{'':{width}}{'| ' * at}{check}"
    for row in shown:
        for label, killers in (row.killed_by or {row.id: []}).items():
            marks = " ".join("x" if check in killers else "." for check in matrix.checks)
            yield f"{label:{width - 19}}{row.tier:9}{row.status:10}{marks}"
    for row in shown:
        if row.status != "killed":
            yield f"\n{row.id} is not killed. {words.sentence(row.message)}"
        elif row.example:
            names = ", ".join(dict.fromkeys(check for checks in row.killed_by.values() for check in checks))
            yield f"\n{row.id} applies to {' and '.join(row.references)}, runs, and is killed by {names}."
            yield f"  {words.sentence(row.message)}"
            yield from example_lines(row.example)
            yield from [] if row.same_as else ["  It differs from every other mutant."]
        if row.same_as:
            yield f"\n{row.id} is a duplicate: it behaves the same as {', '.join(row.same_as)}."
    yield from ["", *matrix.notes, verdict_line(matrix)]


def verdict_line(matrix: KillMatrix) -> str:
    rows = matrix.mutation.mutants
    killed = sum(row.status == "killed" for row in rows)
    return f"{'PASSED' if matrix.passed else 'FAILED'}: {killed} of {len(rows)} mutants killed"
