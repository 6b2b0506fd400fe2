"""The mutants of a family or of a solution, and one of them, for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.base.errors import UsageError, nearest
from harness.grading.assignment import Assignment
from harness.grading.assignment_keys import Tiers
from harness.grading.solution import Solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Mutant, diff_lines


def list_lines(mutants: Sequence[Mutant], tiers: Tiers) -> Iterator[str]:
    width = max((len(mutant.id) for mutant in mutants), default=0)
    for mutant in mutants:
        yield f"{mutant.id:{width}}  {tiers.of(mutant.id, mutant.tier):8}  {mutant.title}"


def mutant_lines(catalogue: Catalogue, mutant_id: str) -> Iterator[str]:
    mutant = catalogue[mutant_id]
    yield from _facts(mutant, catalogue.files[mutant.id])
    if reason := catalogue.why_not_applicable(mutant):
        yield f"It does not apply: {reason}"
    for variant in mutant.variants:
        for mutated in catalogue.edited(variant):
            yield f"\n{variant.label} on the {mutated.flavour} reference:"
            yield from diff_lines(catalogue.references_of(mutant)[mutated.flavour].source, mutated.source)[2:]


def solution_mutant_lines(assignment: Assignment, solution: Solution, mutant_id: str) -> Iterator[str]:
    by_id = {each.mutant.id: each for each in solution_mutants(assignment)}
    if not (found := by_id.get(mutant_id)):
        raise UsageError(f"The solution has no mutant `{mutant_id}`. {nearest(mutant_id, by_id)}")
    yield from _facts(found.mutant, found.file)
    for variant, changes in zip(found.mutant.variants, found.versions, strict=True):
        for file, text in changes.items():
            yield f"\n{variant.label} on {file}:"
            yield from diff_lines(solution.sources[file], text)[2:]


def _facts(mutant: Mutant, file: Path) -> Iterator[str]:
    yield f"{mutant.id} ({mutant.tier}): {mutant.title}"
    facts = {"Symptom": mutant.symptom, "Hint": mutant.hint, "Test hint": mutant.test_hint, "File": file}
    yield from (f"{label}: {text}" for label, text in facts.items() if text)
