"""Luong attention: a = softmax(score(q, k)), c = sum a k, and the attentional state tanh(W_c [c; q]).

The score is q . k (dot), q . W_a k (general) or v . tanh(W q + U k + b) (concat).
"""

from collections.abc import Callable

import numpy as np

from harness.spec.ball import Ball, einsum, softmax_backward
from harness.spec.case import GRAD, UPSTREAM, Case
from harness.spec.precision import Precision
from harness.spec.signature import Signature

_PARAMETERS = {
    "W_a": ("Dq", "Dk"),
    "b_a": ("Dq",),  # of a linear layer on the keys: q . (W_a k + b_a)
    "W": ("A", "Dq"),
    "U": ("A", "Dk"),
    "b": ("A",),
    "v": ("A",),
    "W_context": ("Do", "Dv"),  # W_c is [W_context, W_query]
    "W_query": ("Do", "Dq"),
    "b_state": ("Do",),
}
SIGNATURE = Signature(
    roles={
        "B": "batch",
        "T": "queries",
        "S": "source",
        "Dq": "width",
        "Dk": "width",
        "Dv": "width",
        "A": "width",
        "Do": "width",
    },
    inputs={"query": ("B", "T", "Dq"), "keys": ("B", "S", "Dk"), "values": ("B", "S", "Dv")},
    parameters=dict(_PARAMETERS),
    constants={"mask": ("B", "S"), "pair_mask": ("B", "T", "S")},
    outputs={"weights": ("B", "T", "S"), "context": ("B", "T", "Dv"), "state": ("B", "T", "Do")},
    largest=("B", "T", "S", "A"),
    options={"score": ("general", "dot", "concat"), "scale": (1.0, 0.5, "1 / sqrt(Dk)")},
    optional={"values": "keys", **dict.fromkeys(_PARAMETERS)},
    steps={"scores": ("B", "T", "S")},
    needed_if={
        "W_a": "score == 'general'",
        **dict.fromkeys(("W", "U", "v"), "score == 'concat'"),
        **dict.fromkeys(("W_context", "W_query"), "state"),
    },
)

Balls = dict[str, Ball]
Scored = tuple[Ball, Callable[[Ball], Balls]]  # the scores, and the gradients that follow from theirs


def oracle(case: Case, precision: Precision) -> Balls:
    """Every output, the scores, and the gradients if the case feeds any in."""
    given = {name: Ball.exact(array, precision) for name, array in case.arrays.items()}

    def zeros(name: str) -> Ball:
        return Ball.exact(np.zeros(SIGNATURE.shape(name, case.sizes)), precision)

    arrays = {name: zeros(name) for name in SIGNATURE.parameters} | given
    query, values, scale = given["query"], given.get("values", given["keys"]), case.option("scale", 1.0)
    W_context, W_query = arrays["W_context"], arrays["W_query"]

    unscaled, through_scores = _SCORES[case.option("score", "general")](arrays)
    scores = unscaled.scaled(scale)
    weights = scores.softmax(SIGNATURE.readable(case))
    context = einsum("bts,bsd->btd", weights, values)
    from_context = einsum("btd,od->bto", context, W_context, joined_terms=case.sizes["Dq"])
    from_query = einsum("btq,oq->bto", query, W_query, joined_terms=case.sizes["Dv"])
    b_state = arrays["b_state"].leading(case.sizes["Dv"] + case.sizes["Dq"])
    state = (from_context + from_query + b_state).tanh()
    answers = {"scores": scores, "weights": weights, "context": context, "state": state}
    if not case.wants_gradients:
        return answers

    fed = {name: given.get(UPSTREAM + name) or zeros(name) for name in SIGNATURE.outputs}
    d_sum = fed["state"] * (1 - state * state)
    d_context = einsum("bto,od->btd", d_sum, W_context) + fed["context"]
    d_weights = einsum("btd,bsd->bts", d_context, values) + fed["weights"]
    gradients = {
        **{name: zeros(name) for name in SIGNATURE.parameters},
        **through_scores(softmax_backward(weights, d_weights).scaled(scale)),
        "values": einsum("bts,btd->bsd", weights, d_context),
        "W_context": einsum("bto,btd->od", d_sum, context),
        "W_query": einsum("bto,btq->oq", d_sum, query),
        "b_state": d_sum.sum((0, 1)),
    }
    gradients["query"] += einsum("bto,oq->btq", d_sum, W_query)
    if "values" not in given:
        gradients["keys"] += gradients["values"]
    return answers | {GRAD + name: ball for name, ball in gradients.items() if name in given}


def _dot(arrays: Balls) -> Scored:
    query, keys = arrays["query"], arrays["keys"]
    return einsum("btd,bsd->bts", query, keys), lambda d_scores: {
        "query": einsum("bts,bsd->btd", d_scores, keys),
        "keys": einsum("bts,btd->bsd", d_scores, query),
    }


def _general(arrays: Balls) -> Scored:
    """A product of three may be bracketed either way, so the inner sum also pays for the outer one."""
    query, keys, W_a, b_a = (arrays[name] for name in ("query", "keys", "W_a", "b_a"))
    (batch, queries, width), source = query.value.shape, keys.value.shape[1]
    mapped = einsum("bsk,qk->bsq", keys, W_a, joined_terms=width + source) + b_a.leading(W_a.value.shape[1])

    def backward(d_scores: Ball) -> Balls:
        d_mapped = einsum("bts,btq->bsq", d_scores, query, joined_terms=width + batch * (queries + source))
        return {
            "query": einsum("bts,bsq->btq", d_scores, mapped),
            "keys": einsum("bsq,qk->bsk", d_mapped, W_a),
            "W_a": einsum("bsq,bsk->qk", d_mapped, keys),
            "b_a": d_mapped.sum((0, 1)),
        }

    return einsum("btq,bsq->bts", query, mapped), backward


def _concat(arrays: Balls) -> Scored:
    query, keys, W, U, v = (arrays[name] for name in ("query", "keys", "W", "U", "v"))
    asked = einsum("btq,aq->bta", query, W, joined_terms=U.value.shape[1])
    offered = einsum("bsk,ak->bsa", keys, U, joined_terms=W.value.shape[1])
    b = arrays["b"].leading(W.value.shape[1] + U.value.shape[1])
    hidden = (asked[:, :, None] + offered[:, None] + b).tanh()

    def backward(d_scores: Ball) -> Balls:
        d_sum = d_scores[..., None] * v * (1 - hidden * hidden)
        # Code that joins each query to each key sums over the pairs last.
        queries, source, width = d_sum.value.shape[1:]
        pairs, ones = d_scores.value.size, Ball.exact(np.ones((queries, source)), v.precision)
        d_asked = einsum("btsa,ts->bta", d_sum, ones, joined_terms=width + pairs)
        d_offered = einsum("btsa,ts->bsa", d_sum, ones, joined_terms=width + pairs)
        return {
            "query": einsum("bta,aq->btq", d_asked, W),
            "keys": einsum("bsa,ak->bsk", d_offered, U),
            "W": einsum("bta,btq->aq", d_asked, query),
            "U": einsum("bsa,bsk->ak", d_offered, keys),
            "b": d_sum.sum((0, 1, 2)),
            "v": einsum("bts,btsa->a", d_scores, hidden),
        }

    return einsum("btsa,a->bts", hidden, v), backward


_SCORES = {"dot": _dot, "general": _general, "concat": _concat}
