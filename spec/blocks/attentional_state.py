"""Luong's attentional state."""

from collections.abc import Iterator

from harness.spec.ball import einsum
from harness.spec.block import Block, OraclePass, Slot


class AttentionalState(Block):
    """state = tanh(W_c [context; query] + b_state), where W_c is [W_context, W_query]."""

    slot = Slot.MERGE
    parameters = {"W_context": ("Do", "Dv"), "W_query": ("Do", "Dq"), "b_state": ("Do",)}
    outputs = {"state": ("B", "T", "Do")}
    optional = dict.fromkeys(parameters)
    needed_if = dict.fromkeys(("W_context", "W_query"), "state")
    bypasses = {"query": "state"}

    def run(self, p: OraclePass) -> Iterator[None]:
        context, query, W_context, W_query = map(p.value, ("context", "query", "W_context", "W_query"))
        query_width, value_width = p.case.sizes["Dq"], p.case.sizes["Dv"]
        from_context = einsum("btd,od->bto", context, W_context, joined_terms=query_width)
        from_query = einsum("btq,oq->bto", query, W_query, joined_terms=value_width)
        bias = p.value("b_state").leading(value_width + query_width)
        state = p.values["state"] = (from_context + from_query + bias).tanh()
        yield
        d_sum = p.gradient("state") * (1 - state * state)
        p.gradients |= {
            "context": einsum("bto,od->btd", d_sum, W_context) + p.gradient("context"),
            "query": einsum("bto,oq->btq", d_sum, W_query),
            "W_context": einsum("bto,btd->od", d_sum, context),
            "W_query": einsum("bto,btq->oq", d_sum, query),
            "b_state": d_sum.sum((0, 1)),
        }
