"""What the families of a single step share: each has a folder of its own in impls/, and few trials."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harness.impls import IMPLS
from harness.properties.check import Check
from harness.properties.family import Family
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.choosing import SeededChooser, choose_recipe
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES, InputSpace, Shape
from harness.properties.inputs.regimes import Regime, common
from harness.properties.reference import references_in
from harness.properties.stage import Stage, stages_of
from harness.spec import SOURCE, Capabilities, Case
from harness.spec.formula import Formula

PLAIN_CASES = 12
SHORT: tuple[Shape, ...] = (*SMALL_SHAPES, "wide", "different", "batch")  # no long sequence


def small_family(
    name: str,
    summary: str,
    formula: Formula,
    checks: Sequence[Check],
    regimes: Mapping[str, Regime] | None = None,
    ordinary: tuple[str, ...] = ("unit", "mixed", "unit", "tiny", "ties"),
    matched_on: InputSpace = SMALL,
    **more: Any,
) -> Family:
    """Where no block has probes, pitfalls are matched on cases of `matched_on`."""
    builder = CaseBuilder(formula, {**common(formula.signature), **(regimes or {})}, ordinary)
    has_probes = any(probe.stage == "plain" for block in formula.blocks for probe in block.probes)
    stages = (
        stages_of(builder) if has_probes else (Stage("plain", partial(_plain_cases, builder, matched_on)),)
    )
    references = references_in(IMPLS / name, formula.signature)
    return Family(name, summary, builder, tuple(checks), references, stages=stages, **more)


def _plain_cases(builder: CaseBuilder, space: InputSpace, capabilities: Capabilities) -> list[Case]:
    """A mutant that changes these in another way than the code does is not named, whatever else it fits."""
    if not all(space.options_for(capabilities).values()):
        return []
    draw, space = SeededChooser("plain"), replace(space, least={SOURCE: 4})
    recipes = (choose_recipe(draw, builder, capabilities, space, stratum) for stratum in range(PLAIN_CASES))
    return [builder.build(capabilities, space, recipe) for recipe in recipes]


def with_trials(trials: int, *checks: Check) -> list[Check]:
    return [replace(check, trials=trials) for check in checks]
