"""Dot-product attention with every option, and its backward pass written by hand."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .absorbed import Absorbed
from .beams import reorder  # noqa: F401  (the binding calls it)
from .left_padding import LeftPadded
from .mods import Mods
from .patterns import Patterns
from .scaled_rope import ScaledRope
from .score_variants import ScoreVariants
from .serving import by_sequence, gradients_by_sequence

Array = NDArray[Any]
HEADS = {"q": "query", "k": "keys", "v": "values"}
TILE = 0  # above 0, the softmax reads this many keys at a time, as fused kernels do
SPLIT: Any = None  # if set, it says from the length how many keys each of several splits reads by itself


class KeptRows(NamedTuple):
    """A KV cache."""

    keys: Array  # rotated already
    values: Array
    seen: int  # tokens so far, evicted ones too


@dataclass(eq=False, repr=False)
class Attention(Absorbed, ScoreVariants, Patterns, Mods, LeftPadded):
    """One call. An option that a family lacks keeps its default."""

    # query, keys and values: [B, heads, length, width], or [B, length, width] to be projected, as x is.
    # Wq, Wk, Wv and Wo as [out, in], and b_q, b_k, b_v and b_o. Any may be absent.
    arrays: dict[str, Array]
    D: int  # the width of a head
    E: int = 0  # the width of the output
    cache: KeptRows | None = None
    pairs: Any = True  # [B, H, T, S], True where a query may read
    bias: Array | None = None
    causal: bool = True
    align: str = "bottom_right"
    window: int | None = None
    scale: float | None = None
    temperature: float = 1.0
    softcap: float | None = None
    dropout: float = 0.0
    output_dropout: float = 0.0
    training: bool = False
    seed: int | None = None  # of the dropout
    rope: str = "none"
    base: float = 10000.0
    rotary_dim: int = 0
    rope_scaling: dict[str, Any] | None = None

    def forward(self) -> KeptRows:
        """Sets the weights, the context and the output, and gives the new cache."""
        self.skip_evicted(self.cache)
        q, k, v = self.project()
        q, k = self.normed("q", q), self.normed("k", k)
        seen = self.cache.seen if self.cache else 0
        self.positions = seen + np.arange(q.shape[2])
        q, k = self.rotate(q, self.positions), self.rotate(k, self.positions)
        q, k = self.with_latents(q, k, v)
        if self.cache:
            k = np.concatenate([self.cache.keys, k], 2)
            v = np.concatenate([self.cache.values, v], 2)
        recent = slice(-self.window if self.window else None, None)
        cache = KeptRows(k[:, :, recent], v[:, :, recent], seen + q.shape[2])
        self.q, self.group = q, q.shape[1] // k.shape[1]
        self.k, self.v = self.for_each_head(k), self.for_each_head(v)

        scores = self.capped(self.q @ self.k.mT * self.factor())
        scores = self.by_score_mod(scores)
        scores = self.with_position_biases(scores)
        keep, bias = np.broadcast_to(self.real & self.pairs, scores.shape), self.bias
        if bias is not None:
            scores = scores + bias
        keep = keep & self.in_sight(*scores.shape[2:])
        keep = self.by_mask_mod(keep, scores)
        weights = softmax(scores, keep, axis=-1)
        if SPLIT:
            weights = by_splits(np.where(keep, scores, -np.inf), SPLIT(scores.shape[3]))
        self.kept = self.multipliers(weights.shape, self.dropout)
        dropped = weights * self.kept
        self.weights, self.context = weights, dropped @ self.v
        if TILE:
            self.weights, self.context = self.by_tiles(np.where(keep, scores, -np.inf))
        self.normalise(scores, keep)
        merged = self.merge(self.context)
        self.output = merged @ self.output_weight().T + self.arrays.get("b_o", 0)
        self.output_kept = self.multipliers(self.output.shape, self.output_dropout)
        self.output = self.output * self.output_kept
        return cache

    def backward(
        self, d_context: Any = 0, d_weights: Any = 0, d_output: Any = 0, d_lse: Any = 0
    ) -> dict[str, Array]:
        """After a forward call with no cache."""
        found: dict[str, Array] = {}

        def through(layer: str, x: Array, weight: Array, d_result: Array) -> Array:
            found["W" + layer] = np.tensordot(d_result, x, ([0, 1], [0, 1]))
            found["b_" + layer] = d_result.sum((0, 1))
            d_x: Array = d_result @ weight
            return d_x

        d_output = np.zeros_like(self.output) + d_output * self.output_kept
        d_merged = through("o", self.merge(self.context), self.output_weight(), d_output)
        d_read = self.split(d_merged, self.v.shape[3]) + d_context
        weights, d_total = self.weights, (d_read @ self.v.mT) * self.kept + d_weights
        d_scores = weights * (d_total - (weights * d_total).sum(-1, keepdims=True))
        d_scores = self.with_normaliser(d_scores, d_total, d_lse, found)
        d_scores = self.before_score_mod(d_scores)
        if self.softcap:
            d_scores = d_scores * (1 - self.squashed**2)
        d_q = self.rotate(d_scores @ self.k * self.factor(), self.positions, backward=True)
        d_k = self.rotate(
            self.over_each_group(d_scores.mT @ self.q) * self.factor(), self.positions, backward=True
        )
        d_q, d_k = self.without_latents(d_q, d_k)
        d_q, d_k = self.before_the_norm("q", d_q, found), self.before_the_norm("k", d_k, found)
        d_heads = {"q": d_q, "k": d_k, "v": self.over_each_group((weights * self.kept).mT @ d_read)}
        found |= {name: d_heads[layer] for layer, name in self.given().items()}
        self.add_latent_gradients(found)
        for layer, name in self.sources().items():
            d_x = through(layer, self.arrays[name], self.arrays["W" + layer], self.merge(d_heads[layer]))
            found[name] = found.get(name, 0) + d_x
        return {name: gradient for name, gradient in found.items() if name in self.arrays}

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def multipliers(self, shape: tuple[int, ...], rate: float) -> Any:
        """Of dropout: 0, or the scale of what is kept."""
        if not self.training or not rate:
            return self.q.dtype.type(1)
        kept = self.random.random(shape) >= rate
        return (kept / (1 - rate)).astype(self.q.dtype)

    def given(self) -> dict[str, str]:
        """The inputs that are split into heads already."""
        return {layer: name for layer, name in HEADS.items() if np.ndim(self.arrays.get(name, 0)) == 4}

    def sources(self) -> dict[str, str]:
        """The input that each layer projects."""
        if "x" in self.arrays or self.given():
            return dict.fromkeys(HEADS, "x") if "x" in self.arrays else {}
        keys = "keys" if "keys" in self.arrays else "query"
        return {"q": "query", "k": keys, "v": "values" if "values" in self.arrays else keys}

    def project(self) -> list[Array]:
        heads = {layer: self.arrays[name] for layer, name in self.given().items()}
        inputs = {layer: self.arrays[name] for layer, name in self.sources().items()}
        joined = {layer: self.linear(layer, x) for layer, x in inputs.items()}
        for layer, projected in joined.items():
            heads[layer] = self.split(projected, self.D) + heads.get(layer, 0)
        return [heads[layer] for layer in HEADS]

    def linear(self, layer: str, x: Array) -> Array:
        result: Array = x @ self.arrays["W" + layer].T + self.arrays.get("b_" + layer, 0)
        return result

    def output_weight(self) -> Array:
        return self.arrays.get("Wo", np.zeros((self.E, self.context[0, :, 0].size), self.q.dtype))

    def split(self, x: Array, width: int) -> Array:
        return x.reshape(len(x), x.shape[1], -1, width).transpose(0, 2, 1, 3)

    def merge(self, x: Array) -> Array:
        return x.transpose(0, 2, 1, 3).reshape(len(x), x.shape[2], -1)

    def rotate(self, x: Array, positions: Array, backward: bool = False) -> Array:
        if self.rope == "none":
            return x
        if "query" in self.sources().values():
            turn = self.rotary_for(x, self.places(x), self.rotary_dim)
            return (turn.backward if backward else turn.forward)(x)
        rotary = self.rotary_for(x, self.less_padding(positions), self.rotary_dim)
        return rotary.backward(x) if backward else rotary.forward(x)

    def rotary_for(self, x: Array, positions: Array, turned: int) -> "Rotary":
        positions = self.arrays.get("mrope_positions", positions)
        return Rotary(x.shape[-1], positions, self.rope, self.base, turned, x.dtype.name, self.rope_scaling)

    def places(self, x: Array) -> Array:
        """[B or 1, length]: where the queries or the keys stand, when there is no cache."""
        length, last = x.shape[2], self.arrays[self.sources()["k"]].shape[1]
        counted = np.arange(last - length, last) if self.align == "bottom_right" else np.arange(length)
        return self.arrays.get("positions", counted[None])

    def for_each_head(self, shared: Array) -> Array:
        return np.repeat(shared, self.group, axis=1)

    def over_each_group(self, by_head: Array) -> Array:
        summed: Array = by_head.reshape(len(by_head), -1, self.group, *by_head.shape[2:]).sum(2)
        return summed

    def factor(self) -> float:
        default: float = self.D**-0.5
        return (default if self.scale is None else self.scale) / self.temperature

    def capped(self, scores: Array) -> Array:
        if not self.softcap:
            return scores
        self.squashed: Array = np.tanh(scores / self.softcap)
        return self.softcap * self.squashed

    def in_sight(self, T: int, S: int) -> Array:
        """What causality and the window allow."""
        own = S - T if self.align == "bottom_right" else 0  # the diagonal of each query's own position
        plain = np.tri(T, S, own, bool) if self.causal else np.ones((T, S), bool)
        evicted = self.cache.seen - self.cache.keys.shape[2] if self.cache else 0
        rows, columns = evicted + own + np.arange(T)[:, None], evicted + np.arange(S)
        allowed: Array = self.patterned(plain, rows, columns, self.causal, self.tokens)
        if window := self.window:
            allowed &= ~np.tri(T, S, own - window, bool)
            allowed &= self.causal or np.tri(T, S, own + window - 1, bool)
        return allowed

    def by_tiles(self, masked: Array) -> tuple[Array, Array]:
        """The weights and the context again, by an online softmax."""
        top = np.full_like(masked[..., :1], -np.inf)
        shift, total, read = np.zeros_like(top), np.zeros_like(top), np.zeros_like(self.context)
        for start in range(0, masked.shape[3], TILE):
            tile, v = masked[..., start : start + TILE], self.v[:, :, start : start + TILE]
            new_top = np.maximum(top, tile.max(-1, keepdims=True))
            shift = np.where(new_top == -np.inf, 0, new_top)  # a row may have read nothing so far
            terms, rescale = np.exp(tile - shift), np.exp(top - shift)
            total = total * rescale + terms.sum(-1, keepdims=True)
            terms = terms * np.broadcast_to(self.kept, masked.shape)[..., start : start + terms.shape[3]]
            read = read * rescale + terms @ v
            top = new_top
        total = np.where(total == 0, 1, total)
        return np.exp(masked - shift) / total, read / total


def softmax(scores: Array, keep: Array, axis: int) -> Array:
    """A row with nothing to read gets zeros."""
    masked, empty = np.where(keep, scores, -np.inf), ~keep.any(axis, keepdims=True)
    shares = np.exp(masked - np.where(empty, 0, masked.max(axis, keepdims=True)))
    weights: Array = shares / np.where(empty, 1, shares.sum(axis, keepdims=True))
    return weights


def by_splits(masked: Array, size: int) -> Array:
    """The weights again, from splits of the keys that are merged by their log-sum-exps."""
    pieces = np.split(masked, range(size, masked.shape[3], size), -1)
    sums = np.concatenate([np.logaddexp.reduce(piece, -1, keepdims=True) for piece in pieces], -1)
    parts = softmax(sums, sums > -np.inf, -1)
    own = (softmax(piece, piece > -np.inf, -1) for piece in pieces)
    return np.concatenate([each * parts[..., [at]] for at, each in enumerate(own)], -1)


class Rotary:
    """Turns the first `rotary_dim` channels of [B, heads, S, width], at positions [B, S] or [3, B, S]."""

    def __init__(
        self,
        width: int,
        positions: Array,
        layout: str,
        base: float,
        rotary_dim: int,
        dtype: str,
        rope_scaling: dict[str, Any] | None = None,
    ) -> None:
        scaling = ScaledRope(rope_scaling, width, base, rotary_dim)
        places, base, rotary_dim = scaling.by_pair(positions), scaling.theta, scaling.turned
        frequencies = float(base) ** -(np.arange(0, rotary_dim, 2) / rotary_dim)
        frequencies = scaling.applied(frequencies, positions)
        angles = places * frequencies
        tables = np.empty((*angles.shape[:-1], rotary_dim))
        for members in pairs_of(layout, rotary_dim):
            tables[..., members] = angles
        size = scaling.magnitude()
        self.cos, self.sin = stored(np.cos(tables) * size, dtype), stored(np.sin(tables) * size, dtype)
        self.firsts, self.seconds = pairs_of(layout, rotary_dim)
        # Where the turned channels and the others are read from, and where they are written.
        self.read = slice(rotary_dim), slice(rotary_dim, width)
        self.written = self.read

    def forward(self, x: Array) -> Array:
        turning, out = x[..., self.read[0]], np.empty_like(x)
        out[..., self.written[0]] = turning * self.cos + self.quarter_turn(turning) * self.sin
        out[..., self.written[1]] = x[..., self.read[1]]
        return out

    def backward(self, d_out: Array) -> Array:
        d_turned, d_x = d_out[..., self.written[0]], np.empty_like(d_out)
        d_x[..., self.read[0]] = d_turned * self.cos - self.quarter_turn(d_turned * self.sin)
        d_x[..., self.read[1]] = d_out[..., self.written[1]]
        return d_x

    def quarter_turn(self, x: Array) -> Array:
        out = np.empty_like(x)
        out[..., self.firsts], out[..., self.seconds] = -x[..., self.seconds], x[..., self.firsts]
        return out


def pairs_of(layout: str, width: int) -> tuple[slice, slice]:
    """The first channel of each pair, and the second."""
    if layout == "half":
        return slice(width // 2), slice(width // 2, width)
    return slice(0, width, 2), slice(1, width, 2)


def stored(array: Array, dtype: str) -> Array:
    """As `dtype` would hold it. numpy has no bfloat16, which keeps 8 significant bits."""
    if dtype != "bfloat16":
        return array.astype(dtype)
    fraction, exponent = np.frexp(array.astype(np.float32))
    kept: Array = np.ldexp(np.round(fraction * 256) / 256, exponent)
    return kept


def call_of(arguments: dict[str, Any]) -> Attention:
    options = {field.name: arguments[field.name] for field in fields(Attention) if field.name in arguments}
    arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray) and name not in options}
    return Attention(arrays, **options)


@by_sequence
def attend(**arguments: Any) -> tuple[Array, Array, Array, Array, KeptRows]:
    call = call_of(arguments)
    cache = call.forward()
    return call.context, call.weights, call.output, call.lse, cache


@gradients_by_sequence
def backward(**arguments: Any) -> dict[str, Array]:
    """Also takes any of d_context, d_weights, d_output and d_lse."""
    call = call_of(arguments)
    call.forward()
    return call.backward(**{name: array for name, array in arguments.items() if name.startswith("d_")})


def embed(x: Array, keys: Array | None, Hkv: int, positions: Array | None, offset: int, **how: Any) -> Any:
    """The rotary embedding alone. Given d_rotated or d_rotated_keys, it is the backward pass."""
    fed = {"x": how.pop("d_rotated", None), "keys": how.pop("d_rotated_keys", None)}
    positions = np.arange(x.shape[2])[None] if positions is None else positions
    if (three := how.pop("mrope_positions", None)) is not None:
        positions = three
    rotary = Rotary(x.shape[3], positions + offset, **how)
    if gradients := {name: rotary.backward(d_out) for name, d_out in fed.items() if d_out is not None}:
        return gradients
    keys = np.zeros((len(x), Hkv, *x.shape[2:]), x.dtype) if keys is None else keys
    return rotary.forward(x), rotary.forward(keys)
