"""Spends few distinct shapes on code that compiles for each."""

from bisect import bisect_left
from collections import defaultdict

from msgspec.structs import replace

from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.spec import BATCH, QUERIES, SOURCE, Capabilities
from harness.spec.formula import Formula

_LENGTHS = (1, 8, 64)  # the upper ends of the classes of length


class SizePool:
    """The sizes that have been run, by kind: short or long, square or not, narrow or wide."""

    def __init__(self, formula: Formula, capabilities: Capabilities) -> None:
        self._formula, self._capabilities = formula, capabilities
        self._sizes: dict[tuple[int, ...], list[dict[str, int]]] = defaultdict(list)

    def reused(self, recipe: Recipe, space: InputSpace) -> Recipe:
        """With earlier sizes of its kind, if some suit it. Otherwise as it is, and its own join the pool."""
        earlier = self._sizes[self._kind(recipe.sizes)]
        for sizes in earlier:
            fitted = self._formula.fit(self._capabilities.resolve(sizes), recipe.options, self._capabilities)
            suffice = all(sizes[a] >= min(n, recipe.sizes[a]) for a, n in space.least.items() if a in sizes)
            if suffice and all(fitted[axis] == size for axis, size in sizes.items()):
                return replace(recipe, sizes=sizes, lengths=_lengths(recipe, sizes))
        earlier.append(recipe.sizes)
        return recipe

    def _kind(self, sizes: dict[str, int]) -> tuple[int, ...]:
        roles, queries = self._capabilities.signature.roles, sizes.get(QUERIES)
        is_wide = any(sizes[axis] > 8 for axis in roles if roles[axis] == "width")
        return bisect_left(_LENGTHS, sizes[SOURCE]), queries == 1, queries == sizes[SOURCE], is_wide


def _lengths(recipe: Recipe, sizes: dict[str, int]) -> list[int]:
    """A full, a padded and an empty row each stay so. The shortest rows are the ones that a check wants."""
    old, new = recipe.sizes[SOURCE], sizes[SOURCE]
    lengths = [new if length == old else min(length, new - 1) for length in recipe.lengths]
    return sorted(lengths)[: sizes[BATCH]][::-1] if lengths else []
