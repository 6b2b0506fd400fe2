"""The state of linear attention: it decays, each token writes to it, and each query reads it."""

from collections.abc import Iterator
from math import prod

import numpy as np

from harness.spec import SOURCE, Array, Capabilities, Case
from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.dot_product import scale_of
from harness.spec.blocks.feature_map import features_of, lengths_of
from harness.spec.blocks.same_length import with_size
from harness.spec.elementwise import joined, monotone, power, widened
from harness.spec.recurrence import Recurrence

GATES = ("gate", "channel_gate")
DENOMINATOR_GUARD = 1e-5  # that right code may add
_LONGEST = 200
_MOST_ELEMENTS = 1 << 17  # in all the states together, which the oracle holds several times
_TOKENS, _STATE = ("B", "Hv", "S"), ("B", "Hv", "D", "Dv")


class LinearState(Block):
    """S = exp(gate) S; S += k u^T, where u is v or beta (v - S^T k); context = scale S^T q.

    The normaliser is one more column of the state, to which each key is added as it is.
    """

    slot = Slot.READ
    options = {
        "causal": (True, False),
        "scale": (None, 1.0, 0.3),  # None stands for 1 / sqrt(D)
        "normalise": (False, True),
        "chunk_size": (64, 16, 32),  # for code that takes one. It changes no result
    }
    inputs = {
        "values": (*_TOKENS, "Dv"),
        "gate": _TOKENS,
        "channel_gate": (*_TOKENS, "D"),
        "beta": _TOKENS,
        "initial_state": _STATE,
        "initial_normaliser": _STATE[:-1],
    }
    outputs = {"context": ("B", "Ho", "T", "Dv"), "final_state": _STATE, "final_normaliser": _STATE[:-1]}
    optional = dict.fromkeys(list(inputs)[1:])
    variants = {
        "gate": ("gate",),
        "channel_gate": ("channel_gate",),
        "delta": ("beta",),
        "normaliser": ("normalise", "initial_normaliser", "final_normaliser"),
    }

    def run(self, p: OraclePass) -> Iterator[None]:
        case, sizes, beta = p.case, p.case.sizes, p.values.get("beta")
        by_state = (sizes["B"], sizes["Hv"], sizes["G"], sizes["T"], -1)
        by_key = (sizes["B"], sizes["Hkv"], sizes["Gv"], -1, sizes["D"])
        q = p.values["q"].moved(
            lambda array: np.stack(np.split(array, sizes["Hkv"], 1), 1).repeat(sizes["Gv"], 1)
        )
        k = p.values["k"].moved(lambda array: array.repeat(sizes["Gv"], 1))
        v = joined([p.values["values"], Ball.exact(np.ones((*k.value.shape[:3], 1)), p.precision)], -1)
        gates = case.arrays.get("channel_gate", 0) + p.value("gate").value[..., None]
        is_value = np.arange(sizes["Dv"] + 1) < sizes["Dv"]
        recurrence = Recurrence(gates, k, beta.value[..., None] * is_value if beta else None)
        start = joined([p.value("initial_state"), p.value("initial_normaliser")[..., None]], -1)
        writes = k[..., None] * ((v * beta[..., None]).where(is_value, v) if beta else v)[:, :, :, None]
        states = recurrence.states(joined([start[:, :, None], writes], 2))

        # Without causality every query reads the last state.
        is_causal, scale = case.option("causal"), scale_of(case)
        read_from, axes = (states[:, :, 1:], "bhtkv") if is_causal else (states[:, :, -1], "bhkv")
        read = einsum(f"bhgtk,{axes}->bhgtv", q.scaled(scale), read_from)
        context = read[..., :-1]
        if case.option("normalise"):
            inverse = power(widened(read[..., -1:], DENOMINATOR_GUARD * scale), -1)
            context = context * inverse
        p.values["context"] = context.moved(lambda a: a.reshape(p.signature.shape("context", sizes)))
        p.values |= {"final_state": states[:, :, -1, :, :-1], "final_normaliser": states[:, :, -1, :, -1]}
        yield
        nothing = Ball.exact(0, p.precision)
        d_context = p.gradient("context").moved(lambda array: array.reshape(by_state))
        d_total = d_context[..., :1] * 0
        if case.option("normalise"):
            d_context = d_context * inverse
            d_total = -(d_context * context).sum(-1, keepdims=True)
        d_read = joined([d_context, d_total], -1).scaled(scale)
        d_q, fed = (
            einsum(f"bhgtv,{axes}->bhgtk", d_read, read_from),
            einsum(f"bhgtk,bhgtv->{axes}", q, d_read),
        )
        d_final = joined([p.gradient("final_state"), p.gradient("final_normaliser")[..., None]], -1)
        is_last = (np.arange(sizes["S"] + 1) == sizes["S"])[:, None, None]
        fed = (
            joined([start[:, :, None] * 0, fed], 2) if is_causal else fed[:, :, None].where(is_last, nothing)
        )
        d_states = recurrence.gradients(fed + d_final[:, :, None].where(is_last, nothing))
        d_k = _through_the_writes(p, recurrence, v, states, d_states)
        d_q, d_k = (each.moved(lambda array: array.reshape(by_key)).sum(2) for each in (d_q, d_k))
        p.gradients |= {
            "q": d_q.moved(lambda array: array.reshape(p.values["q"].value.shape)),
            "k": d_k,
            "initial_state": d_states[:, :, 0, :, :-1],
            "initial_normaliser": d_states[:, :, 0, :, -1],
        }

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """Rows and heads give way before the length does, so that wide heads still cross a chunk's edge."""
        while sizes[SOURCE] > _LONGEST:
            if sizes == (sizes := with_size(capabilities, sizes, SOURCE, sizes[SOURCE] // 2)):
                break
        while prod(sizes[axis] for axis in (*_STATE, SOURCE)) > _MOST_ELEMENTS:
            axes = sorted(("B", "Hkv", "Gv"), key=lambda axis: -sizes[axis])
            halved = (with_size(capabilities, sizes, axis, (sizes[axis] + 1) // 2) for axis in axes)
            smaller = [each for each in halved if each["B"] * each["Hv"] < sizes["B"] * sizes["Hv"]]
            if not smaller:
                break
            sizes = smaller[0]
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """The first token is still felt at the last, and no write of the delta rule overshoots."""
        arrays = dict(case.arrays)
        for name in (name for name in GATES if name in arrays):
            total = 10 ** random.uniform(-0.5, 0.6, arrays[name].shape[:2] + (1,) * (arrays[name].ndim - 2))
            arrays[name] = -np.abs(arrays[name]) * total / max(case.sizes[SOURCE], 4)
        if "initial_normaliser" in arrays:
            arrays["initial_normaliser"] = np.abs(arrays["initial_normaliser"])
        if "beta" in arrays:
            if case.option("feature_map") == "identity":
                lengths = lengths_of(arrays["keys"])
                arrays["keys"] = arrays["keys"] / lengths * random.uniform(0.7, 1, lengths.shape)
            arrays["beta"] = 1 / (1 + np.exp(-arrays["beta"])) / _overshoot(case.with_arrays(arrays))
        return case.with_arrays(arrays)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        arrays = case.arrays
        if "beta" in arrays and (arrays["beta"] * _overshoot(case) > 1.05).any():
            return False
        signs = {**dict.fromkeys(GATES, -1), "beta": 1, "initial_normaliser": bool(case.option("normalise"))}
        return all((sign * arrays[name] >= 0).all() for name, sign in signs.items() if name in arrays)


def _through_the_writes(p: OraclePass, recurrence: Recurrence, v: Ball, states: Ball, d_states: Ball) -> Ball:
    """Sets the gradients of the values, the gates and beta. Gives that of each state's keys."""
    k, beta = recurrence.keys, p.values.get("beta")
    decayed = states[:, :, :-1] * monotone(np.exp, Ball.exact(recurrence.gates, p.precision))[..., None]
    d_decayed = d_states[:, :, 1:]
    d_v = einsum("bhskv,bhsk->bhsv", d_decayed, k)
    if beta:
        error = v - einsum("bhskv,bhsk->bhsv", decayed, k)
        is_value = np.arange(p.case.sizes["Dv"] + 1) < p.case.sizes["Dv"]
        p.gradients["beta"] = (d_v * error)[..., :-1].sum(-1)
        d_v = (d_v * beta[..., None]).where(is_value, Ball.exact(0, p.precision))
        d_k = einsum("bhskv,bhsv->bhsk", d_decayed, (error * beta[..., None]).where(is_value, v))
        d_k = d_k - einsum("bhskv,bhsv->bhsk", decayed, d_v)
        d_decayed = d_decayed - k[..., None] * d_v[:, :, :, None]
    else:
        d_k = einsum("bhskv,bhsv->bhsk", d_decayed, v)
    p.gradients["values"] = d_v[..., :-1]
    if p.case.arrays.keys() & GATES:
        # A chunked form gets this as a running sum over the tokens, of terms that mostly cancel.
        terms = einsum("bhskv,bhskv->bhsk", d_states, states).radius
        d_gates = einsum("bhskv,bhskv->bhsk", d_decayed, decayed)
        d_gates = widened(d_gates, np.linalg.norm(terms, axis=2, keepdims=True))
        p.gradients |= {"channel_gate": d_gates, "gate": d_gates.sum(-1)}
    return d_k


def _overshoot(case: Case) -> Array:
    """The squared length of each state's key, where that is above 1."""
    squares = lengths_of(features_of(case, "keys"))[..., 0] ** 2
    overshoot: Array = np.maximum(squares, 1).repeat(case.sizes["Gv"], 1)
    return overshoot
