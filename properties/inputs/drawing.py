"""Draws a fixed number of recipes from a seed. Hypothesis is imported late, since no grade needs it."""

import zlib

import msgspec

from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.spec import Capabilities

STRATA_AT_ONCE = 11  # strata in one Hypothesis example, which has room for only so many draws


def draw_recipes(
    builder: CaseBuilder, capabilities: Capabilities, space: InputSpace, count: int, seed: str = ""
) -> list[Recipe]:
    """`count` recipes, spread evenly over the kinds of case in `space`."""
    from harness.properties.inputs.strategies import one_of_each

    recipes: list[Recipe] = []
    for start in range(0, count, STRATA_AT_ONCE):
        strata = range(start, min(start + STRATA_AT_ONCE, count))
        own_seed = zlib.crc32(f"{seed} {start}".encode())
        # Hypothesis repeats its favourite integers, and equal seeds would give equal values.
        for at, recipe in enumerate(one_of_each(builder, capabilities, space, strata, own_seed)):
            recipes.append(msgspec.structs.replace(recipe, seed=(recipe.seed + own_seed + at) % 2**32))
    return recipes
