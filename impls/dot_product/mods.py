"""FlexAttention's mask_mod and score_mod, as functions of numpy arrays that broadcast."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np


@dataclass(eq=False, repr=False, kw_only=True)
class Mods:
    """The two functions, and the steps that call them."""

    mask_mod: Any = None
    score_mod: Any = None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """What the rest of the call holds."""

    def mod_indices(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        b, h, _, kv_idx = np.indices(shape, sparse=True)
        dropped_keys = self.cache.seen + shape[2] - shape[3] if self.cache else 0
        return b, h, dropped_keys - self.ahead(*shape[2:])[:, :1], dropped_keys + kv_idx

    def by_score_mod(self, raw: Any) -> Any:
        if not self.score_mod:
            return raw
        b, h, q_idx, kv_idx = self.mod_indices(raw.shape)
        self.modify: Any = lambda score: self.score_mod(score, b, h, q_idx, kv_idx) + np.zeros_like(score)
        self.unmodified = raw
        return self.modify(raw)

    def before_score_mod(self, d_modified: Any) -> Any:
        """By a central difference, since the function is not known."""
        if not self.score_mod:
            return d_modified
        point = self.unmodified.astype(float)
        nudge = 1e-6 * (1 + abs(point))
        slope = np.nan_to_num((self.modify(point + nudge) - self.modify(point - nudge)) / (2 * nudge))
        return d_modified * slope.astype(d_modified.dtype)

    def by_mask_mod(self, permitted: Any, modified: Any) -> Any:
        if self.score_mod:
            permitted = permitted & (modified != -np.inf)
        if not self.mask_mod:
            return permitted
        b, h, q_idx, kv_idx = self.mod_indices(permitted.shape)
        return permitted & self.mask_mod(b, h, q_idx, kv_idx)
