"""Multi-head attention: project, split into heads, attend with each, merge, and project again."""

from harness.spec.ball import Ball
from harness.spec.case import GRAD, UPSTREAM, Case
from harness.spec.dot_product import attend, merge_heads, readable_in, scale_of, split_heads
from harness.spec.precision import Precision
from harness.spec.projections import Projections
from harness.spec.signature import Signature

_PAIRS = ("B", "H", "T", "S")

SIGNATURE = Signature(
    roles={
        "B": "batch",
        "H": "heads",
        "T": "queries",
        "S": "source",
        "D": "width",  # of one head
        "E": "width",  # of the model
        "Dk": "width",
        "Dv": "width",
    },
    products={"HD": ("H", "D")},
    inputs={"query": ("B", "T", "E"), "keys": ("B", "S", "Dk"), "values": ("B", "S", "Dv")},
    parameters={
        "Wq": ("HD", "E"),
        "Wk": ("HD", "Dk"),
        "Wv": ("HD", "Dv"),
        "Wo": ("E", "HD"),
        "b_q": ("HD",),
        "b_k": ("HD",),
        "b_v": ("HD",),
        "b_o": ("E",),
    },
    constants={"mask": ("B", "S"), "pair_mask": _PAIRS, "bias": _PAIRS},
    outputs={"weights": _PAIRS, "context": ("B", "H", "T", "D"), "output": ("B", "T", "E")},
    largest=_PAIRS,
    options={
        "causal": (False, True),
        "align": ("top_left", "bottom_right"),
        "scale": (None, 1.0, 0.3),  # None stands for 1 / sqrt(D)
        "dropout": (0.0, 0.5),  # changes nothing, since modules are run in eval mode
    },
    optional={"keys": "query", "values": "keys", **dict.fromkeys(["Wo", "b_q", "b_k", "b_v", "b_o"])},
    steps={"scores": _PAIRS},
    needed_if={"Wo": "output"},
)


def oracle(case: Case, precision: Precision) -> dict[str, Ball]:
    given = {name: Ball.exact(array, precision) for name, array in case.arrays.items()}
    heads = case.sizes["H"]
    fed = {"q": "query", "k": "keys" if "keys" in given else "query"}
    fed["v"] = "values" if "values" in given else fed["k"]

    layers = Projections(SIGNATURE, case, precision)
    q, k, v = (split_heads(layers.forward(given[name], layer), heads) for layer, name in fed.items())
    read = attend(q, k, v, readable_in(SIGNATURE, case), scale_of(case), given.get("bias"))
    merged = merge_heads(read.context)
    answers = {"scores": read.scores, "weights": read.weights, "context": read.context}
    answers["output"] = layers.forward(merged, "o")
    if not case.wants_gradients:
        return answers

    gradients = layers.gradients
    d_context = split_heads(layers.backward(merged, "o", layers.or_zeros(UPSTREAM + "output")), heads)
    d_heads = read.backward(
        d_context + layers.or_zeros(UPSTREAM + "context"), given.get(UPSTREAM + "weights")
    )
    for (layer, name), d_head in zip(fed.items(), d_heads, strict=True):
        d_input = layers.backward(given[name], layer, merge_heads(d_head))
        gradients[name] = gradients[name] + d_input if name in gradients else d_input
    return answers | {GRAD + name: ball for name, ball in gradients.items() if name in given}
