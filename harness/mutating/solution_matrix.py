"""Whether each mutant of an assignment's solution runs, is killed, and differs from the others."""

from collections.abc import Iterator, Sequence

from harness.grading.grader import Grader
from harness.grading.solution import Solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.mutant import Mutant
from harness.mutating.matrix import KillMatrix, MatrixRow, MatrixRows
from harness.mutating.solution_kills import SolutionKillFinder, SolutionTrial
from harness.reports import words
from harness.reports.model import SCHEMA
from harness.reports.text import wrapped

_ADVICE = {
    "survived": "Code with this fault gets full marks. Remove the mutant, or make the binding ask for what "
    "it breaks.",
    "error": "A test with no assertion would kill it. Correct its edits.",
}


def solution_matrix(grader: Grader, solution: Solution) -> KillMatrix:
    """The solution must have passed. With several parts, a check is named as `PART: CHECK`."""
    finder, parts = SolutionKillFinder(grader, solution), grader.folder.parts
    prefixes = {part: f"{part.name}: " * (len(parts) > 1) for part in parts}
    earlier: dict[str, tuple[Mutant, SolutionTrial]] = {}
    rows = []
    for each in solution_mutants(grader.assignment):
        row = MatrixRow(each.mutant.id, each.mutant.tier, "killed", references=["solution"])
        for variant, changes in zip(each.mutant.variants, each.versions, strict=True):
            trial = finder.trial(changes)
            row.killed_by[variant.label] = [prefixes[kill.part] + kill.check.id for kill in trial.kills]
            if trial.status != "killed":
                row.status, row.message = (
                    trial.status,
                    f"{variant.name}: " * bool(variant.name) + trial.failure,
                )
            others = ((label, other) for label, (of, other) in earlier.items() if of is not each.mutant)
            row.same_as += [label for label, other in others if trial.is_like(other)]
            earlier[variant.label] = each.mutant, trial
        rows.append(row)
    killed = sum(row.status == "killed" for row in rows)
    return KillMatrix(
        SCHEMA,
        killed == len(rows),
        "+".join(dict.fromkeys(part.family.name for part in parts)),
        [prefixes[part] + check.id for part, code in grader.code.items() for check in code.checks],
        MatrixRows(round(killed / max(len(rows), 1), 4), rows),
    )


def solution_matrix_lines(rows: Sequence[MatrixRow]) -> Iterator[str]:
    width = max(len(row.id) for row in rows)
    yield "Mutants:"
    for row in rows:
        killers = ", ".join(dict.fromkeys(check for checks in row.killed_by.values() for check in checks))
        by = f" by {killers}" if row.status == "killed" else ""
        yield f"  {row.id:{width}}  {row.tier:8}  {row.status}{by}"
    for row in rows:
        if row.status != "killed":
            yield from wrapped(f"{row.id} is not killed. {words.sentence(row.message)} {_ADVICE[row.status]}")
        if row.same_as:
            yield from wrapped(f"{row.id} behaves like {', '.join(row.same_as)} on the inputs that kill it.")
