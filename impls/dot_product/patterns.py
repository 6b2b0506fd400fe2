"""The masks that go by where a query and a key stand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Places = NDArray[Any]


@dataclass(eq=False, repr=False, kw_only=True)
class Patterns:
    """Their options. Queries stand at `rows`, [T, 1], and keys at `columns`, [S]."""

    window_left: int | None = None
    window_right: int | None = None
    chunk: int | None = None
    prefix: int | None = None
    sparse_block: int | None = None
    local_blocks: int = 0
    global_tokens: int = 0
    documents: Any = None  # [B, every token so far]

    def patterned(self, sight: Any, rows: Places, columns: Places, is_causal: bool, tokens: Any) -> Any:
        """`sight` is what causality allows. `tokens` is [B, 1, 1, S], and False at padding."""
        if self.prefix is not None and self.prefix >= 0:
            sight = sight if is_causal else columns <= rows
            sight = sight | (columns < self.prefix)
        sight = sight & self.between_the_sides(columns - rows)
        if (size := self.chunk or 0) > 0:
            skipped = np.sum(np.cumsum(np.atleast_1d(tokens), -1) == 0, -1, keepdims=True)
            sight = sight & ((rows - skipped) // size == (columns - skipped) // size)
        if (block := self.sparse_block or 0) > 0:
            nearby = abs(rows // block - columns // block) <= self.local_blocks
            sight = sight & (nearby | (rows < self.global_tokens) | (columns < self.global_tokens))
        if (ids := self.documents) is not None:
            of_queries, of_keys = ids[:, None, rows], ids[:, None, None, columns]
            sight = sight & (of_queries == of_keys)
        return sight

    def between_the_sides(self, ahead: Places) -> Any:
        left, right = reach_of(self.window_left), reach_of(self.window_right)
        return (-left <= ahead) & (ahead <= right)


def reach_of(side: int | None) -> float:
    return np.inf if side is None or side < 0 else side
