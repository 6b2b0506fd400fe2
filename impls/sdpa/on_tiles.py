"""Attention as fused kernels compute it: one tile of keys at a time, with an online softmax."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
TILE = 16


def tiles(
    query: Array,
    keys: Array,
    values: Array,
    real: Array,
    pairs: Array,
    bias: Array | None,
    causal: bool,
    align: str,
    window: int | None,
    scale: float | None,
    temperature: float,
) -> Iterator[tuple[Array, Array, Array]]:
    """For each tile: its scores, -inf where masked; its scaled keys; and its values."""
    (_, H, T, D), (_, Hkv, S, _) = query.shape, keys.shape
    factor = (1 / D**0.5 if scale is None else scale) / temperature
    owner = np.arange(H) // (H // Hkv)
    stands_at = np.arange(T)[:, None] + (S - T) * (align == "bottom_right")
    for start in range(0, S, TILE):
        at = slice(start, start + TILE)
        ahead = np.arange(S)[at] - stands_at
        hidden = ~(real[:, None, None, at] & pairs[..., at]) | (causal & (ahead > 0))
        if window is not None:
            hidden |= np.abs(ahead) >= window
        k, v = keys[:, owner, at] * factor, values[:, owner, at]
        scores = query @ k.mT + (0 if bias is None else bias[..., at])
        yield np.where(hidden, -np.inf, scores), k, v


def attend(*arguments: Any) -> tuple[Array, Array]:
    """The context, and the weights as a second pass rebuilds them. Takes the arguments of `tiles`."""
    query, _, values = arguments[:3]
    top = np.full((*query.shape[:3], 1), -np.inf, query.dtype)
    shift, total = np.zeros_like(top), np.zeros_like(top)
    read = np.zeros((*query.shape[:3], values.shape[-1]), query.dtype)
    for scores, _, v in tiles(*arguments):
        new_top = np.maximum(top, scores.max(-1, keepdims=True))
        shift = np.where(new_top == -np.inf, 0, new_top)  # a row may have read nothing so far
        shares, rescale = np.exp(scores - shift), np.exp(top - shift)
        total = total * rescale + shares.sum(-1, keepdims=True)
        read = read * rescale + shares @ v
        top = new_top
    total = np.where(total == 0, 1, total)
    weights = np.concatenate([np.exp(scores - shift) / total for scores, _, _ in tiles(*arguments)], -1)
    return read / total, weights


def backward(
    *arguments: Any, d_context: Array | None = None, d_weights: Array | None = None
) -> dict[str, Array]:
    query, keys, values, *_, scale, temperature = arguments
    context, weights = attend(*arguments)
    d_context = np.zeros_like(context) if d_context is None else d_context
    d_weights = np.zeros_like(weights) if d_weights is None else d_weights
    row_sum = (d_context * context).sum(-1, keepdims=True) + (d_weights * weights).sum(-1, keepdims=True)
    scaled_query = query * ((scale or keys.shape[-1] ** -0.5) / temperature)
    d_query, d_keys, d_values = np.zeros_like(query), np.zeros_like(keys), np.zeros_like(values)
    for number, (_, k, v) in enumerate(tiles(*arguments)):
        part = slice(number * TILE, (number + 1) * TILE)
        d_scores = weights[..., part] * (d_context @ v.mT + d_weights[..., part] - row_sum)
        d_query += d_scores @ k
        for into, by_head in (
            (d_keys, d_scores.mT @ scaled_query),
            (d_values, weights[..., part].mT @ d_context),
        ):
            into[:, :, part] = by_head.reshape(*keys.shape[:2], -1, *by_head.shape[2:]).sum(2)
    return {"query": d_query, "keys": d_keys, "values": d_values}
