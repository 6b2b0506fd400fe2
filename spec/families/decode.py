"""Decoding with a KV cache. However the tokens arrive, the answer is that of one causal pass."""

import numpy as np

from harness.spec.ball import Ball
from harness.spec.case import GRAD, UPSTREAM, Case
from harness.spec.dot_product import attend, merge_heads, scale_of, split_heads, visible
from harness.spec.families.rope import LAYOUTS, ROTARY_OPTIONS, rotation
from harness.spec.precision import Array, Precision
from harness.spec.projections import Projections
from harness.spec.signature import Axes, Signature

CHUNK_STARTS = "chunk_starts"  # True at the first token of each call
_LAYER_OF = {"query": "q", "keys": "k", "values": "v"}
_INPUTS: dict[str, Axes] = {
    "x": ("B", "S", "E"),
    "query": ("B", "H", "S", "D"),
    "keys": ("B", "Hkv", "S", "D"),
    "values": ("B", "Hkv", "S", "D"),
}
_PARAMETERS: dict[str, Axes] = {
    "Wq": ("HD", "E"),
    "Wk": ("HkvD", "E"),
    "Wv": ("HkvD", "E"),
    "Wo": ("E", "HD"),
    "b_q": ("HD",),
    "b_k": ("HkvD",),
    "b_v": ("HkvD",),
    "b_o": ("E",),
}

SIGNATURE = Signature(
    roles={"B": "batch", "Hkv": "heads", "G": "heads", "S": "source", "D": "width", "E": "width"},
    products={"H": ("Hkv", "G"), "HD": ("H", "D"), "HkvD": ("Hkv", "D")},
    inputs=_INPUTS,
    parameters=_PARAMETERS,
    constants={CHUNK_STARTS: ("S",), "positions": ("B", "S")},
    outputs={"context": ("B", "H", "S", "D"), "output": ("B", "S", "E")},
    largest=("B", "H", "S", "S"),
    options={
        "chunks": ("any", "prefill", "single"),  # which schedules the code takes
        "window": (None, 2, 3, 1, 5),
        "scale": (None, 1.0, 0.3),  # None stands for 1 / sqrt(D)
        "rope": ("none", *LAYOUTS),
        **ROTARY_OPTIONS,
        "max_positions": (256,),
    },
    optional=dict.fromkeys([*_INPUTS, *_PARAMETERS]),
    steps={"scores": ("B", "H", "S", "S")},
    needed_if={
        **dict.fromkeys(_LAYER_OF, "not x"),
        **dict.fromkeys(("Wq", "Wk", "Wv"), "x"),
        "Wo": "output",
    },
)


def readable(case: Case) -> Array:
    """[S, S]"""
    return visible(case.sizes["S"], case.sizes["S"], causal=True, window=case.option("window"))


def oracle(case: Case, precision: Precision) -> dict[str, Ball]:
    """The queries, keys and values are given, or projected from x. Code that takes both adds them."""
    layers, layout = Projections(SIGNATURE, case, precision), case.option("rope")
    x = layers.or_zeros("x")
    turn = layout != "none" and rotation(case, layout, np.arange(case.sizes["S"])[None], precision)

    def heads(name: str) -> Ball:
        given = layers.or_zeros(name)
        if "x" not in case.arrays:
            return given
        projected = split_heads(layers.forward(x, _LAYER_OF[name]), given.value.shape[1])
        return projected + given if name in case.arrays else projected

    query, keys, values = map(heads, _LAYER_OF)
    query, keys = (turn(query), turn(keys)) if turn else (query, keys)
    read = attend(query, keys, values, readable(case), scale_of(case))
    merged = merge_heads(read.context)
    answers = {"scores": read.scores, "context": read.context, "output": layers.forward(merged, "o")}
    if not case.wants_gradients:
        return answers

    d_context = split_heads(
        layers.backward(merged, "o", layers.or_zeros(UPSTREAM + "output")), case.sizes["H"]
    )
    d_query, d_keys, d_values = read.backward(d_context + layers.or_zeros(UPSTREAM + "context"))
    d_query, d_keys = map(turn.inverse(), (d_query, d_keys)) if turn else (d_query, d_keys)
    gradients = {"query": d_query, "keys": d_keys, "values": d_values}
    q, k, v = (layers.backward(x, _LAYER_OF[name], merge_heads(d)) for name, d in gradients.items())
    gradients |= {"x": q + k + v, **layers.gradients}
    return answers | {GRAD + name: ball for name, ball in gradients.items() if name in case.arrays}
