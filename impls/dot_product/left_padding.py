"""Decoding rows that are padded on the left."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False, repr=False, kw_only=True)
class LeftPadded:
    """With a cache, `real` covers every token so far, evicted ones too."""

    real: Any = True  # [B, 1, 1, S], False at padding
    tokens: Any = True  # `real` as it was given
    is_prefill: bool = True

    def skip_evicted(self, cache: Any) -> None:
        self.tokens, self.is_prefill = self.real, not cache
        if cache:
            evicted = cache.seen - cache.keys.shape[2]
            self.real = bool(np.all(self.tokens)) or self.tokens[..., evicted:]

    def less_padding(self, slots: Any) -> Any:
        """[B or 1, T]: a token's position is the number of real tokens before it."""
        if np.all(self.tokens):
            return slots[None]
        padding = np.sum(~self.tokens[:, 0], -1)
        return np.maximum(slots - padding, 0)
