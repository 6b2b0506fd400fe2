"""Hypothesis strategies for recipes."""

from dataclasses import dataclass
from functools import lru_cache

from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis import strategies as st

from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.choosing import choose_recipe
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.spec import Capabilities


def search_settings(examples: int, *phases: Phase) -> settings:
    """Nothing is stored or shrunk: a seed is no record, and cases are shrunk as arrays."""
    return settings(
        settings.get_profile("default"),
        max_examples=examples,
        phases=[Phase.generate, *phases],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )


# Building and validating a strategy costs more than drawing from it.
@lru_cache(1024)
def _below(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count))


@dataclass(frozen=True)
class _HypothesisChooser:
    draw: st.DrawFn

    def below(self, count: int) -> int:
        return self.draw(_below(count)) if count > 1 else 0

    def several_below(self, size: int, count: int) -> list[int]:
        return [self.below(count) for _ in range(size)]

    def permutation(self, values: range) -> list[int]:
        left = list(values)
        return [left.pop(self.below(len(left))) for _ in values]

    def boolean(self) -> bool:
        return self.draw(st.booleans())

    def seed(self) -> int:
        return self.draw(st.integers(0, 2**32 - 1))


@st.composite
def recipes(draw: st.DrawFn, builder: CaseBuilder, capabilities: Capabilities, wanted: InputSpace) -> Recipe:
    return choose_recipe(_HypothesisChooser(draw), builder, capabilities, wanted)
