"""Linear attention as a recurrence, with its backward pass written by hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def attend(**arguments: Any) -> tuple[Array, Array, Array]:
    """The context [B, Ho, T, Dv], the last state [B, Hv, D, Dv] and the last normaliser [B, Hv, D]."""
    done = Pass(**arguments)
    return done.context, done.final_state, done.sums[-1]


def backward(
    d_context: Any = 0, d_final_state: Any = 0, d_final_normaliser: Any = 0, **arguments: Any
) -> dict[str, Array]:
    found = Pass(**arguments).backward(d_context, d_final_state, d_final_normaliser)
    return {name: gradient for name, gradient in found.items() if arguments[name] is not None}


@dataclass
class Pass:
    query: Array
    keys: Array
    values: Array
    gate: Array | None
    channel_gate: Array | None
    beta: Array | None
    initial_state: Array | None
    initial_normaliser: Array | None
    keep: Array
    feature_map: str
    causal: bool
    scale: float | None
    normalise: bool
    chunk_size: int  # a recurrence has no use for it

    def __post_init__(self) -> None:
        (batch, heads, length, value_width), width = self.values.shape, self.keys.shape[-1]
        self.factor = width**-0.5 if self.scale is None else self.scale
        q, self.to_query = features(self.query, self.feature_map)
        k, self.to_keys = features(self.keys, self.feature_map)
        k = k * self.keep[:, None, :, None]
        shared = self.keys.shape[1]
        q = q.reshape(batch, shared, -1, *q.shape[2:])  # [B, Hkv, G, T, D]
        self.q, self.k = (np.repeat(x, heads // shared, 1) for x in (q, k))
        log_decay = np.zeros_like(self.k)
        if self.gate is not None:
            log_decay = log_decay + self.gate[..., None]
        if self.channel_gate is not None:
            log_decay = log_decay + self.channel_gate
        self.decay = np.exp(log_decay)

        state = np.zeros((batch, heads, width, value_width), q.dtype)
        state = state if self.initial_state is None else self.initial_state
        total = np.zeros_like(state[..., 0]) if self.initial_normaliser is None else self.initial_normaliser
        self.states, self.sums = [state], [total]
        for t in range(length):
            key, value, decay = self.k[:, :, t], self.values[:, :, t], self.decay[:, :, t]
            state = decay[..., None] * state
            if self.beta is not None:
                value = self.beta[:, :, t, None] * (value - recalled(state, key))
            state = state + key[..., None] * value[:, :, None]
            total = decay * total + key
            self.states.append(state)
            self.sums.append(total)
        self.final_state = state

        queries = self.q.shape[3]
        self.seen = seen = np.arange(1, queries + 1) if self.causal else np.full(queries, length)
        self.read_states = np.stack(self.states, 2)[:, :, seen]
        self.read_sums = np.stack(self.sums, 2)[:, :, None, seen]
        read = np.einsum("bhgtk,bhtkv->bhgtv", self.q, self.read_states)
        self.denominator = (self.q * self.read_sums).sum(-1, keepdims=True)
        self.grouped = read / self.denominator if self.normalise else read * self.factor
        self.context = self.grouped.reshape(batch, -1, queries, value_width)

    def backward(self, d_context: Array, d_state: Array, d_total: Array) -> dict[str, Array]:
        d_grouped = (d_context + np.zeros_like(self.context)).reshape(self.grouped.shape)
        d_read = d_grouped / self.denominator if self.normalise else d_grouped * self.factor
        d_denominator = -(d_read * self.grouped).sum(-1, keepdims=True) * self.normalise
        d_q = np.einsum("bhgtv,bhtkv->bhgtk", d_read, self.read_states) + d_denominator * self.read_sums
        d_k, d_v, d_log_decay = (np.zeros_like(x) for x in (self.k, self.values, self.k))
        d_beta = np.zeros_like(d_k[..., 0])
        d_state, d_total = d_state + np.zeros_like(self.states[0]), d_total + np.zeros_like(self.sums[0])
        for t in reversed(range(d_k.shape[2])):
            readers = self.seen == t + 1
            d_state = d_state + np.einsum(
                "bhgtk,bhgtv->bhkv", self.q[:, :, :, readers], d_read[:, :, :, readers]
            )
            d_total = d_total + (self.q[:, :, :, readers] * d_denominator[:, :, :, readers]).sum((2, 3))
            k, written, fade = self.k[:, :, t], self.values[:, :, t], self.decay[:, :, t]
            before, d_after, d_value = fade[..., None] * self.states[t], d_state, recalled(d_state, k)
            if self.beta is not None:
                error, rate = written - recalled(before, k), self.beta[:, :, t, None]
                d_beta[:, :, t] = (d_value * error).sum(-1)
                written, d_value = rate * error, rate * d_value
                d_k[:, :, t] -= recalled(before.mT, d_value)
                d_state = d_state - k[..., None] * d_value[:, :, None]
            d_k[:, :, t] += recalled(d_after.mT, written) + d_total
            d_v[:, :, t] = d_value
            d_log_decay[:, :, t] = (d_state * before).sum(-1) + d_total * fade * self.sums[t]
            d_state, d_total = fade[..., None] * d_state, fade * d_total
        d_q, d_k = (d.reshape(*self.keys.shape[:2], -1, *d.shape[2:]).sum(2) for d in (d_q, d_k))
        return {
            "query": self.to_query(d_q.reshape(self.query.shape)),
            "keys": self.to_keys(d_k * self.keep[:, None, :, None]),
            "values": d_v,
            "gate": d_log_decay.sum(-1),
            "channel_gate": d_log_decay,
            "beta": d_beta,
            "initial_state": d_state,
            "initial_normaliser": d_total,
        }


def recalled(matrix: Array, vector: Array) -> Array:
    product: Array = (vector[:, :, None] @ matrix)[:, :, 0]
    return product


def features(x: Array, kind: str) -> tuple[Array, Callable[[Array], Array]]:
    """With their backward pass."""
    if kind == "elu":
        below = np.exp(np.minimum(x, 0))
        return np.maximum(x, 0) + below, lambda d: d * below
    if kind == "relu":
        return np.maximum(x, 0), lambda d: d * (x > 0)
    if kind == "l2":
        norm = np.sqrt((x * x).sum(-1, keepdims=True))
        unit = x / norm
        return unit, lambda d: (d - unit * (d * unit).sum(-1, keepdims=True)) / norm
    return x, lambda d: d
