"""Follows q, k and v from their projections to the heads, and the output from the heads to its projection."""

from dataclasses import dataclass, replace
from itertools import takewhile

import torch
from torch import Tensor

from harness.scanning.formulas.rotations import Rotation, read_rotation
from harness.scanning.recording import Computation
from harness.scanning.recording.products import is_projection, origins, row_count
from harness.scanning.recording.replaying import NORMS, ReplayError, between, is_reduction, replay
from harness.scanning.recording.tape import Provenance, Traced, TracedOp

IN_ORDER, REARRANGED = "in order", "rearranged"
_SMALL = 2.0**-24  # probes stay below any clipping
_LARGE = -64.0  # and this one shows a clip or an activation


@dataclass(frozen=True)
class Branch:
    """The way from a projection to q, k or v. What could not be read is None or empty."""

    projections: tuple[TracedOp, ...] = ()  # those in the layer itself
    normed: bool = False
    traced: bool = False  # whether a rotation would have been seen
    rotation: Rotation | None = None
    gain: float | None = None
    tokens: str = ""  # IN_ORDER, REARRANGED or a pitfall
    columns: Tensor | None = None  # [H, D]: where in the projection's output each channel comes from
    heads: tuple[int, ...] = ()  # for each head, which of the projected heads it is
    steps: tuple[TracedOp, ...] = ()  # the operations on the way
    plain: bool | None = None  # whether it only moves, turns and evenly scales
    is_input: bool = False  # whether it has been through no projection

    @property
    def bias(self) -> Traced | None:
        """The projection's, which may be added by an operation of its own."""
        before_norm = takewhile(lambda op: not _normalises(op), self.steps)
        return bias_of(*self.projections, *(op for op in before_norm if op.name == "add"))

    @property
    def weight(self) -> Traced | None:
        return weight_of(self.projections[0]) if len(self.projections) == 1 else None


@dataclass(frozen=True)
class Merging:
    """The way from the heads' outputs to the projection that takes them."""

    gain: float | None = None
    tokens: str = ""
    columns: Tensor | None = None  # for each input of the projection, its place in [H * D]
    plain: bool | None = None  # whether it only moves and evenly scales


def weight_of(projection: TracedOp) -> Traced | None:
    return next((each for each in projection.inputs if each.parameter and each.data.ndim > 1), None)


def bias_of(*ops: TracedOp) -> Traced | None:
    learned = (each for op in ops for each in op.inputs if each.provenance == Provenance.LEARNED)
    return next((each for each in learned if each.data.squeeze().ndim == 1), None)


def _normalises(op: TracedOp) -> bool:
    return op.name in NORMS or is_reduction(op)


def _is_learned_factor(op: TracedOp) -> bool:
    return op.name == "mul" and any(each.provenance == Provenance.LEARNED for each in op.inputs)


def read_branch(found: Computation, name: str, tolerance: float) -> Branch:
    arranged = found.arranged[name]
    made = origins(arranged.traced)
    ops = [each.op for each in made if each.op and found.layer_call in each.op.stack]
    projections = tuple(filter(is_projection, ops))
    steps = tuple(between(list(made), arranged.traced))
    normed = any(map(_normalises, steps))

    own: Tensor | slice = slice(None)  # of the tokens

    def probe(fill: str, size: float = _SMALL) -> Tensor:
        given = {each: _filled(each, fill) * size for each in made}
        return arranged.take(replay(arranged.traced, given, bare=True))[:, :, own] / size

    known = Branch(projections, normed, steps=steps, is_input=_is_unprojected(found, name))
    try:
        ones, queries = probe("ones"), found.arranged["q"].index.shape[2]
        if ones.shape[2] > queries:  # learned keys, or zeros, may stand beside the tokens'
            follows = (torch.isclose(probe("ones", 2 * _SMALL), ones).all(-1) & ones.any(-1)).all(0).all(0)
            if follows.sum() == queries:
                own, ones = follows, ones[:, :, follows]
        if not (ones.abs().sum(-1).all() and torch.allclose(probe("ones", 2 * _SMALL), ones)):
            return replace(known, plain=False)
        is_linear = torch.allclose(probe("ones", _LARGE), ones)
        tokens, columns = "", None
        heads: tuple[int, ...] = ()
        if all(made.values()) and all(map(row_count, made)):
            tokens = _token_order(_averaged(probe("rows"), ones))
            numbered = probe("columns")[:1, :, :1]
            columns = (numbered / ones[:1, :, :1])[0, :, 0].nan_to_num(0, 0, 0).round().long()
            places = _averaged(numbered, ones[:1, :, :1])[0, :, 0].tolist()
            heads = tuple(map(sorted(set(places)).index, places))
    except ReplayError:
        return known
    rotation, gain = read_rotation(ones[0, 0], None if columns is None else columns[0], tolerance)
    sizes = ones[0, :, :1].norm(dim=-1, keepdim=True)
    is_even = torch.allclose(sizes, sizes[0], rtol=tolerance)
    heads_alike = ones[0] / sizes
    if not torch.allclose(
        heads_alike, heads_alike[0], rtol=tolerance, atol=tolerance * float(heads_alike.abs().max())
    ):
        turns = not torch.allclose(ones[0], ones[0, :, :1])  # otherwise in each head
        rotation, gain = Rotation(ones.shape[-1]) if turns else None, None
    # The probes leave learned factors out, and so miss the shares of values that are mixed.
    is_mixed = name == "v" and not normed and any(map(_is_learned_factor, steps))
    plain = is_linear and is_even and (gain is not None or rotation is not None)
    gain = gain if is_even and not is_mixed else None
    traced = ones.shape[2] > 1 and (all(made.values()) or rotation is not None)
    return Branch(
        projections, normed, traced, rotation, gain, tokens, columns, heads, steps, plain, known.is_input
    )


def read_merging(found: Computation) -> Merging:
    if found.merging is None or not row_count(found.merging.outputs[0]):
        return Merging()
    output, merged = found.arranged["output"], found.merging.activation
    batch, heads, length, width = shape = output.index.shape
    if merged.data.numel() != shape.numel() or merged.data.shape[-1] != heads * width:
        return Merging()

    def probe(values: Tensor, size: float = _SMALL) -> Tensor:
        given = {output.traced: output.put(values.double().expand(shape) * size)}
        return replay(merged, given, bare=True).reshape(-1, heads * width) / size

    numbers = torch.arange(batch * length).view(batch, 1, length, 1)
    try:
        ones = probe(torch.ones(()))
        if not ones.all() or not torch.allclose(ones, ones[0, 0]):
            return Merging(plain=False)
        plain = torch.allclose(probe(torch.ones(()), _LARGE), ones)
        rows = (probe(numbers) / ones).round()
        columns = (probe(torch.arange(heads * width).view(heads, 1, width)) / ones)[0].round().long()
    except ReplayError:
        return Merging()
    orders = (numbers[:, 0].reshape(-1, 1), numbers[:, 0].transpose(0, 1).reshape(-1, 1))
    if any((rows == each).all() for each in orders):
        return Merging(float(ones[0, 0]), IN_ORDER, columns, plain)
    reshaped = (rows.view(shape) == numbers).all()
    return Merging(float(ones[0, 0]), "heads-merged-by-reshape" if reshaped else REARRANGED)


def inputs_of(found: Computation, name: str) -> set[Traced]:
    """The activations from outside the layer that q, k or v depends on."""
    outside, seen, waiting = set(), set(), [found.arranged[name].traced]
    while waiting:
        each = waiting.pop()
        if each not in seen and each.provenance >= Provenance.GIVEN:
            seen.add(each)
            if each.op and found.layer_call in each.op.stack:
                waiting += each.op.inputs
            else:
                outside.add(each)
    return outside


def _is_unprojected(found: Computation, name: str) -> bool:
    """Keys that are an earlier layer's come in by another argument than the queries."""
    inputs = inputs_of(found, name)
    if not inputs or not inputs <= inputs_of(found, "q"):
        return False
    return not any(map(is_projection, between(list(inputs), found.arranged[name].traced)))


def _filled(origin: Traced, fill: str) -> Tensor:
    shape = origin.data.shape
    if fill == "ones":
        return torch.ones(shape, dtype=torch.float64)
    numbers = torch.arange(shape.numel(), dtype=torch.float64).view(shape)
    return numbers // shape[-1] if fill == "rows" else numbers % shape[-1]


def _averaged(numbered: Tensor, ones: Tensor) -> Tensor:
    """The number that each head's vector was made from, whatever turned or scaled it."""
    return ((numbered * ones).sum(-1) / ones.square().sum(-1)).round(decimals=3)


def _token_order(rows: Tensor) -> str:
    batch, heads, length = rows.shape
    numbers = torch.arange(batch * length)
    if any((rows == each[:, None]).all() for each in (numbers.view(batch, -1), numbers.view(-1, batch).T)):
        return IN_ORDER
    for count in (count for count in range(2, heads + 1) if heads % count == 0):
        reshaped = torch.arange(batch * count * length).view(batch, count, length) // count
        if (rows == reshaped.repeat_interleave(heads // count, 1)).all():
            return "heads-split-by-reshape"
    return REARRANGED
