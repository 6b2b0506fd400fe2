"""A mask for padding, causality and a window at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def padding_mask(real: Array, tokens: Array | None, pad_id: int) -> Array:
    """[B, S], True at the real tokens."""
    found: Array = real if tokens is None else np.logical_and(real, np.not_equal(tokens, pad_id))
    return found


def position_mask(T: int, S: int, causal: bool, align: str, offset: int, window: int | None) -> Array:
    """[T, S], True where causality and the window let a query read."""
    own = offset + (S - T if align == "bottom_right" else 0)  # the diagonal of each query's own position
    allowed = np.ones((T, S), bool)
    if causal:
        allowed = np.tril(allowed, own)
    if window:
        reach = window - 1
        allowed = np.tril(np.triu(allowed, own - reach), own + reach)
    return allowed


def build(
    real: Array,
    pairs: Array,
    tokens: Array | None,
    query_tokens: Array | None,
    pad_id: int,
    hides_padded_queries: bool,
    **where: Any,
) -> tuple[Array, Array, Array]:
    """[B, H, T, S] each: True where a query may read, True where it may not, and to add to the scores."""
    unpadded = padding_mask(real, tokens, pad_id)
    in_sight = position_mask(*pairs.shape[2:], **where)
    keep = pairs & (unpadded[:, np.newaxis, np.newaxis] & in_sight)
    if hides_padded_queries:
        asking = unpadded if query_tokens is None else np.not_equal(query_tokens, pad_id)
        keep = np.where(asking[:, np.newaxis, :, np.newaxis], keep, False)
    added = np.zeros(keep.shape, np.float32)
    added[~keep] = -np.inf
    return keep, np.logical_not(keep), added
