"""Luong attention: dot, general and concat scores, and the attentional state."""

import numpy as np

from harness.impls import IMPLS
from harness.properties.checks import gradients, masking, single_head, values
from harness.properties.families._orders import DERIVATIVES, FIRST, LAST, PADDING, SYMMETRY
from harness.properties.family import Family
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.regimes import common
from harness.properties.reference import references_in
from harness.spec import Array
from harness.spec.block import Random
from harness.spec.families.luong import FORMULA


def _magnified(arrays: dict[str, Array], factor: float) -> None:
    """The query scales the dot and general scores, and v the concat score."""
    for name in arrays.keys() & {"query", "v"}:
        arrays[name] *= factor


def peaked(arrays: dict[str, Array], random: Random) -> None:
    _magnified(arrays, 2)


def sharp(arrays: dict[str, Array], random: Random) -> None:
    _magnified(arrays, 10 ** random.uniform(1.3, 2.3))


def offset(arrays: dict[str, Array], random: Random) -> None:
    """The first channel moves all the scores of a row far from 0 together."""
    shift = random.choice([-1, -1, 1]) * 10 ** random.uniform(1.3, 2.5)
    arrays["query"][..., 0] = shift
    arrays["keys"][..., 0] = np.sqrt(arrays["keys"].shape[-1])
    if "W_a" in arrays:
        arrays["W_a"][0] = np.eye(1, arrays["W_a"].shape[1])
    if "v" in arrays and "W" in arrays:
        arrays["W"][:, 0] = np.eye(1, len(arrays["W"]))
        arrays["v"][0] = abs(shift)


_REGIMES = {**common(FORMULA.signature), "peaked": peaked, "sharp": sharp, "offset": offset}

FAMILY = Family(
    "luong",
    "Luong attention: dot, general or concat scores, and the attentional state.",
    CaseBuilder(FORMULA, _REGIMES, ordinary=("unit", "peaked", "tiny", "unit", "ties")),
    (
        *FIRST,
        masking.masked_weights,
        values.formula,
        single_head.weighted_read,
        values.query_dependence,
        gradients.gradients,
        *DERIVATIVES,
        masking.padding_content,
        *PADDING,
        *SYMMETRY,
        *LAST,
    ),
    references_in(IMPLS / "luong", FORMULA.signature),
)
