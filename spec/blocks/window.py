"""The sliding window."""

from collections.abc import Iterable
from operator import not_

import numpy as np

from harness.spec import SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Block, Omission, Probe, Random, Slot
from harness.spec.blocks.alignment import distances


class Window(Block):
    """A query reads `window` positions, its own included. Without causality it reads as far ahead too."""

    slot = Slot.VISIBLE
    options = {"window": (None, 2, 3, 1, 5, 20)}
    large_options = {"window": (None, 5, 64, 127, 256, 1000)}
    switch, breaks = "window", ("permutation",)
    probes = (
        Probe("window", options={"causal": bool, "window": bool}),
        Probe("window", options={"causal": not_, "window": bool}),
    )

    def edges(self, case: Case) -> Iterable[int]:
        return (window - 1, window) if (window := case.option("window")) else ()

    def omissions(self, case: Case) -> Iterable[Omission]:
        yield Omission(lambda window: {"window": window}, range(1, case.sizes[SOURCE]))

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if not (window := case.option("window")):
            return None
        # With causality, the only keys ahead that can be read are a prefix's.
        apart = distances(case) if case.option("causal", True) else np.abs(distances(case))
        within: Array = apart < window
        return within

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Whether a window also limits the future is a convention. So code may be spared that pair."""
        spared = not case.option("causal", True) and True in capabilities.options["causal"]
        spared = spared and not capabilities.demands.window_alone
        return case.with_options(window=None) if spared and case.option("window") else case


SHARED = Window()
