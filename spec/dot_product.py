"""The core of every dot-product family: a = softmax(scale q . k + bias) where readable, c = sum a v."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from harness.spec.ball import Ball, einsum
from harness.spec.case import Case
from harness.spec.precision import Array
from harness.spec.signature import QUERIES, SOURCE, Signature


def visible(queries: int, source: int, causal: bool, window: int | None = None, offset: int = 0) -> Array:
    """[T, S]: which positions query t, standing at position `offset` + t, may read.

    A window counts the query's own position, and without causality reaches as far ahead as back.
    """
    behind = np.arange(queries)[:, None] + offset - np.arange(source)
    seen: Array = behind >= 0 if causal else np.ones(behind.shape, bool)
    return seen if window is None else seen & (np.abs(behind) < window)


def readable_in(signature: Signature, case: Case) -> Array:
    """What the masks and the options `causal`, `align` and `window` together let each query read."""
    queries, source = case.sizes[QUERIES], case.sizes[SOURCE]
    offset = source - queries if case.option("align") == "bottom_right" else 0
    in_sight = visible(queries, source, case.option("causal"), case.option("window"), offset)
    readable: Array = signature.readable(case) & in_sight
    return readable


def scale_of(case: Case) -> float:
    scale = case.option("scale")
    return float((case.sizes["D"] ** -0.5 if scale is None else scale) / case.option("temperature", 1.0))


@dataclass(frozen=True)
class Attention:
    query: Ball  # [B, H, T, D], where H = Hkv * G
    keys: Ball  # [B, Hkv, S, D]
    values: Ball  # [B, Hkv, S, Dv]
    scale: float
    scores: Ball  # [B, H, T, S]
    weights: Ball  # [B, H, T, S]
    context: Ball  # [B, H, T, Dv]

    def backward(self, d_context: Ball | None, d_weights: Ball | None = None) -> tuple[Ball, Ball, Ball]:
        """The gradients of the query, the keys and the values."""
        weights, groups = self.weights, self.keys.value.shape[1]
        d_context = d_context or Ball.exact(np.zeros(self.context.value.shape), weights.precision)
        d_read = _per_head("bkgtd,bksd->bkgts", d_context, self.values)
        # Fused kernels get each row's sum from the stored context, which rounds differently.
        from_context = einsum("bhtd,bhtd->bht", d_context, self.context)[..., None]
        if d_weights:
            d_read = d_read + d_weights
            from_context = from_context + (weights * d_weights).sum(-1, keepdims=True)
        row_sum = (weights * d_read).sum(-1, keepdims=True)
        row_sum = Ball(row_sum.value, np.maximum(row_sum.radius, from_context.radius), weights.precision)
        d_scores = (weights * d_read - weights * row_sum).scaled(self.scale)

        def over_each_group(left: Ball, right: Ball) -> Ball:
            return einsum("bkgts,bkgtd->bkgsd", _grouped(left, groups), _grouped(right, groups)).sum(2)

        # `* 1.0` admits a scale that was applied to the other operand.
        return (
            _per_head("bkgts,bksd->bkgtd", d_scores, self.keys * 1.0),
            over_each_group(d_scores, self.query * 1.0),
            over_each_group(weights, d_context),
        )


def attend(
    query: Ball, keys: Ball, values: Ball, readable: Array, scale: float, bias: Ball | None = None
) -> Attention:
    """Each run of G query heads shares one head of keys and values. `readable` broadcasts to the scores."""
    # The scale may go on the query or the scores, or its root on both the query and the keys.
    scores = _per_head("bkgtd,bksd->bkgts", query.scaled(scale), keys * 1.0)
    scores = scores + bias.leading(query.value.shape[-1]) if bias else scores
    weights = scores.softmax(readable)
    context = _per_head("bkgts,bksd->bkgtd", weights, values)
    return Attention(query, keys, values, scale, scores, weights, context)


def split_heads(joined: Ball, heads: int) -> Ball:
    """[B, T, H * D] to [B, H, T, D]."""
    return joined.moved(lambda array: array.reshape(*array.shape[:2], heads, -1).swapaxes(1, 2))


def merge_heads(split: Ball) -> Ball:
    """[B, H, T, D] to [B, T, H * D]."""
    return split.moved(lambda array: array.swapaxes(1, 2).reshape(len(array), array.shape[2], -1))


def _grouped(ball: Ball, groups: int) -> Ball:
    return ball.moved(lambda array: array.reshape(len(array), groups, -1, *array.shape[2:]))


def _per_head(subscripts: str, by_head: Ball, shared: Ball) -> Ball:
    product = einsum(subscripts, _grouped(by_head, shared.value.shape[1]), shared)
    return product.moved(lambda array: array.reshape(len(array), -1, *array.shape[3:]))
