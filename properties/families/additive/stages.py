"""How a wrong additive attention is taken apart: one stage for each step of the formula."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from harness.calling.subject import Method
from harness.properties.checks import contract
from harness.properties.families.additive.regimes import BUILDER
from harness.properties.stage import Stage, only_gradients
from harness.spec import MASK, WEIGHTS, Capabilities, Case, Feature, Gradient, Results

# No row and no column is all real or all padding: what code does with those is a matter of style.
_HOLES = ["11010", "01101", "10110", "01001"]
_PREFIXES = ["11111", "11110", "11100", "11000"]
# At equal widths too, where code that mixes them up still runs.
_WIDTHS = ({"Dq": 2, "Dk": 3, "Dv": 2, "A": 6}, {"Dq": 3, "Dk": 3, "Dv": 3, "A": 3})


def _cases(capabilities: Capabilities, rows: Sequence[str] = (), gradients: bool = False) -> list[Case]:
    rows = rows or (_HOLES if Feature.HOLES in capabilities else _PREFIXES)
    drawn, cases = np.array([list(row) for row in rows]) == "1", []
    for seed, widths in enumerate(_WIDTHS):
        case = BUILDER.plain(
            capabilities, {"B": len(drawn), "T": 2, "S": drawn.shape[1], **widths}, seed, gradients
        )
        mask = drawn[np.arange(case.sizes["B"]) % len(drawn)][:, np.minimum(np.arange(case.sizes["S"]), 4)]
        cases.append(case.with_arrays({MASK: mask}) if MASK in case.arrays else case)
    return cases


def _rows(lowest: float, highest: float, only: str = "") -> Callable[[Case, Results], Results]:
    """A view of the outputs at the rows whose share of real positions lies in a range."""

    def view(case: Case, seen: Results) -> Results:
        share = case.arrays[MASK].mean(1) if MASK in case.arrays else None
        rows = slice(None) if share is None else (lowest <= share) & (share <= highest)
        return {key: array[rows] for key, array in seen.items() if key == only or not only}

    return view


def _with_flat_scores(capabilities: Capabilities) -> list[Case]:
    """With v = 0 the keys' gradient comes from the read alone, whatever the score is."""
    return [case.with_arrays({"v": 0 * case.arrays["v"]}) for case in _cases(capabilities, gradients=True)]


def _keys_gradient(_: Case, seen: Results) -> Results:
    return {key: array for key, array in seen.items() if key == Gradient("keys")}


_PARTLY = (1e-9, 1 - 1e-9)
_CONTRACT, _MASK, _GRADIENTS = (Feature.CONTRACT,), (Feature.MASK,), (Feature.GRADIENTS,)
_WITH_AN_EMPTY_ROW = partial(_cases, rows=["11100", "00000", "11110"])
_WITH_A_FULL_ROW = partial(_cases, rows=["11111", "11100", "10000"])
_LENGTHS = Case({"S": 4}, {"lengths": np.arange(5)})

STAGES = (
    Stage("length_mask", lambda _: [_LENGTHS], request=contract.LENGTH_MASK, needs=_CONTRACT),
    Stage("scores", _cases, request=Method("scores"), needs=_CONTRACT, bypassable=True),
    Stage("masking", _cases, _rows(*_PARTLY, WEIGHTS), needs=_CONTRACT, inject="scores", bypassable=True),
    Stage("outputs", _cases, _rows(*_PARTLY)),
    Stage("empty row", _WITH_AN_EMPTY_ROW, _rows(0, 0), needs=_MASK, after=("masking", "outputs")),
    Stage("full row", _WITH_A_FULL_ROW, _rows(1, 1), needs=_MASK, after=("outputs",)),
    Stage("gradients", partial(_cases, gradients=True), only_gradients, needs=_GRADIENTS, after=("outputs",)),
    Stage(
        "read",
        _with_flat_scores,
        _keys_gradient,
        needs=_GRADIENTS,
        after=("masking",),
        only_if_unexplained="scores",
    ),
)
