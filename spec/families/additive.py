"""Bahdanau attention: e = v . tanh(W q + U k + b), a = softmax(e) on the real positions, c = sum a k."""

import numpy as np

from harness.spec.ball import Ball, einsum, softmax_backward
from harness.spec.case import GRAD, UPSTREAM, Case
from harness.spec.precision import Precision
from harness.spec.signature import Signature

SIGNATURE = Signature(
    roles={
        "B": "batch",
        "T": "queries",
        "S": "source",
        "Dq": "width",
        "Dk": "width",
        "Dv": "width",
        "A": "width",
    },
    inputs={
        "query": ("B", "T", "Dq"),
        "keys": ("B", "S", "Dk"),
        "values": ("B", "S", "Dv"),  # the keys, when absent
        "proj": ("B", "S", "A"),  # stands for U k + b, when present
    },
    parameters={"W": ("A", "Dq"), "U": ("A", "Dk"), "b": ("A",), "v": ("A",), "b_query": ("A",)},
    constants={"mask": ("B", "S"), "pair_mask": ("B", "T", "S")},
    outputs={"weights": ("B", "T", "S"), "context": ("B", "T", "Dv")},
    largest=("B", "T", "S", "A"),
    options={"activation": ("tanh", "relu", "sigmoid"), "scale": (1.0, 0.5, 2.0)},
    optional={"values": "keys", "proj": None, "b": None, "b_query": None},
    steps={"scores": ("B", "T", "S")},
    stands_for={"proj": ("keys", "U")},
)


def oracle(case: Case, precision: Precision) -> dict[str, Ball]:
    """Every output, the steps `proj` and `scores`, and the gradients if the case feeds any in."""
    zero = Ball.exact(np.zeros(case.sizes["A"]), precision)
    given = {name: Ball.exact(array, precision) for name, array in case.arrays.items()}
    query, keys, W, v = given["query"], given["keys"], given["W"], given["v"]
    values, scale = given.get("values", keys), case.option("scale", 1.0)
    terms = case.sizes["Dq"] + case.sizes["Dk"] + 1
    b, b_query = (given.get(name, zero).leading(terms) for name in ("b", "b_query"))

    # W and U may be one joined matrix, so each product may be summed together with the other.
    asked = einsum("btq,aq->bta", query, W, joined_terms=case.sizes["Dk"]) + b_query
    proj = given.get("proj") or einsum("bsk,ak->bsa", keys, given["U"], joined_terms=case.sizes["Dq"]) + b
    hidden, slope = _activate(asked[:, :, None] + proj[:, None], case.option("activation"))
    scores = _scaled(einsum("btsa,a->bts", hidden, v), scale)
    weights = scores.softmax(SIGNATURE.readable(case))
    context = einsum("bts,bsd->btd", weights, values)
    answers = {"proj": proj, "scores": scores, "weights": weights, "context": context}
    if not case.wants_gradients:
        return answers

    d_context = given.get(UPSTREAM + "context") or Ball.exact(0 * context.value, precision)
    d_weights = einsum("btd,bsd->bts", d_context, values) + given.get(UPSTREAM + "weights", 0.0)
    d_scores = _scaled(softmax_backward(weights, d_weights), scale)
    d_sum = d_scores[..., None] * v * slope
    d_asked, d_proj = d_sum.sum(2), d_sum.sum(1)
    d_values = einsum("bts,btd->bsd", weights, d_context)
    d_projected = Ball.exact(0 * d_proj.value, precision) if "proj" in given else d_proj
    d_keys = einsum("bsa,ak->bsk", d_projected, given["U"]) if "U" in given else keys * 0.0
    gradients = {
        "query": einsum("bta,aq->btq", d_asked, W),
        "keys": d_keys if "values" in given else d_keys + d_values,
        "values": d_values,
        "proj": d_proj,
        "W": einsum("bta,btq->aq", d_asked, query, joined_terms=scores.value.size),
        "U": einsum("bsa,bsk->ak", d_projected, keys, joined_terms=scores.value.size),
        "b": d_projected.sum((0, 1)),
        "v": einsum("bts,btsa->a", d_scores, hidden),
        "b_query": d_sum.sum((0, 1, 2)),
    }
    return answers | {GRAD + name: ball for name, ball in gradients.items() if name in given}


def _scaled(ball: Ball, scale: float) -> Ball:
    return ball if scale == 1 else ball.scaled(scale)


def _activate(z: Ball, activation: object) -> tuple[Ball, Ball]:
    """The activation and its derivative."""
    if activation == "relu":
        at_kink = np.abs(z.value) <= 2 * z.radius
        slope = Ball(1.0 * (z.value > 0), 1.0 * at_kink, z.precision)
        return Ball(np.maximum(z.value, 0), z.radius, z.precision), slope
    if activation == "sigmoid":
        hidden = (z * 0.5).tanh() * 0.5 + 0.5
        return hidden, hidden * (1 - hidden)
    hidden = z.tanh()
    return hidden, 1 - hidden * hidden
