"""The average of the values under the weights."""

from collections.abc import Iterator

from harness.spec import WEIGHTS
from harness.spec.ball import einsum
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.blocks.heads import per_group, per_head
from harness.spec.blocks.softmax import ROW_SUM


class ReadHeads(Block):
    """context = weights . v, for each head."""

    slot = Slot.READ

    def __init__(self, queries: str, value_width: str) -> None:
        self.outputs = {"context": ("B", "H", queries, value_width)}

    def run(self, p: OraclePass) -> Iterator[None]:
        weights, v = p.values[WEIGHTS], p.values["v"]
        context = p.values["context"] = per_head("bkgts,bksd->bkgtd", weights, v)
        yield
        d_context = p.gradient("context")
        # Fused kernels get the softmax's row sum from the stored context, which rounds differently.
        p.gradients[ROW_SUM] = einsum("bhtd,bhtd->bht", d_context, context)[..., None]
        if WEIGHTS in p.gradients:
            p.add_gradient(ROW_SUM, (weights * p.gradients[WEIGHTS]).sum(-1, keepdims=True))
        p.add_gradient(WEIGHTS, per_head("bkgtd,bksd->bkgts", d_context, v))
        p.gradients["v"] = per_group(weights, d_context, v.value.shape[1])


class Read(Block):
    """context = weights . values, with one head. Without values, the keys are read."""

    slot = Slot.READ
    inputs = {"values": ("B", "S", "Dv")}
    optional = {"values": "keys"}
    outputs = {"context": ("B", "T", "Dv")}

    def run(self, p: OraclePass) -> Iterator[None]:
        name = "values" if "values" in p.values else "keys"
        p.values["context"] = einsum("bts,bsd->btd", p.values[WEIGHTS], p.value(name))
        yield
        d_context = p.gradient("context")
        p.gradients[WEIGHTS] = einsum("btd,bsd->bts", d_context, p.value(name)) + p.gradient(WEIGHTS)
        p.gradients[name] = einsum("bts,btd->bsd", p.values[WEIGHTS], d_context)
