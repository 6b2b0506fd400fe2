"""A window with a reach of its own on each side, as in flash-attention and ONNX."""

from collections.abc import Iterable
from operator import not_

import numpy as np

from harness.spec import QUERIES, SOURCE, Array, Case, Signature
from harness.spec.block import Omission, Probe
from harness.spec.blocks.alignment import distances
from harness.spec.blocks.position_mask import PositionMask, at_least

LEFT, RIGHT = "window_left", "window_right"
_BOUNDED = at_least(0)


class UnevenWindow(PositionMask):
    """The query at p reads from p - window_left to p + window_right, inclusive. None or -1 is no bound."""

    options = {LEFT: (None, 2, 0, 1, 4, 19), RIGHT: (None, 1, 0, 3, 2, 19)}
    large_options = {LEFT: (None, 4, 63, 128, 255, 1000), RIGHT: (None, 0, 5, 64, 127, 300)}
    variants = {"uneven_window": (LEFT, RIGHT)}
    least = {LEFT: 0, RIGHT: 0}
    probes = (
        Probe("uneven window", options={LEFT: _BOUNDED, "causal": bool}),
        Probe("uneven window", options={LEFT: _BOUNDED, "causal": not_}),
        Probe("uneven window", options={RIGHT: _BOUNDED, "causal": not_}),
        Probe("uneven window", options={RIGHT: _BOUNDED, "causal": bool}),
        Probe("uneven window", options={LEFT: _BOUNDED, RIGHT: _BOUNDED, "causal": not_}),
        Probe("uneven window", options={LEFT: lambda left: left == 0}),
        Probe("uneven window", options={RIGHT: lambda right: right == 0, "causal": not_}),
        Probe("uneven window", sizes={QUERIES: 6}, options={LEFT: _BOUNDED, "align": "bottom_right".__eq__}),
    )

    def edges(self, case: Case) -> Iterable[int]:
        left, right = self.setting(case, LEFT), self.setting(case, RIGHT)
        return [*(() if left is None else (left, left + 1)), *(() if right is None else (-right - 2,))]

    def omissions(self, case: Case) -> Iterable[Omission]:
        """With causality, `window` says the same."""
        reaches = () if case.option("causal", True) else range(case.sizes[SOURCE] - 1)
        yield Omission(lambda reach: {LEFT: reach}, reaches)
        yield Omission(lambda reach: {RIGHT: reach}, reaches)

    def visible(self, signature: Signature, case: Case) -> Array | None:
        left, right = self.setting(case, LEFT), self.setting(case, RIGHT)
        if left is None and right is None:
            return None
        behind = distances(case)
        return (behind <= (np.inf if left is None else left)) & (
            -behind <= (np.inf if right is None else right)
        )


SHARED = UnevenWindow()
