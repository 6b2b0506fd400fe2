"""Draws a fixed number of recipes from a seed."""

from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.choosing import SeededChooser, choose_recipe
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.spec import Capabilities


def draw_recipes(
    builder: CaseBuilder, capabilities: Capabilities, space: InputSpace, count: int, seed: str = ""
) -> list[Recipe]:
    """`count` recipes, spread evenly over the kinds of case in `space`."""
    chooser = SeededChooser(seed)
    return [choose_recipe(chooser, builder, capabilities, space, stratum) for stratum in range(count)]
