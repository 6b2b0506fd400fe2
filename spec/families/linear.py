"""A linear layer: output = x W^T + b. B and S are both leading axes, so a binding may leave either out."""

from collections.abc import Iterator

from harness.spec.ball import einsum
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.formula import Formula


class LinearLayer(Block):
    """The layer, with or without a bias."""

    slot = Slot.PROJECT
    inputs = {"x": ("B", "S", "Din")}
    parameters = {"W": ("Dout", "Din"), "b": ("Dout",)}
    outputs = {"output": ("B", "S", "Dout")}
    optional = {"b": None}

    def run(self, p: OraclePass) -> Iterator[None]:
        x, weight, fed = p.values["x"], p.values["W"], p.gradient("output")
        bias = p.value("b").leading(p.case.sizes["Din"])
        p.values["output"] = einsum("bsi,oi->bso", x, weight, joined_terms=1) + bias
        yield
        p.gradients["x"] = einsum("bso,oi->bsi", fed, weight)
        p.gradients["W"], p.gradients["b"] = einsum("bso,bsi->oi", fed, x), fed.sum((0, 1))


FORMULA = Formula(
    [LinearLayer()],
    roles={"B": "batch", "S": "batch"},
    widths=("Din", "Dout"),
    largest=("B", "S", "Din", "Dout"),
)
