"""The catalogue, and one mutant of it, for the terminal."""

from collections.abc import Iterator

from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import diff_lines


def catalogue_lines(catalogue: Catalogue) -> Iterator[str]:
    width = max((len(mutant.id) for mutant in catalogue.mutants), default=0)
    for mutant in catalogue.mutants:
        yield f"{mutant.id:{width}}  {mutant.tier:8}  {mutant.title}"


def mutant_lines(catalogue: Catalogue, mutant_id: str) -> Iterator[str]:
    mutant = catalogue[mutant_id]
    yield f"{mutant.id} ({mutant.tier}): {mutant.title}"
    facts = {
        "Symptom": mutant.symptom,
        "Hint": mutant.hint,
        "Test hint": mutant.test_hint,
        "File": catalogue.files[mutant.id],
        "It does not apply": catalogue.why_not_applicable(mutant),
    }
    yield from (f"{label}: {text}" for label, text in facts.items() if text)
    for variant in mutant.variants:
        for mutated in catalogue.edited(variant):
            yield f"\n{variant.label} on the {mutated.flavour} reference:"
            yield from diff_lines(catalogue.references_of(mutant)[mutated.flavour].source, mutated.source)[2:]
