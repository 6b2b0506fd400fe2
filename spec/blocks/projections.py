"""The linear layers around attention. Layer `q` has the weight `Wq` and the bias `b_q`, and so on."""

from collections.abc import Iterator

from harness.spec import Axes, Capabilities, Case
from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, Options, OraclePass, Sizes, Slot
from harness.spec.blocks.heads import HEAD_INPUTS

WIDEST_HEAD = 24  # the projections grow with the square of H * D
WIDEST_MODEL = 256  # H * D, at real sizes
_STEPS = {"q": "query_heads", "k": "key_heads", "v": "value_heads"}


class _Projections(Block):
    """Makes q, k and v by a layer each, split into heads. Heads that were given too are added to them."""

    slot = Slot.PROJECT

    def __init__(self, **weights: Axes) -> None:
        self.parameters = weights | {f"b_{name[1:]}": axes[:1] for name, axes in weights.items()}

    def sources(self, case: Case) -> dict[str, str]:
        """The input of each layer."""
        raise NotImplementedError

    def fit_large(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """The model is as wide as its heads together."""
        if not self.parameters.keys() & capabilities.arrays:
            return sizes
        if not capabilities.choices("D"):
            sizes = capabilities.resolve(
                sizes | {"D": min(sizes["D"], WIDEST_MODEL // sizes["H"] // 8 * 8 or 8)}
            )
        free = [axis for axis in ("E", "Dk", "Dv") if axis in sizes and not capabilities.choices(axis)]
        return capabilities.resolve(sizes | dict.fromkeys(free, sizes["H"] * sizes["D"]))

    def run(self, p: OraclePass) -> Iterator[None]:
        sources = self.sources(p.case)
        for layer, name in sources.items():
            heads = split_heads(linear(p, p.values[name], layer), p.case.sizes["D"])
            p.values[layer] = heads + p.values[layer] if layer in p.values else heads
            p.values[_STEPS[layer]] = heads
        yield
        for layer, name in sources.items():
            p.add_gradient(name, linear_backward(p, p.values[name], layer, merge_heads(p.gradients[layer])))


class CrossProjections(_Projections):
    """Projects a query, keys and values. Absent keys are the query, and absent values the keys."""

    inputs = {"query": ("B", "T", "E"), "keys": ("B", "S", "Dk"), "values": ("B", "S", "Dv")}
    steps = {name: ("B", "H", "T" if layer == "q" else "S", "D") for layer, name in _STEPS.items()}
    optional = {"keys": "query", "values": "keys", **dict.fromkeys(["b_q", "b_k", "b_v"])}

    def __init__(self) -> None:
        super().__init__(Wq=("HD", "E"), Wk=("HD", "Dk"), Wv=("HD", "Dv"))

    def sources(self, case: Case) -> dict[str, str]:
        keys = "keys" if "keys" in case.arrays else "query"
        return {"q": "query", "k": keys, "v": "values" if "values" in case.arrays else keys}

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        sizes = sizes if capabilities.choices("D") else sizes | {"D": min(sizes["D"], WIDEST_HEAD)}
        if sizes["D"] == sizes["E"]:  # equal widths, as in most models, where mixed-up layers still fit
            sizes |= dict.fromkeys(("E", "Dk", "Dv"), sizes["H"] * sizes["D"])
        return sizes


class SelfProjections(_Projections):
    """Projects one input, x, for code that is not given its heads."""

    inputs = {"x": ("B", "S", "E")}
    steps = {name: ("B", "H" if layer == "q" else "Hkv", "S", "D") for layer, name in _STEPS.items()}
    needed_if = dict.fromkeys(HEAD_INPUTS.values(), "not x") | dict.fromkeys(("Wq", "Wk", "Wv"), "x")

    def __init__(self) -> None:
        super().__init__(Wq=("HD", "E"), Wk=("HkvD", "E"), Wv=("HkvD", "E"))
        self.optional = dict.fromkeys(["x", *HEAD_INPUTS.values(), *self.parameters])

    def sources(self, case: Case) -> dict[str, str]:
        return dict.fromkeys(HEAD_INPUTS, "x") if "x" in case.arrays else {}


class OutputProjection(Block):
    """Merges the heads, and passes them through the layer `o`."""

    slot = Slot.MERGE
    parameters = {"Wo": ("E", "HD"), "b_o": ("E",)}
    optional = dict.fromkeys(parameters)
    needed_if = {"Wo": "output"}

    def __init__(self, queries: str) -> None:
        self.outputs = {"output": ("B", queries, "E")}

    def run(self, p: OraclePass) -> Iterator[None]:
        merged = merge_heads(p.values["context"])
        p.values["output"] = linear(p, merged, "o")
        yield
        d_merged = linear_backward(p, merged, "o", p.gradient("output"))
        width = p.values["context"].value.shape[-1]
        p.gradients["context"] = split_heads(d_merged, width) + p.gradient("context")


def linear(p: OraclePass, x: Ball, layer: str, joined_terms: int = 1) -> Ball:
    product = einsum("bti,oi->bto", x, p.value(f"W{layer}"), joined_terms)
    return product + p.value(f"b_{layer}").leading(x.value.shape[-1])


def linear_backward(p: OraclePass, x: Ball, layer: str, upstream: Ball) -> Ball:
    """Sets the gradients of the layer's parameters, and gives that of `x`."""
    p.gradients[f"W{layer}"] = einsum("bto,bti->oi", upstream, x)
    p.gradients[f"b_{layer}"] = upstream.sum((0, 1))
    # A fused layer sums over the channels of q, k and v in one run.
    return einsum("bto,oi->bti", upstream, p.value(f"W{layer}"), joined_terms=2 * p.case.sizes["HD"])


def split_heads(joined: Ball, width: int) -> Ball:
    """[B, T, H * D] to [B, H, T, D]."""
    return joined.moved(lambda array: array.reshape(*array.shape[:2], -1, width).swapaxes(1, 2))


def merge_heads(split: Ball) -> Ball:
    """[B, H, T, D] to [B, T, H * D]."""
    return split.moved(lambda array: array.swapaxes(1, 2).reshape(len(array), array.shape[2], -1))
