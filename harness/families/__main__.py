"""`python -m harness.families` draws each course's frozen corpus again, after a property has changed."""

from harness.families import family_names, load_family
from harness.properties.inputs.corpus import write_corpus

for family in map(load_family, family_names()):
    if family.course:
        capabilities = family.reference_capabilities(family.mutated[0])
        write_corpus(family.course.corpus, family.theory, capabilities, family.graded)
