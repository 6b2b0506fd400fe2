"""Bahdanau's score, which Luong calls concat."""

from collections.abc import Iterator

import numpy as np

from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, OraclePass, Slot

# An earlier block may leave a further term of the sum under this name, [B, T, S, A], and gets its gradient.
PAIR_TERM = "pair term"


class AdditiveScore(Block):
    """scores = scale * v . tanh(W q + b_query + U k + b). A given `proj` stands for U k + b."""

    slot = Slot.SCORE
    options = {"activation": ("tanh", "relu", "sigmoid"), "scale": (1.0, 0.5, 2.0)}
    inputs = {"query": ("B", "T", "Dq"), "keys": ("B", "S", "Dk"), "proj": ("B", "S", "A")}
    parameters = {"W": ("A", "Dq"), "U": ("A", "Dk"), "b": ("A",), "v": ("A",), "b_query": ("A",)}
    steps = {"scores": ("B", "T", "S"), "proj": ("B", "S", "A")}
    optional = dict.fromkeys(("proj", "b", "b_query"))
    stands_for = {"proj": ("keys", "U")}

    def __init__(self, pairs_summed_last: bool = False) -> None:
        """Code that joins each query to each key sums over those pairs last, which needs a wider bound."""
        self._pairs_summed_last = pairs_summed_last

    def run(self, p: OraclePass) -> Iterator[None]:
        sizes, scale = p.case.sizes, p.case.option("scale", 1.0)
        query, keys, W, U, v = map(p.value, ("query", "keys", "W", "U", "v"))
        terms = sizes["Dq"] + sizes["Dk"] + 1
        b, b_query = ((p.values.get(name) or p.zeros("b")).leading(terms) for name in ("b", "b_query"))
        # W and U may be one joined matrix, so each product may be summed together with the other.
        asked = einsum("btq,aq->bta", query, W, joined_terms=sizes["Dk"]) + b_query
        proj = p.values.get("proj") or einsum("bsk,ak->bsa", keys, U, joined_terms=sizes["Dq"]) + b
        inner = asked[:, :, None] + proj[:, None]
        inner = inner + p.values[PAIR_TERM] if PAIR_TERM in p.values else inner
        hidden, slope = _activate(inner, p.case.option("activation"))
        p.values |= {"proj": proj, "scores": _scaled(einsum("btsa,a->bts", hidden, v), scale)}
        yield
        d_scores = _scaled(p.gradients["scores"], scale)
        d_sum, pairs = d_scores[..., None] * v * slope, d_scores.value.size
        summed = d_sum.leading(sizes["A"] + pairs) if self._pairs_summed_last else d_sum
        d_asked, d_proj = summed.sum(2), summed.sum(1)
        d_projected = p.zeros("proj") if "proj" in p.case.arrays else d_proj
        p.add_gradient("query", einsum("bta,aq->btq", d_asked, W))
        p.add_gradient("keys", einsum("bsa,ak->bsk", d_projected, U))
        p.gradients |= {
            PAIR_TERM: d_sum,
            "proj": d_proj,
            "W": einsum("bta,btq->aq", d_asked, query, joined_terms=pairs),
            "U": einsum("bsa,bsk->ak", d_projected, keys, joined_terms=pairs),
            "b": d_projected.sum((0, 1)),
            "v": einsum("bts,btsa->a", d_scores, hidden),
            "b_query": d_sum.sum((0, 1, 2)),
        }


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
