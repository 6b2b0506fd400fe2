"""Block-sparse attention with global tokens: BigBird's without its random blocks, and Longformer's."""

from collections.abc import Iterable
from operator import not_

import numpy as np

from harness.spec import QUERIES, SOURCE, Array, Case, Signature
from harness.spec.block import Probe
from harness.spec.blocks.alignment import query_positions
from harness.spec.blocks.position_mask import PositionMask, at_least

SIZE, LOCAL, GLOBAL = "sparse_block", "local_blocks", "global_tokens"
_ON, _LONGER = at_least(1), {QUERIES: 14, SOURCE: 14}


class BlockSparse(PositionMask):
    """A query reads its own block of `sparse_block` positions, and `local_blocks` more on each side.

    The first `global_tokens` positions read every key, and are read by every query.
    """

    options = {SIZE: (None, 2, 1, 3, 16), LOCAL: (1, 0, 2), GLOBAL: (0, 2, 1, 5)}
    large_options = {SIZE: (None, 1, 16, 64, 100), GLOBAL: (0, 2, 64, 130)}
    comes_with = {LOCAL: SIZE, GLOBAL: SIZE}
    variants = {"block_sparse": (SIZE, LOCAL, GLOBAL)}
    least = {SIZE: 1}
    probes = (
        Probe("block-sparse", sizes=_LONGER, options={SIZE: _ON}),
        Probe("block-sparse", sizes=_LONGER, options={SIZE: _ON, GLOBAL: _ON, "causal": not_}),
        Probe("block-sparse", sizes=_LONGER, options={SIZE: _ON, GLOBAL: _ON, "causal": bool}),
    )

    def edges(self, case: Case) -> Iterable[int]:
        if not (size := self.setting(case, SIZE)):
            return ()
        local, count = self._reach(case)
        return (count - 1, count, (local + 1) * size - 1, (local + 1) * size)

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if not (size := self.setting(case, SIZE)):
            return None
        local, count = self._reach(case)
        queries, keys = query_positions(case)[:, None], np.arange(case.sizes[SOURCE])
        pattern: Array = (
            (np.abs(queries // size - keys // size) <= local) | (queries < count) | (keys < count)
        )
        return pattern

    def _reach(self, case: Case) -> tuple[int, int]:
        return self.setting(case, LOCAL) or 0, self.setting(case, GLOBAL) or 0


SHARED = BlockSparse()
