"""What must hold of each variant of attention, whoever adds one."""

from functools import cache
from random import Random

import pytest

from harness.engine.references import ReferencePool
from harness.engine.runner import Runner
from harness.mutants.catalogue import load_catalogue
from harness.mutating.kills import KillFinder
from harness.properties.context import Rules
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.families import family_names, load_family

FAMILIES = [name for name in family_names() if load_family(name).formula.signature.variants]
SHARING = [name for name in FAMILIES if load_family(name).shares_mutants]  # test_every_family kills the rest
BLOCKS = [(name, b.name) for name in SHARING for b in load_family(name).formula.blocks if b.variants]
COMPARING = ("formula", "gradients")


@cache
def catalogue_of(name):
    return load_catalogue(load_family(name))


def pitfalls_of(name, block):
    catalogue = catalogue_of(name)
    variants = {variant for b in catalogue.family.formula.blocks if b.name == block for variant in b.variants}
    return [mutant for mutant in catalogue.mutants if variants.intersection(catalogue.needed_by(mutant))]


def test_each_has_at_least_two_pitfalls():
    assert [each for each in BLOCKS if len(pitfalls_of(*each)) < 2] == []


@pytest.mark.parametrize("name", SHARING)
def test_every_edit_applies(name):
    catalogue = catalogue_of(name)
    assert [variant.label for variant in catalogue.variants if not catalogue.edited(variant)] == []


def test_a_pitfall_needs_only_variants_that_exist():
    known = {variant for name in FAMILIES for variant in load_family(name).formula.signature.variants}
    assert {
        need for name in FAMILIES for mutant in catalogue_of(name).mutants for need in mutant.needs
    } <= known


@pytest.mark.parametrize(("name", "block"), BLOCKS)
@pytest.mark.sweep(keep=1)
def test_each_pitfall_is_killed(name, block, warm):
    catalogue, alive = catalogue_of(name), []
    with ReferencePool(catalogue, warm) as references:
        finder = KillFinder(references)
        for variant in (variant for mutant in pitfalls_of(name, block) for variant in mutant.variants):
            (mutated,) = catalogue.edited(variant)
            if not finder.record(
                mutated, every_check=False, likely=[variant.mutant.stage or "formula"]
            ).kills:
                alive.append(variant.label)
    assert alive == []


def drawn_variants(family, random):
    """Two to five, each of another block."""
    blocks = [block for block in family.formula.blocks if block.variants]
    chosen = random.sample(blocks, min(random.randint(2, 5), len(blocks)))
    return [random.choice([*block.variants]) for block in chosen]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.sweep(keep=2)
def test_the_references_are_right_with_any_variants_together(name, seed, warm):
    family, random, trials = load_family(name), Random(f"{name} {seed}"), 0
    checks, oracle = [check for check in family.checks if check.id in COMPARING], OracleCache(family.formula)
    with ReferencePool(catalogue_of(name), warm) as references:
        for variants in (drawn_variants(family, random) for _ in range(8)):
            for reference in family.references.values():
                capabilities = reference.with_variants(variants).capabilities
                runner = Runner.bounded(oracle, capabilities, references[reference], Rules())
                laws = random.sample([check for check in family.fuzzed if check.fuzzing == "required"], 2)
                for check in (check for check in (*checks, *laws) if not check.why_skipped(capabilities)):
                    for case in family.sample(check, capabilities, 3, random.randrange(1000)):
                        violation, trials = runner.violation(check, case), trials + 1
                        assert not violation, (variants, reference.flavour, check.id, violation.message)
    assert trials >= 40
