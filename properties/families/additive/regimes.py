"""The value regimes of additive attention."""

import numpy as np

from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.regimes import common
from harness.spec import Array
from harness.spec.block import Random
from harness.spec.families.additive import FORMULA


def _reaching(arrays: dict[str, Array], largest_score: float) -> None:
    arrays["v"] *= largest_score / np.abs(arrays["v"]).sum()


def peaked(arrays: dict[str, Array], random: Random) -> None:
    arrays["keys"] *= 2
    _reaching(arrays, 6.0)


def sharp(arrays: dict[str, Array], random: Random) -> None:
    """Scores from tens to hundreds, far apart within a row."""
    arrays["keys"] *= 3
    _reaching(arrays, 10 ** random.uniform(1.3, 2.8))


def offset(arrays: dict[str, Array], random: Random) -> None:
    """One hidden unit saturates, and moves all the scores of a row far from 0 together."""
    arrays["query"][..., 0] = 4 + np.abs(arrays["query"][..., 0])
    arrays["W"][0] = 0
    arrays["W"][0, 0] = 4
    arrays["v"][0] = random.choice([-1, -1, 1]) * 10 ** random.uniform(1.3, 2.5)


def cancelling(arrays: dict[str, Array], random: Random) -> None:
    """Large keys, whose common part the bias takes out again."""
    if "b" in arrays and "U" in arrays:
        arrays["keys"] += 30
        arrays["b"] -= 30 * arrays["U"].sum(1)


BUILDER = CaseBuilder(
    FORMULA,
    common(FORMULA.signature) | {each.__name__: each for each in (peaked, sharp, offset, cancelling)},
    ordinary=("unit", "peaked", "tiny", "unit", "mixed", "saturated", "unit", "ties", "cancelling", "unit"),
)
