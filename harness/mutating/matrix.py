"""The kill matrix: whether each mutant applies, runs, is killed, and differs from the others."""

import importlib.util
from collections.abc import Collection, Iterator
from typing import Literal

import msgspec

from harness.engine.references import ReferencePool
from harness.families.family import Family
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Mutant, Tier, Variant
from harness.mutating.kills import KillFinder, KillRecord
from harness.reports import words
from harness.reports.model import SCHEMA, Example
from harness.reports.text import example_lines
from harness.sandbox.server import Server


class MatrixRow(msgspec.Struct):
    id: str
    tier: Tier
    status: Literal["killed", "survived", "error"]
    killed_by: dict[str, list[str]] = {}  # the checks, for each variant
    message: str = ""
    example: Example | None = None
    same_as: list[str] = []
    references: list[str] = []  # those that it was run on


class MatrixRows(msgspec.Struct):
    score: float
    mutants: list[MatrixRow]


class KillMatrix(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    passed: bool
    family: str
    checks: list[str]
    mutation: MatrixRows
    notes: list[str] = []


def kill_matrix(
    family: Family, catalogue: Catalogue, server: Server, own: Collection[str] = ()
) -> KillMatrix:
    """If `own` names some mutants, those are looked at in depth, and the rest only until they are killed."""
    flavours = [name for name in family.mutated if name != "torch" or importlib.util.find_spec("torch")]
    with ReferencePool(family, catalogue, server) as references:
        finder = KillFinder(family, references)
        rows = [_row(finder, catalogue, mutant, flavours, own) for mutant in catalogue.mutants]
        checks = [law.id for law in finder.laws(flavours[0])]
    killed = sum(row.status == "killed" for row in rows)
    notes = [
        f"{name} is not installed, so its reference was not run."
        for name in family.mutated
        if name not in flavours
    ]
    mutation = MatrixRows(round(killed / max(len(rows), 1), 4), rows)
    return KillMatrix(
        passed=killed == len(rows), family=family.name, checks=checks, mutation=mutation, notes=notes
    )


def _row(
    finder: KillFinder, catalogue: Catalogue, mutant: Mutant, flavours: list[str], own: Collection[str]
) -> MatrixRow:
    row = MatrixRow(mutant.id, mutant.tier, "killed")
    if reason := catalogue.why_not_applicable(mutant):
        return MatrixRow(mutant.id, mutant.tier, "error", message=f"it does not apply: {reason}")
    in_depth = mutant.id in own or not own
    for variant in mutant.variants:
        sources = {
            name: source for name in flavours if (source := catalogue.source([variant], name)) is not None
        }
        if not sources:
            return MatrixRow(
                mutant.id, mutant.tier, "error", message='it needs torch: `pip install ".[torch]"`'
            )
        first: KillRecord | None = None
        for flavour, source in list(sources.items())[: None if in_depth else 1]:
            record = finder.record(
                source, flavour, in_depth and not first, list(first.kills) if first else []
            )
            first = first or record
            row.references += [flavour] * (flavour not in row.references)
            if record.status != "killed":
                outcome = (
                    f"it only crashes: {record.crash}"
                    if record.crash
                    else "no check tells it from the reference"
                )
                row.status, row.message = record.status, f"{variant.label} on {flavour}: {outcome}"
        assert first
        row.killed_by[variant.label] = list(first.kills)
        if first.kills and in_depth:
            row.same_as += _twins(finder, catalogue, variant, first)
        if row.status == "killed" and mutant.id in own and not row.example:
            row.message, row.example = finder.smallest_input(first)
    return row


def _twins(finder: KillFinder, catalogue: Catalogue, variant: Variant, record: KillRecord) -> list[str]:
    others = (
        other for mutant in catalogue.mutants if mutant is not variant.mutant for other in mutant.variants
    )
    sources = ((other, catalogue.source([other], record.flavour)) for other in others)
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
    killed = sum(row.status == "killed" for row in rows)
    yield from [
        "",
        *matrix.notes,
        f"{'PASSED' if matrix.passed else 'FAILED'}: {killed} of {len(rows)} mutants killed",
    ]
