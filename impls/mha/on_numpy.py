"""Multi-head attention, with its backward pass written by hand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Attention:
    """One call. `layers` holds Wq, Wk, Wv and Wo as [out, in], and b_q, b_k, b_v and b_o or None."""

    training = False

    def __init__(
        self,
        query: Array,  # [B, T, E]
        keys: Array | None,  # [B, S, Dk]; the query, if None
        values: Array | None,  # [B, S, Dv]; the keys, if None
        real: Array,  # [B, S], False at padding
        pairs: Array,  # [B, H, T, S], True where a query may read
        bias: Array | None,
        causal: bool,
        align: str,
        scale: float | None,
        dropout: float,
        **layers: Any,
    ) -> None:
        B, H, T, S = pairs.shape
        self.heads, self.layers = H, layers
        self.names = {"q": "query", "k": "query" if keys is None else "keys"}
        self.names["v"] = self.names["k"] if values is None else "values"
        keys = query if keys is None else keys
        self.inputs = {"q": query, "k": keys, "v": keys if values is None else values}
        q, k, v = (self.linear(name, self.inputs[name]) for name in "qkv")
        self.q, self.k, self.v = self.split(q), self.split(k), self.split(v)

        self.scale = self.q.shape[-1] ** -0.5 if scale is None else scale
        scores = self.q @ self.k.mT * self.scale + (0 if bias is None else bias)
        keep = real.reshape(B, 1, 1, S) & pairs
        if causal:
            keep = np.tril(keep, S - T if align == "bottom_right" else 0)
        scores = np.where(keep, scores, -np.inf)
        shares = np.exp(scores - np.where(keep.any(-1), scores.max(-1), 0)[..., None])
        self.weights = shares / np.maximum(shares.sum(-1, keepdims=True), 1)  # only an empty row has less
        if self.training:
            self.weights *= (np.random.random_sample(keep.shape) >= dropout) / (1 - dropout)

        self.context = self.weights @ self.v
        self.inputs["o"] = merged = self.merge(self.context)
        self.output = merged if layers["Wo"] is None else self.linear("o", merged)

    def backward(self, upstream: dict[str, Array]) -> dict[str, Array]:
        gradients: dict[str, Array] = {}

        def through(name: str, d_result: Array) -> Array:
            gradients["W" + name] = np.tensordot(d_result, self.inputs[name], ([0, 1], [0, 1]))
            gradients["b_" + name] = d_result.sum((0, 1))
            d_input: Array = d_result @ self.layers["W" + name]
            return d_input

        d_context = upstream.get("d_context", np.zeros_like(self.context))
        if "d_output" in upstream:
            d_context = d_context + self.split(through("o", upstream["d_output"]))
        d_weights = d_context @ self.v.mT + upstream.get("d_weights", 0)
        d_scores = self.weights * (d_weights - (self.weights * d_weights).sum(-1, keepdims=True)) * self.scale
        d_heads = {"q": d_scores @ self.k, "k": d_scores.mT @ self.q, "v": self.weights.mT @ d_context}
        for name, fed in self.names.items():
            gradients[fed] = gradients.get(fed, 0) + through(name, self.merge(d_heads[name]))
        return {name: g for name, g in gradients.items() if self.layers.get(name, g) is not None}

    def linear(self, name: str, x: Array) -> Array:
        weight, bias = self.layers["W" + name], self.layers["b_" + name]
        result: Array = x @ weight.T + (0 if bias is None else bias)
        return result

    def split(self, x: Array) -> Array:
        return x.reshape(len(x), x.shape[1], self.heads, -1).transpose(0, 2, 1, 3)

    def merge(self, x: Array) -> Array:
        return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)


def attend(*arguments: Any, **layers: Any) -> tuple[Array, Array, Array]:
    call = Attention(*arguments, **layers)
    return call.output, call.context, call.weights


def backward(*arguments: Any, **keywords: Any) -> dict[str, Array]:
    """`keywords` holds the layers, and any of d_output, d_context and d_weights."""
    upstream = {name: keywords.pop(name) for name in list(keywords) if name.startswith("d_")}
    return Attention(*arguments, **keywords).backward(upstream)
