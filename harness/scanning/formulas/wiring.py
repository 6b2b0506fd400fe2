"""Follows q, k and v from their projections to the heads, and the output from the heads to its projection."""

from dataclasses import dataclass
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


def weight_of(projection: TracedOp) -> Traced | None:
    return next((each for each in projection.inputs if each.parameter and each.data.ndim > 1), None)


def bias_of(*ops: TracedOp) -> Traced | None:
    learned = (each for op in ops for each in op.inputs if each.provenance == Provenance.LEARNED)
    return next((each for each in learned if each.data.squeeze().ndim == 1), None)


def _normalises(op: TracedOp) -> bool:
    return op.name in NORMS or is_reduction(op)


def read_branch(found: Computation, name: str, tolerance: float) -> Branch:
    arranged = found.arranged[name]
    made = origins(arranged.traced)
    ops = [each.op for each in made if each.op and found.layer_call in each.op.stack]
    projections = tuple(filter(is_projection, ops))
    steps = tuple(between(list(made), arranged.traced))
    normed = any(map(_normalises, steps))

    def probe(fill: str) -> Tensor:
        given = {each: _filled(each, fill) * _SMALL for each in made}
        return arranged.take(replay(arranged.traced, given, bare=True)) / _SMALL

    try:
        ones = probe("ones")
        if not (ones.abs().sum(-1).all() and torch.allclose(probe("twos"), 2 * ones)):
            return Branch(projections, normed, steps=steps)
        tokens, columns, heads = "", None, ()
        if all(made.values()) and all(map(row_count, made)):
            tokens = _token_order(_averaged(probe("rows"), ones))
            numbered = probe("columns")[:1, :, :1]
            columns = (numbered / ones[:1, :, :1])[0, :, 0].nan_to_num(0, 0, 0).round().long()
            heads = tuple(
                _averaged(numbered, ones[:1, :, :1])[0, :, 0].unique(return_inverse=True)[1].tolist()
            )
    except ReplayError:
        return Branch(projections, normed, steps=steps)
    rotation, gain = read_rotation(ones[0, 0], None if columns is None else columns[0], tolerance)
    if not torch.allclose(ones[0], ones[0, 0], rtol=tolerance, atol=tolerance * float(ones.abs().max())):
        turns = not torch.allclose(ones[0], ones[0, :, :1])  # otherwise in each head
        rotation, gain = Rotation(ones.shape[-1]) if turns else None, None
    traced = ones.shape[2] > 1 and (all(made.values()) or rotation is not None)
    return Branch(projections, normed, traced, rotation, gain, tokens, columns, heads, steps)


def read_merging(found: Computation) -> Merging:
    if found.merging is None or not row_count(found.merging.outputs[0]):
        return Merging()
    output, merged = found.arranged["output"], found.merging.activation
    batch, heads, length, width = shape = output.index.shape
    if merged.data.numel() != shape.numel() or merged.data.shape[-1] != heads * width:
        return Merging()

    def probe(values: Tensor) -> Tensor:
        given = {output.traced: output.put(values.double().expand(shape) * _SMALL)}
        return replay(merged, given, bare=True).reshape(-1, heads * width) / _SMALL

    numbers = torch.arange(batch * length).view(batch, 1, length, 1)
    try:
        ones = probe(torch.ones(()))
        if not ones.all() or not torch.allclose(ones, ones[0, 0]):
            return Merging()
        rows = (probe(numbers) / ones).round()
        columns = (probe(torch.arange(heads * width).view(heads, 1, width)) / ones)[0].round().long()
    except ReplayError:
        return Merging()
    orders = (numbers[:, 0].reshape(-1, 1), numbers[:, 0].transpose(0, 1).reshape(-1, 1))
    if any((rows == each).all() for each in orders):
        return Merging(float(ones[0, 0]), IN_ORDER, columns)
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


def _filled(origin: Traced, fill: str) -> Tensor:
    shape = origin.data.shape
    if fill in ("ones", "twos"):
        return torch.full(shape, 1.0 + (fill == "twos"), dtype=torch.float64)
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
