"""Scaled dot-product attention: softmax(q . k / sqrt(D) + bias) v, on heads that are already split."""

from harness.spec.ball import Ball
from harness.spec.case import GRAD, UPSTREAM, Case
from harness.spec.dot_product import attend, readable_in, scale_of
from harness.spec.precision import Precision
from harness.spec.signature import Signature

_PAIRS = ("B", "H", "T", "S")

SIGNATURE = Signature(
    roles={
        "B": "batch",
        "Hkv": "heads",
        "G": "heads",  # the query heads that share one head of keys and values
        "T": "queries",
        "S": "source",
        "D": "width",
        "Dv": "width",
    },
    products={"H": ("Hkv", "G")},
    inputs={"query": ("B", "H", "T", "D"), "keys": ("B", "Hkv", "S", "D"), "values": ("B", "Hkv", "S", "Dv")},
    parameters={},
    constants={"mask": ("B", "S"), "pair_mask": _PAIRS, "bias": _PAIRS},
    outputs={"weights": _PAIRS, "context": ("B", "H", "T", "Dv")},
    largest=_PAIRS,
    options={
        "causal": (False, True),
        "align": ("top_left", "bottom_right"),
        "window": (None, 2, 3, 1, 20),
        "scale": (None, 1.0, 0.3),  # None stands for 1 / sqrt(D)
        "temperature": (1.0, 2.0, 0.5),  # divides the scale
    },
    steps={"scores": _PAIRS},
)


def oracle(case: Case, precision: Precision) -> dict[str, Ball]:
    given = {name: Ball.exact(array, precision) for name, array in case.arrays.items()}
    query, keys, values = (given[name] for name in SIGNATURE.inputs)
    read = attend(query, keys, values, readable_in(SIGNATURE, case), scale_of(case), given.get("bias"))
    answers = {"scores": read.scores, "weights": read.weights, "context": read.context}
    if not case.wants_gradients:
        return answers
    gradients = read.backward(given.get(UPSTREAM + "context"), given.get(UPSTREAM + "weights"))
    return answers | {GRAD + name: ball for name, ball in zip(SIGNATURE.inputs, gradients, strict=True)}
