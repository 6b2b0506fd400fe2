"""Causal attention with a KV cache. The backward pass, written by hand, is that of one full pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LAYERS = {"q": "query", "k": "keys", "v": "values"}


class Cache(NamedTuple):
    keys: Array  # rotated already
    values: Array
    seen: int  # tokens so far, evicted ones too


def step(cache: Cache | None, **arguments: Any) -> tuple[Array, Array, Cache]:
    """For one chunk: the context [B, H, S, D], the output [B, S, E] and the new cache."""
    done = Step(cache, **arguments)
    return done.context, done.output, done.cache


def backward(cache: None, d_context: Any = 0, d_output: Any = 0, **arguments: Any) -> dict[str, Array]:
    return Step(cache, **arguments).backward(d_context, d_output)


class Step:
    def __init__(
        self,
        cache: Cache | None,
        sizes: tuple[int, ...],
        window: int | None,
        scale: float | None,
        rotary: tuple[str, float, int],
        **arrays: Array | None,
    ) -> None:
        """`sizes` are B, S, H, Hkv, D and E. An array that is None counts as zeros."""
        self.batch, self.length, heads, key_heads, self.width, model_width = sizes
        self.arrays = {name: array for name, array in arrays.items() if array is not None}
        self.dtype, self.rotary = next(iter(self.arrays.values())).dtype, rotary
        self.x = self.array("x", self.batch, self.length, model_width)
        query, keys, values = self.heads("q", heads), self.heads("k", key_heads), self.heads("v", key_heads)

        seen, kept = (cache.seen, cache.keys.shape[2]) if cache else (0, 0)
        self.positions = seen + np.arange(self.length)
        self.query, keys = self.rotate(query, self.positions), self.rotate(keys, self.positions)
        if cache:
            keys = np.concatenate([cache.keys, keys], 2)
            values = np.concatenate([cache.values, values], 2)
        recent = slice(-window if window else None, None)
        self.cache = Cache(keys[:, :, recent], values[:, :, recent], seen + self.length)

        behind = kept + np.arange(self.length)[:, None] - np.arange(keys.shape[2])
        readable = behind >= 0
        if window:
            readable &= behind < window
        owners = np.arange(heads) // (heads // key_heads)
        self.shared = np.eye(key_heads, dtype=self.dtype)[owners]
        self.keys, self.values = keys[:, owners], values[:, owners]
        self.scale = self.width**-0.5 if scale is None else scale
        scores = np.where(readable, self.query @ self.keys.mT * self.scale, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        self.weights = shares / shares.sum(-1, keepdims=True)
        self.context = self.weights @ self.values
        self.output = self.linear(self.merge(self.context), "o", model_width)

    def backward(self, d_context: Array, d_output: Array) -> dict[str, Array]:
        found: dict[str, Array] = {}

        def through(x: Array, layer: str, d_out: Array) -> Array:
            found["W" + layer], found["b_" + layer] = np.einsum("bso,bsi->oi", d_out, x), d_out.sum((0, 1))
            return d_out @ self.array("W" + layer, d_out.shape[-1], x.shape[-1])

        d_output = np.zeros_like(self.output) + d_output
        d_read = self.split(through(self.merge(self.context), "o", d_output)) + d_context
        d_weights = d_read @ self.values.mT
        d_scores = self.scale * self.weights * (d_weights - (self.weights * d_weights).sum(-1, keepdims=True))
        d_keys = np.einsum("bhsd,hk->bksd", d_scores.mT @ self.query, self.shared)
        found["query"] = self.rotate(d_scores @ self.keys, -self.positions)
        found["keys"] = self.rotate(d_keys, -self.positions)
        found["values"] = np.einsum("bhsd,hk->bksd", self.weights.mT @ d_read, self.shared)
        found["x"] = np.sum([through(self.x, layer, self.merge(found[n])) for layer, n in LAYERS.items()], 0)
        return found

    def rotate(self, x: Array, positions: Array) -> Array:
        layout, base, turned = self.rotary
        if layout == "none":
            return x
        pair = np.arange(turned // 2)
        real, imaginary = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
        turns = np.exp(1j * positions[:, None] / float(base) ** (2 * pair / turned))
        out, points = x.copy(), (x[..., real] + 1j * x[..., imaginary]) * turns
        out[..., real], out[..., imaginary] = points.real, points.imag
        return out

    def heads(self, layer: str, count: int) -> Array:
        projected = self.split(self.linear(self.x, layer, count * self.width))
        return projected + self.array(LAYERS[layer], *projected.shape)

    def linear(self, x: Array, layer: str, width: int) -> Array:
        out: Array = x @ self.array("W" + layer, width, x.shape[-1]).T + self.array("b_" + layer, width)
        return out

    def split(self, joined: Array) -> Array:
        return joined.reshape(self.batch, self.length, -1, self.width).swapaxes(1, 2)

    def merge(self, split: Array) -> Array:
        return split.swapaxes(1, 2).reshape(self.batch, self.length, -1)

    def array(self, name: str, *shape: int) -> Array:
        return self.arrays[name] if name in self.arrays else np.zeros(shape, self.dtype)
