"""Value regimes that suit any family. Each edits a case's unit-scale arrays in place."""

from collections.abc import Callable

import numpy as np

from harness.spec import SOURCE, Array, Signature
from harness.spec.block import Random

Regime = Callable[[dict[str, Array], Random], None]


def common(signature: Signature) -> dict[str, Regime]:
    """`mixed` and `saturated` are ordinary only where a tanh bounds the scores."""

    def inputs(arrays: dict[str, Array]) -> list[str]:
        return [name for name in signature.inputs if name in arrays]

    def scaled(low: float, high: float) -> Regime:
        def regime(arrays: dict[str, Array], random: Random) -> None:
            for name in inputs(arrays):
                arrays[name] *= 10 ** random.uniform(low, high)

        return regime

    def mixed(arrays: dict[str, Array], random: Random) -> None:
        for name in inputs(arrays):
            arrays[name] *= 10 ** random.uniform(-2, 1, arrays[name].shape)

    def ties(arrays: dict[str, Array], random: Random) -> None:
        """Only -1, 0 and 1, with whole positions that are zero or repeat the first."""
        for name in inputs(arrays):
            arrays[name] = np.clip(arrays[name].round(), -1, 1) + 0.0
            if SOURCE in signature.axes(name):
                positions = np.moveaxis(arrays[name], signature.axes(name).index(SOURCE), 0)
                positions[random.randint(len(positions))] = positions[0]
                positions[random.randint(len(positions))] = 0

    return {
        "unit": lambda *_: None,
        "tiny": scaled(-4, -2),
        "saturated": scaled(0.7, 3),
        "mixed": mixed,
        "ties": ties,
    }
