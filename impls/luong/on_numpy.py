"""Luong attention, with its backward pass written by hand. A parameter that is None counts as zeros."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Scored = tuple[Array, Callable[[Array], Arrays]]  # the scores, and their backward pass


def attend(**arguments: Any) -> tuple[Array, Array, Array]:
    """The weights [B, T, S], the context [B, T, Dv] and the attentional state [B, T, Do]."""
    done = Pass(**arguments)
    return done.weights, done.context, done.state


def backward(d_weights: Any = 0, d_context: Any = 0, d_state: Any = 0, **arguments: Any) -> Arrays:
    return Pass(**arguments).backward(d_weights, d_context, d_state)


class Pass:
    def __init__(
        self,
        query: Array,
        keys: Array,
        values: Array | None,
        mask: Array,
        score: str,
        scale: float,
        widths: tuple[int, int],
        **parameters: Array | None,
    ) -> None:
        """`widths` are those of the concat layer and of the state."""
        self.query, self.keys, self.parameters = query, keys, parameters
        self.values, self.read_from = (keys, "keys") if values is None else (values, "values")
        self.hidden_width, self.state_width = widths
        self.scale = scale
        scores, self.through_scores = getattr(self, score)()
        self.weights = softmax(scores * self.scale, mask)
        self.context = self.weights @ self.values

        value_width, query_width = self.values.shape[-1], query.shape[-1]
        self.W_c = self.joined(self.state_width, W_context=value_width, W_query=query_width)
        self.both = np.concatenate([self.context, query], -1)
        self.state = np.tanh(self.both @ self.W_c.T + self.parameter("b_state", self.state_width))

    def backward(self, d_weights: Array, d_context: Array, d_state: Array) -> Arrays:
        value_width = self.values.shape[-1]
        d_sum = d_state * (1 - self.state**2)
        d_both, d_W_c = d_sum @ self.W_c, np.einsum("bto,btj->oj", d_sum, self.both)
        d_read, d_direct = np.split(d_both, [value_width], -1)
        d_read = d_read + d_context
        d_total = d_read @ self.values.mT + d_weights
        d_scores = self.weights * (d_total - (self.weights * d_total).sum(-1, keepdims=True))
        found: Arrays = self.through_scores(d_scores * self.scale)
        found["query"] = found["query"] + d_direct
        found[self.read_from] = found.get(self.read_from, 0) + self.weights.mT @ d_read
        found["W_context"], found["W_query"] = np.split(d_W_c, [value_width], 1)
        return found | {"b_state": d_sum.sum((0, 1))}

    def dot(self) -> Scored:
        return self.query @ self.keys.mT, lambda d: {"query": d @ self.keys, "keys": d.mT @ self.query}

    def general(self) -> Scored:
        query, keys = self.query, self.keys
        W_a = self.parameter("W_a", query.shape[-1], keys.shape[-1])
        mapped = keys @ W_a.T + self.parameter("b_a", query.shape[-1])

        def backward(d_scores: Array) -> Arrays:
            d_mapped = d_scores.mT @ query
            d_W_a = np.einsum("bsq,bsk->qk", d_mapped, keys)
            return {
                "query": d_scores @ mapped,
                "keys": d_mapped @ W_a,
                "W_a": d_W_a,
                "b_a": d_mapped.sum((0, 1)),
            }

        return query @ mapped.mT, backward

    def concat(self) -> Scored:
        query_width, key_width = self.query.shape[-1], self.keys.shape[-1]
        layer = self.joined(self.hidden_width, W=query_width, U=key_width)
        on_query, on_keys = slice(query_width), slice(query_width, None)
        asked, offered = self.query @ layer[:, on_query].T, self.keys @ layer[:, on_keys].T
        hidden = np.tanh(asked[:, :, None] + offered[:, None] + self.parameter("b", self.hidden_width))
        v = self.parameter("v", self.hidden_width)

        def backward(d_scores: Array) -> Arrays:
            d_inner = d_scores[..., None] * v * (1 - hidden**2)
            d_layer = np.empty_like(layer)
            d_layer[:, on_query] = np.einsum("bta,btq->aq", d_inner.sum(2), self.query)
            d_layer[:, on_keys] = np.einsum("bsa,bsk->ak", d_inner.sum(1), self.keys)
            return {
                "query": d_inner.sum(2) @ layer[:, on_query],
                "keys": d_inner.sum(1) @ layer[:, on_keys],
                "W": d_layer[:, :query_width],
                "U": d_layer[:, query_width:],
                "b": d_inner.sum((0, 1, 2)),
                "v": np.einsum("bts,btsa->a", d_scores, hidden),
            }

        return hidden @ v, backward

    def parameter(self, name: str, *shape: int) -> Array:
        found = self.parameters[name]
        return np.zeros(shape, self.query.dtype) if found is None else found

    def joined(self, rows: int, **columns: int) -> Array:
        return np.concatenate([self.parameter(name, rows, count) for name, count in columns.items()], 1)


def softmax(scores: Array, mask: Array) -> Array:
    """A row with nothing to read gets zeros."""
    masked = np.where(mask, scores, -np.inf)
    empty = ~mask.any(-1, keepdims=True)
    shares = np.exp(masked - np.where(empty, 0, masked.max(-1, keepdims=True)))
    weights: Array = shares / np.where(empty, 1, shares.sum(-1, keepdims=True))
    return weights
