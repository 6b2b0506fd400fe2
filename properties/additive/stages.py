"""How a wrong additive attention is taken apart: one stage for each step of the formula."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from harness.properties.additive.theory import THEORY
from harness.properties.capabilities import Capabilities
from harness.properties.checks.contract import LENGTH_MASK
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.properties.stage import Stage
from harness.spec.case import GRAD, CallStyle, Case
from harness.spec.precision import Array

Arrays = Mapping[str, Array]
# No row and no column is all real or all padding: what code does with those is a matter of style.
_HOLES = ["11010", "01101", "10110", "01001"]
_PREFIXES = ["11111", "11110", "11100", "11000"]


def _probes(rows: list[str] | None = None, gradients: bool = False) -> Callable[[Capabilities], list[Case]]:
    def probes(capabilities: Capabilities) -> list[Case]:
        drawn = (
            np.array([list(row) for row in rows or (_HOLES if "holes" in capabilities else _PREFIXES)]) == "1"
        )
        capabilities = replace(capabilities, features=capabilities.features - {"pair_mask"})
        options = {name: values[0] for name, values in capabilities.options.items()}
        cases: list[Case] = []
        # At equal widths too, where code that mixes them up still runs.
        for widths in ({"Dq": 2, "Dk": 3, "Dv": 2, "A": 6}, {"Dq": 3, "Dk": 3, "Dv": 3, "A": 3}):
            sizes = {"B": len(drawn), "T": 2, "S": drawn.shape[1], **widths}
            recipe = Recipe(sizes, [1], seed=len(cases), options=options, dtype=capabilities.dtypes[0])
            case = build_case(
                THEORY, capabilities, InputSpace(gradients="yes" if gradients else "no"), recipe
            )
            if "mask" in case.arrays:
                mask = drawn[np.arange(case.sizes["B"]) % len(drawn)][
                    :, np.minimum(np.arange(case.sizes["S"]), 4)
                ]
                case = case.with_arrays({"mask": mask})
            cases.append(case)
        return cases

    return probes


def _rows(which: Callable[[Array], Array], only: str = "") -> Callable[[Case, Arrays], Arrays]:
    """A view of the outputs at the rows whose masks `which` picks."""

    def view(case: Case, seen: Arrays) -> Arrays:
        rows = which(case.arrays["mask"]) if "mask" in case.arrays else slice(None)
        return {name: array[rows] for name, array in seen.items() if name == only or not only}

    return view


def _partly_padded(mask: Array) -> Array:
    picked: Array = (mask.mean(1) > 0) & (mask.mean(1) < 1)
    return picked


def _with_flat_scores(capabilities: Capabilities) -> list[Case]:
    """With v = 0 the keys' gradient comes from the read alone, whatever the score is."""
    return [case.with_arrays({"v": 0 * case.arrays["v"]}) for case in _probes(gradients=True)(capabilities)]


def _gradients(prefix: str) -> Callable[[Case, Arrays], Arrays]:
    return lambda _, seen: {name: array for name, array in seen.items() if name.startswith(prefix)}


_COURSE, _MASKED = ("course",), ("masking", "outputs")
STAGES = (
    Stage(
        "length_mask",
        lambda _: [Case({"S": 4}, {"lengths": np.arange(5)})],
        lambda _, seen: seen,
        LENGTH_MASK,
        _COURSE,
    ),
    Stage("scores", _probes(), lambda _, seen: seen, CallStyle(action="scores"), _COURSE, bypassable=True),
    Stage(
        "masking", _probes(), _rows(_partly_padded, "weights"), needs=_COURSE, given="scores", bypassable=True
    ),
    Stage("outputs", _probes(), _rows(_partly_padded)),
    Stage(
        "empty row",
        _probes(["11100", "00000", "11110"]),
        _rows(lambda mask: mask.mean(1) == 0),
        needs=("mask",),
        once=_MASKED,
    ),
    Stage(
        "full row",
        _probes(["11111", "11100", "10000"]),
        _rows(lambda mask: mask.mean(1) == 1),
        needs=("mask",),
        once=("outputs",),
    ),
    Stage("gradients", _probes(gradients=True), _gradients(GRAD), needs=("gradients",), once=("outputs",)),
    Stage(
        "read",
        _with_flat_scores,
        _gradients(GRAD + "keys"),
        needs=("gradients",),
        once=("masking",),
        unless="scores",
    ),
)
