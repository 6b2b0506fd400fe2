"""The value regimes of Luong attention, and its laws: those of any attention with one head."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from harness.base.errors import UsageError
from harness.properties.capabilities import Capabilities
from harness.properties.checks import dtypes, gradients, masking, single_head, state, symmetry, values
from harness.properties.inputs import regimes
from harness.properties.theory import Random, Theory
from harness.spec.case import Case
from harness.spec.families.luong import SIGNATURE, oracle
from harness.spec.precision import Array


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


def _with_equal_widths(capabilities: Capabilities) -> Capabilities:
    """The dot score needs Dq = Dk, whether or not the binding says so."""
    free = [axis for axis in ("Dq", "Dk") if axis not in capabilities.fixed]
    if "Dk" in capabilities.tied_to("Dq") or not free:
        return capabilities
    return replace(capabilities, fixed={**capabilities.fixed, free[0]: "Dk" if free[0] == "Dq" else "Dq"})


@dataclass(frozen=True)
class LuongTheory(Theory):
    def bypasses_the_read(self, name: str, capabilities: Capabilities) -> bool:
        return name == "query" and "state" in capabilities

    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        if options["score"] != "dot":
            return sizes
        sizes = _with_equal_widths(capabilities).resolve(self.signature, sizes)
        if sizes["Dq"] != sizes["Dk"]:
            raise UsageError("The dot score needs Dq = Dk. Make them equal under the binding's [sizes].")
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Nothing but the query's size keeps the dot and general scores of wide inputs moderate."""
        if case.option("score") == "concat":
            return case
        shrunk = case.arrays["query"] / np.sqrt(case.sizes["Dq"])
        return case.with_arrays({"query": shrunk})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.option("score") != "dot" or case.sizes["Dq"] == case.sizes["Dk"]

    def resized(self, case: Case, capabilities: Capabilities, axis: str, at: list[int]) -> Case | None:
        capabilities = _with_equal_widths(capabilities) if case.option("score") == "dot" else capabilities
        return super().resized(case, capabilities, axis, at)


THEORY = LuongTheory(
    SIGNATURE,
    oracle,
    regimes={**regimes.common(SIGNATURE), "peaked": peaked, "sharp": sharp, "offset": offset},
    ordinary=("unit", "peaked", "tiny", "unit", "ties"),
)

CHECKS = (
    values.shapes,
    state.deterministic,
    state.inputs_unmodified,
    masking.masked_weights,
    values.formula,
    single_head.weighted_read,
    values.query_dependence,
    gradients.gradients,
    dtypes.float64,
    gradients.finite_differences,
    masking.padding_content,
    masking.huge_padding,
    masking.non_finite_padding,
    masking.empty_row,
    masking.single_position,
    symmetry.permutation,
    symmetry.row_independence,
    symmetry.wider_padding,
    values.large_scores,
    state.no_stale_state,
    state.overlapping_calls,
    state.grad_mode,
    state.non_contiguous,
    dtypes.half_precision,
    dtypes.half_overflow,
)
