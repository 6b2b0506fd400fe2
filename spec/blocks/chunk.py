"""Attention within chunks, as in Llama 4."""

from collections.abc import Iterable
from dataclasses import replace
from operator import not_

import numpy as np

from harness.spec import MASK, QUERIES, SOURCE, Array, Capabilities, Case, Feature, Signature
from harness.spec.block import Omission, Probe, Random
from harness.spec.blocks.alignment import query_positions
from harness.spec.blocks.position_mask import PositionMask, at_least, can_be_spared, left_padding

_ON = at_least(1)


class Chunk(PositionMask):
    """A query reads only keys of its own chunk. The first chunk starts at a row's first real token."""

    last_in_slot = True  # so that it sees the padding as the other masks leave it
    options = {"chunk": (None, 3, 2, 4, 1, 16, 20)}
    large_options = {"chunk": (None, 5, 64, 100, 256, 1000)}
    variants = {"chunk": ("chunk",)}
    least = {"chunk": 1}
    probes = (
        Probe("chunk", options={"chunk": _ON, "causal": bool}),
        Probe("chunk", options={"chunk": _ON, "causal": not_}),
        Probe("chunk", sizes={QUERIES: 6}, options={"chunk": _ON, "align": "bottom_right".__eq__}),
    )

    def edges(self, case: Case) -> Iterable[int]:
        return (size - 1, size, 2 * size - 1, 2 * size) if (size := self.setting(case, "chunk")) else ()

    def omissions(self, case: Case) -> Iterable[Omission]:
        yield Omission(lambda size: {"chunk": size}, range(2, case.sizes[SOURCE]))

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if not (size := self.setting(case, "chunk")):
            return None
        first = left_padding(case.arrays[MASK])[:, None, None] if MASK in case.arrays else 0
        queries, keys = query_positions(case)[:, None] - first, np.arange(case.sizes[SOURCE]) - first
        together: Array = queries // size == keys // size
        return together

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Whether chunks imply causality is a convention. So code that can be causal is spared that pair."""
        if not self.setting(case, "chunk"):
            return case
        if not case.option("causal", True) and can_be_spared(capabilities, "chunk", "causal"):
            return case.with_options(chunk=None)
        return case.with_arrays({MASK: self._padding(case, capabilities)}) if MASK in case.arrays else case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if not self.setting(case, "chunk"):
            return True
        is_settled = MASK not in case.arrays or (case.arrays[MASK] == self._padding(case, capabilities)).all()
        return bool(is_settled) and super().admits(case, capabilities)

    def _padding(self, case: Case, capabilities: Capabilities) -> Array:
        """The case's mask, with as few more real tokens as make every way of counting them agree.

        So it has no hole, and a padded query reads nothing or stands in the last real token's chunk.
        """
        mask, size = case.arrays[MASK], case.option("chunk")
        first, last = query_positions(replace(case, rows=None))[[0, -1]]
        start, end = left_padding(mask), case.sizes[SOURCE] - left_padding(mask[:, ::-1])
        if Feature.PADDING_APART not in capabilities:
            start = np.zeros_like(start)
        elif first or not case.option("causal", True):
            start = np.minimum(start, first)
        end = np.maximum(end, start + (last - start) // size * size + 1)
        keys = np.arange(case.sizes[SOURCE])
        settled: Array = (start <= keys) & (keys < end) & mask.any(-1, keepdims=True)
        return settled


SHARED = Chunk()
