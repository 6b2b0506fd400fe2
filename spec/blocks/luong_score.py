"""Luong's three scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.spec import Capabilities, Case
from harness.spec.ball import einsum
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.additive_score import AdditiveScore


class LuongScore(Block):
    """scores = scale * (q . k), q . (W_a k + b_a) or the additive score: dot, general or concat."""

    slot = Slot.SCORE
    options = {"score": ("general", "dot", "concat"), "scale": (1.0, 0.5, "1 / sqrt(Dk)")}
    inputs = {"query": ("B", "T", "Dq"), "keys": ("B", "S", "Dk")}
    parameters = {"W_a": ("Dq", "Dk"), "b_a": ("Dq",), **{n: AdditiveScore.parameters[n] for n in "WUbv"}}
    steps = {"scores": ("B", "T", "S")}
    optional = dict.fromkeys(parameters)
    needed_if = {"W_a": "score == 'general'", **dict.fromkeys("WUv", "score == 'concat'")}

    def run(self, p: OraclePass) -> Iterator[None]:
        concat = AdditiveScore(pairs_summed_last=True).run
        return {"dot": _dot, "general": _general, "concat": concat}[p.case.option("score", "general")](p)

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        """The dot score needs Dq = Dk, whether or not the binding says so."""
        free = [axis for axis in ("Dq", "Dk") if axis not in capabilities.fixed]
        if options["score"] != "dot" or "Dk" in capabilities.tied_to("Dq") or not free:
            return capabilities
        return replace(capabilities, fixed={**capabilities.fixed, free[0]: "Dk" if free[0] == "Dq" else "Dq"})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        sizes = self.constrain(options, capabilities).resolve(sizes)
        if options["score"] == "dot" and sizes["Dq"] != sizes["Dk"]:
            raise UsageError("The dot score needs Dq = Dk. Make them equal under the binding's [sizes].")
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Nothing but the query's size keeps the dot and general scores of wide inputs moderate."""
        divisor = 1 if case.option("score") == "concat" else np.sqrt(case.sizes["Dq"])
        return case.with_arrays({"query": case.arrays["query"] / divisor})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.option("score") != "dot" or case.sizes["Dq"] == case.sizes["Dk"]


def _dot(p: OraclePass) -> Iterator[None]:
    query, keys, scale = p.values["query"], p.values["keys"], p.case.option("scale", 1.0)
    p.values["scores"] = einsum("btd,bsd->bts", query, keys).scaled(scale)
    yield
    d_scores = p.gradients["scores"].scaled(scale)
    p.add_gradient("query", einsum("bts,bsd->btd", d_scores, keys))
    p.add_gradient("keys", einsum("bts,btd->bsd", d_scores, query))


def _general(p: OraclePass) -> Iterator[None]:
    """A product of three may be bracketed either way, so the inner sum also pays for the outer one."""
    query, keys, W_a, b_a = map(p.value, ("query", "keys", "W_a", "b_a"))
    (batch, queries, width), source = query.value.shape, keys.value.shape[1]
    scale = p.case.option("scale", 1.0)
    mapped = einsum("bsk,qk->bsq", keys, W_a, joined_terms=width + source) + b_a.leading(W_a.value.shape[1])
    p.values["scores"] = einsum("btq,bsq->bts", query, mapped).scaled(scale)
    yield
    d_scores = p.gradients["scores"].scaled(scale)
    d_mapped = einsum("bts,btq->bsq", d_scores, query, joined_terms=width + batch * (queries + source))
    p.add_gradient("query", einsum("bts,bsq->btq", d_scores, mapped))
    p.add_gradient("keys", einsum("bsq,qk->bsk", d_mapped, W_a))
    p.gradients |= {"W_a": einsum("bsq,bsk->qk", d_mapped, keys), "b_a": d_mapped.sum((0, 1))}
