"""A KV cache for several layers, with a capacity or a window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class KeyValueCache:
    """Keys and values are [B, heads, positions, width]."""

    def __init__(self, capacity: int, window: int | None, evicts: str) -> None:
        self.capacity, self.window, self.evicts = capacity, window, evicts
        self.rows: dict[int, tuple[Array, Array]] = {}  # by layer
        self.counts: dict[int, int] = {}  # of tokens so far, evicted ones too

    def update(self, keys: Array, values: Array, layer: int) -> tuple[Array, Array]:
        """Appends a chunk, and gives what its queries may read."""
        new, count = keys.shape[2], self.counts.get(layer, 0)
        if not self.window and count + new > self.capacity:
            raise ValueError(f"the cache has room for {self.capacity} tokens")
        if layer in self.rows:
            pairs = zip(self.rows[layer], (keys, values), strict=True)
            keys, values = (np.concatenate([old, chunk], axis=2) for old, chunk in pairs)
        else:
            keys, values = keys.copy(), values.copy()
        latest = np.s_[:, :, -self.window :] if self.window else np.s_[...]
        self.rows[layer] = keys[latest], values[latest]
        self.counts[layer] = count + new
        if self.evicts == "first":
            keys, values = keys[latest], values[latest]
        return keys, values

    def lengths(self, layer: int) -> tuple[int, int]:
        """How many tokens it holds, and how many it has seen."""
        held = self.rows[layer][0].shape[2]
        return held, self.counts[layer]

    def reset(self) -> None:
        self.rows.clear()
        self.counts.clear()
