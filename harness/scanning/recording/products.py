"""Products of two tensors, however they are spelled, and the projections that their operands come from."""

import re
from dataclasses import dataclass
from string import ascii_uppercase

from harness.scanning.recording.replaying import ARITHMETIC
from harness.scanning.recording.tape import LAYERS, PRODUCTS, Provenance, Traced, TracedOp

FUSED = {"scaled_dot_product_attention": "sdpa", "flex_attention": "flex"}
_OTHER_PRODUCTS = re.compile("mm|matmul|linear|conv")  # grouped and quantised ones
_DEEPEST = 60  # operations between a projection and its use


@dataclass(frozen=True)
class Contraction:
    """A product of two activations as einsum would write it, with a letter for each axis."""

    op: TracedOp
    operands: tuple[Traced, Traced]
    letters: tuple[str, str]
    result: str


def contraction(op: TracedOp) -> Contraction | None:
    """None unless the operation multiplies two activations and sums over an axis."""
    inner = op.inputs[0].op if op.name == "sum" and op.inputs else None
    summed = inner is not None and inner.name == "mul"
    operands = inner.inputs if inner and summed else op.inputs if op.name in PRODUCTS else []
    if len(operands) != 2 or any(each.provenance < Provenance.GIVEN for each in operands):
        return None
    left, right = (each.data.ndim for each in operands)
    if summed:
        spelled = _summed(op, left, right)
    elif op.name == "einsum":
        spelled = _einsum(op.args[0], left, right) if isinstance(op.args[0], str) else None
    else:
        spelled = _einsum("...ij,...jk->...ik", left, right) if min(left, right) > 1 else None
    if spelled is None or len(spelled[2]) != op.outputs[0].data.ndim:
        return None
    return Contraction(op, (operands[0], operands[1]), spelled[:2], spelled[2])


def _einsum(equation: str, *ranks: int) -> tuple[str, str, str]:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    spare = "".join(letter for letter in ascii_uppercase if letter not in equation)
    terms = inputs.split(",")
    hidden = [spare[len(spare) - rank + len(term) - 3 :] for term, rank in zip(terms, ranks, strict=True)]
    hidden = [letters if "..." in term else "" for letters, term in zip(hidden, terms, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    left, right = (term.replace("...", letters) for term, letters in zip(terms, hidden, strict=True))
    return left, right, result.replace("...", max(hidden, key=len))


def _summed(op: TracedOp, left: int, right: int) -> tuple[str, str, str] | None:
    axis = op.argument(1, "dim", op.kwargs.get("axis"))
    if not isinstance(axis, int) or not min(left, right):
        return None
    letters = ascii_uppercase[: max(left, right)]
    kept = "z" if op.outputs[0].data.ndim == len(letters) else ""
    return letters[-left:], letters[-right:], letters.replace(letters[axis], kept)


def is_projection(op: TracedOp) -> bool:
    """Whether it multiplies by a learned matrix."""
    multiplies = op.name in PRODUCTS or _OTHER_PRODUCTS.search(op.name)
    if multiplies and op.name not in LAYERS and op.outputs[0].provenance == Provenance.PROJECTED:
        return any(each.provenance == Provenance.LEARNED for each in op.inputs)
    return op.name in LAYERS


def origins(value: Traced) -> dict[Traced, bool]:
    """The latest tensors of which this one is a rearranged, normed or rotated copy. True marks a projection.

    A sum of projections, as with a low-rank adapter, counts as one.
    """
    known: dict[Traced, dict[Traced, bool]] = {}

    def search(each: Traced, depth: int) -> dict[Traced, bool]:
        op = each.op
        if op and is_projection(op):
            return {each: True}
        if not op or depth > _DEEPEST or op.name in FUSED or contraction(op):
            return {each: False}
        parents = [p for p in op.inputs if p.provenance == each.provenance >= Provenance.GIVEN]
        if op.name in ARITHMETIC:  # what is broadcast is a gain, a table or a statistic
            parents = [p for p in parents if p.data.numel() == each.data.numel()] or parents
        for parent in parents:
            if parent not in known:
                known[parent] = search(parent, depth + 1)
        found = {origin: projected for parent in parents for origin, projected in known[parent].items()}
        if not found or (op.name in ARITHMETIC and any(known[p].keys() != found.keys() for p in parents)):
            return {each: bool(found) and all(found.values())}
        return found

    return search(value, 0)


def row_count(origin: Traced) -> int | None:
    """How many tokens a projection made, if their features lie along its last axis."""
    op = origin.op
    if op is None or op.name.startswith(("conv", "einsum", "tensordot")) or not origin.data.numel():
        return None
    if not is_projection(op) and origin.data.ndim > 3:  # a sum of projections that are split into heads
        return None
    if op.name in PRODUCTS and (op.inputs[1].provenance != Provenance.LEARNED or op.inputs[1].data.ndim != 2):
        return None
    return origin.data.numel() // origin.data.shape[-1]
