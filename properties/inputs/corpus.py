"""The frozen recipes that grades come from. A Hypothesis seed alone does not fix the inputs."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import msgspec

from harness.properties.capabilities import Capabilities
from harness.properties.check import Check
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.properties.theory import Theory

Corpus = dict[str, list[Recipe]]  # by property id
STRATA_AT_ONCE = 11  # strata in one Hypothesis example, which has room for only so many draws


def read_corpus(path: Path) -> Corpus:
    corpus: Corpus = {}
    for law_id, recipe in msgspec.json.Decoder(tuple[str, Recipe]).decode_lines(path.read_bytes()):
        corpus.setdefault(law_id, []).append(recipe)
    return corpus


def draw_recipes(
    theory: Theory, capabilities: Capabilities, law: Check, count: int, seed: int = 0
) -> list[Recipe]:
    """`count` recipes, spread evenly over the law's kinds of case."""
    from harness.properties.inputs.strategies import one_of_each

    recipes: list[Recipe] = []
    for start in range(0, count, STRATA_AT_ONCE):
        strata = range(start, min(start + STRATA_AT_ONCE, count))
        own_seed = zlib.crc32(f"{seed} {law.id} {start}".encode())
        # Hypothesis repeats its favourite integers, and equal seeds would give equal values.
        for at, recipe in enumerate(one_of_each(theory, capabilities, law, strata, own_seed)):
            recipes.append(msgspec.structs.replace(recipe, seed=(recipe.seed + own_seed + at) % 2**32))
    return recipes


def write_corpus(path: Path, theory: Theory, capabilities: Capabilities, laws: Iterable[Check]) -> None:
    """Laws with the default draw get the same recipes, so that one run of the code can serve them all."""
    rows = []
    for law in laws:
        drawn_as = replace(law, id="") if law.draw == InputSpace() else law
        rows += [(law.id, recipe) for recipe in draw_recipes(theory, capabilities, drawn_as, law.trials)]
    path.write_bytes(msgspec.json.Encoder().encode_lines(rows))
