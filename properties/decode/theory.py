"""The schedules on which a sequence is decoded."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.properties.dot_product import ORDINARY, regimes
from harness.properties.rope.theory import can_turn, longest, widened
from harness.properties.theory import Random, Theory
from harness.spec.case import Case
from harness.spec.dot_product import scale_of
from harness.spec.families.decode import CHUNK_STARTS, SIGNATURE, oracle, readable
from harness.spec.precision import Array

MOST_CALLS = 12  # for one sequence, unless the code takes only one token a call
LONGEST_STEPWISE = 24
WIDEST_WINDOW_OUTRUN = 64


@dataclass(frozen=True)
class DecodeTheory(Theory):
    def readable(self, case: Case) -> Array:
        return np.broadcast_to(readable(case), self.signature.shape("scores", case.sizes))

    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        length, window = sizes["S"], options["window"]
        length = min(length, LONGEST_STEPWISE) if options["chunks"] == "single" else length
        # Nothing is evicted until the sequence outruns the window.
        if isinstance(window, int) and 4 <= length <= window <= WIDEST_WINDOW_OUTRUN:
            length += window
        sizes = sizes | {"S": min(length, longest(sizes, options, capabilities))}
        return sizes if options["rope"] == "none" else widened(self.signature, sizes, options, capabilities)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        # A scale above 1 / sqrt(D) is offset in the inputs, so that the scores stay moderate.
        excess = max(1.0, scale_of(case) * case.sizes["D"] ** 0.5)
        name, divisor = ("x", excess**0.5) if "x" in case.arrays else ("query", excess)
        starts = _schedule(case.sizes["S"], case.option("chunks"), random)
        return case.with_arrays({name: case.arrays[name] / divisor, CHUNK_STARTS: starts})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        later = case.arrays[CHUNK_STARTS][1:]
        allowed = {"any": True, "prefill": (later[1:] >= later[:-1]).all(), "single": later.all()}
        return bool(
            allowed[case.option("chunks")]
            and case.sizes["S"] <= case.option("max_positions")
            and (case.option("rope") == "none" or can_turn(case.sizes, case.options))
        )


def _schedule(length: int, chunks: str, random: Random) -> Array:
    starts = np.full(length, chunks == "single")
    cuts = random.randint(1, min(length, MOST_CALLS)) if length > 1 else 0
    if chunks == "prefill" or random.random_sample() < 0.4:
        starts[length - cuts :] = True
    else:
        starts[1 + random.permutation(length - 1)[:cuts]] = True
    starts[0] = True
    return starts


THEORY = DecodeTheory(SIGNATURE, oracle, regimes(SIGNATURE), ORDINARY)
