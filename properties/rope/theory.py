"""The positions that a rotary embedding is tried at, and the widths that it can turn."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate
from harness.properties.capabilities import Capabilities
from harness.properties.inputs import regimes
from harness.properties.theory import Random, Subject, Theory
from harness.spec.case import CallStyle, Case, Observation
from harness.spec.families.rope import SIGNATURE, oracle, positions_of
from harness.spec.signature import Signature

_WIDEST = 1024


def can_turn(sizes: Mapping[str, int], options: Mapping[str, object]) -> bool:
    turned = evaluate(options["rotary_dim"], sizes)
    return isinstance(turned, int | float) and 0 < turned <= sizes["D"] and turned % 2 == sizes["D"] % 2 == 0


def widened(
    signature: Signature, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
) -> dict[str, int]:
    """`sizes` with the next head width whose rotated part is a whole number of pairs."""
    for width in range(sizes["D"], _WIDEST + 1):
        wider = capabilities.resolve(signature, sizes | dict.fromkeys(capabilities.tied_to("D"), width))
        if can_turn(wider, options):
            return wider
    raise UsageError(
        f"No head width D suits rotary_dim = {options['rotary_dim']!r}: both must be even, and rotary_dim "
        "from 2 to D. Correct it, or D, in the binding."
    )


def longest(sizes: Mapping[str, int], options: Mapping[str, object], capabilities: Capabilities) -> int:
    """How many positions the code has room for."""
    room = evaluate(options["max_positions"], sizes)
    if not isinstance(room, int) or room < (
        sizes["S"] if isinstance(capabilities.fixed.get("S"), int) else 1
    ):
        raise UsageError(f"max_positions is {room!r}. In the binding, make it a whole number, at least S.")
    return room


@dataclass(frozen=True)
class RopeTheory(Theory):
    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        sizes = sizes | {"S": min(sizes["S"], longest(sizes, options, capabilities))}
        return widened(self.signature, sizes, options, capabilities)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        length, room = case.sizes["S"], case.option("max_positions")
        if len(capabilities.options["offset"]) > 1:
            case = replace(
                case, options={**case.options, "offset": min(case.option("offset"), room - length)}
            )
        if "positions" not in capabilities:
            return case
        rows = case.sizes["B"] if "constants by row" in capabilities else 1
        # The bound widens with the angle, so most positions are low.
        spare = max(0, min(room - case.option("offset") - length, random.choice([0, 3, 40, room])))
        if random.random_sample() < 0.5:
            positions = np.arange(length) + random.randint(spare + 1, size=(rows, 1))
        else:  # in any order, as with packed sequences
            positions = random.randint(length + spare, size=(rows, length))
        return case.with_arrays({"positions": positions})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        positions = positions_of(case)
        return (
            can_turn(case.sizes, case.options)
            and max(positions.max() + 1, case.sizes["S"]) <= case.option("max_positions")
            and (len(positions) == 1 or "constants by row" in capabilities)
        )

    def on_reference(self, reference: Subject) -> Subject:
        return _ToldItsDtype(reference)


@dataclass(frozen=True)
class _ToldItsDtype:
    """The numpy reference is given half-precision cases in float32, yet must round its tables."""

    reference: Subject

    def run(self, case: Case, mode: CallStyle) -> Observation:
        return self.reference.run(replace(case, options={**case.options, "dtype": case.dtype}), mode)


THEORY = RopeTheory(
    SIGNATURE,
    oracle,
    regimes=regimes.common(SIGNATURE),
    ordinary=("unit", "mixed", "unit", "tiny", "ties", "saturated"),
)
