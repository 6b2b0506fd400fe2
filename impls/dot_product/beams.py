"""Beam search's step on a KV cache."""

from typing import Any


def reorder(cache: Any, beam_idx: Any) -> Any:
    """New beam b continues the old beam `beam_idx[b]`."""
    old_keys, old_values = cache.keys, cache.values
    return cache._replace(keys=old_keys[beam_idx], values=old_values[beam_idx])
