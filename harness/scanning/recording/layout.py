"""Brings the tensors of one attention into the layout [batch, heads, tokens, channels]."""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from harness.scanning.recording.products import Contraction, is_projection, origins, row_count
from harness.scanning.recording.replaying import ReplayError, run, widened
from harness.scanning.recording.tape import Traced

_MOVES = frozenset({"view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "getitem", "flip"})
_MOVES |= {"transpose", "permute", "movedim", "moveaxis", "swapaxes", "swapdims", "t", "T", "mT", "roll"}


@dataclass(frozen=True)
class EagerSteps:
    """Attention that is written out: a product that scores, and one that reads the values."""

    score: Contraction | None  # None for additive scores
    path: tuple[Traced, ...]  # from the scores to the weights
    read: Contraction
    side: int  # which of the read's operands the weights are

    @property
    def mixes_heads(self) -> bool:
        return any(each.op and is_projection(each.op) for each in self.path[1:])


@dataclass(frozen=True)
class Arranged:
    """A recorded tensor, and for each place in the common layout, which of its elements belongs there."""

    traced: Traced
    index: Tensor

    def take(self, tensor: Tensor | None = None) -> Tensor:
        """The recorded tensor, or another of its shape, in the common layout."""
        return (widened(self.traced.data) if tensor is None else tensor).reshape(-1)[self.index]

    def put(self, tensor: Tensor) -> Tensor:
        """The inverse of `take`."""
        flat = tensor.new_zeros(self.traced.data.numel())
        flat[self.index] = tensor
        return flat.view(self.traced.data.shape)


def fused_layout(q: Traced, k: Traced, v: Traced, output: Traced) -> dict[str, Arranged]:
    lead = output.data.shape[:-2]
    arranged = {}
    for name, traced in {"q": q, "k": k, "v": v, "output": output}.items():
        index = _numbered(traced)
        if lead and index.ndim > 2 and 1 < index.shape[-3] < lead[-1]:
            index = index.repeat_interleave(lead[-1] // index.shape[-3], -3)
        index = index.expand(*lead, -1, -1)
        arranged[name] = Arranged(
            traced, index.reshape(_batch(q, index.shape[:-2], q.data.shape[-2]) + index.shape[-2:])
        )
    return arranged


def eager_layout(steps: EagerSteps) -> dict[str, Arranged]:
    """As many of the tensors as have such a layout. Scores that are cut into bands, say, have none."""
    if steps.mixes_heads:  # then no head has weights of its own scores
        return {}
    read = steps.read
    weights, v = read.operands[steps.side], read.operands[1 - steps.side]
    of_weights, of_v = read.letters[steps.side], read.letters[1 - steps.side]
    sizes, v_sizes = (dict(zip(a, b.data.shape, strict=True)) for a, b in ((of_weights, weights), (of_v, v)))
    key = [c for c in of_weights if c not in read.result]
    channel = [c for c in of_v if c in read.result and c not in sizes]
    channel = channel or [c for c in of_v if c in read.result and sizes[c] == 1 < v_sizes[c]]
    if len(key) != 1 or len(channel) != 1:
        return {}
    others = [c for c in of_weights if c not in key + channel]
    query = ([c for c in others if c not in v_sizes] or [c for c in others if v_sizes[c] == 1 < sizes[c]])[
        -1:
    ]
    lead = [c for c in others if c not in query]
    shape, rows = [max(sizes[c], v_sizes.get(c, 1)) for c in lead], prod(sizes[c] for c in query)

    def spread(traced: Traced, letters: str, *last: list[str]) -> Tensor:
        index = _ordered(_numbered(traced), letters, [*lead, *(c[0] if c else "?" for c in last)])
        return index.expand(*shape, -1, -1).reshape(1, -1, *index.shape[-2:])

    output = read.op.outputs[0]
    arranged = {
        "weights": Arranged(weights, spread(weights, of_weights, query, key)),
        "v": Arranged(v, spread(v, of_v, key, channel)),
        "output": Arranged(output, spread(output, read.result, query, channel)),
    }
    arranged |= _scoring(steps, arranged["weights"])
    batch = _batch(arranged["q"].traced if "q" in arranged else None, tuple(shape), rows)
    return {
        name: Arranged(a.traced, a.index.reshape(batch + a.index.shape[2:])) for name, a in arranged.items()
    }


def _scoring(steps: EagerSteps, weights: Arranged) -> dict[str, Arranged]:
    """Follows each score's number to the weights, to find the query and the key that made each weight."""
    scores = steps.path[0]
    numbers = _numbered(scores).double()
    try:
        for before, after in zip(steps.path, steps.path[1:], strict=False):
            assert after.op
            if after.op.name in _MOVES or after.data.shape != before.data.shape:
                if after.data.numel() == before.data.numel() and after.op.name not in _MOVES:
                    numbers = numbers.reshape(after.data.shape)
                else:
                    numbers = run(after.op, {before: numbers})[after.op.outputs.index(after)]
    except ReplayError:
        return {}
    index = weights.take(numbers).long()
    if not torch.equal(index.flatten().sort().values, torch.arange(scores.data.numel())):
        return {}
    arranged = {"scores": Arranged(scores, index)}
    if score := steps.score:
        channel = [c for c in score.letters[0] if c not in score.result]
        if len(channel) != 1:
            return arranged
        starts, strides = [], []
        for operand, letters in zip(score.operands, score.letters, strict=True):
            numbered = _ordered(_numbered(operand), letters, [*score.result, *channel])
            starts.append(numbered[..., 0].expand(scores.data.shape).reshape(-1)[index])
            strides.append(numbered.reshape(-1, numbered.shape[-1])[0])
        for q, k in ((0, 1), (1, 0)):
            if (starts[q] == starts[q][..., :1]).all() and (starts[k] == starts[k][:, :, :1]).all():
                return arranged | {
                    "q": Arranged(score.operands[q], starts[q][..., :1] + strides[q]),
                    "k": Arranged(score.operands[k], starts[k][:, :, 0, :, None] + strides[k]),
                }
    return arranged


def _batch(q: Traced | None, lead: tuple[int, ...], queries: int) -> tuple[int, int]:
    """Splits the leading axes into rows and heads. They may have been folded into one."""
    count = prod(lead)
    counts = {row_count(origin) for origin, projected in (origins(q) if q else {}).items() if projected}
    tokens = counts.pop() if len(counts) == 1 else None  # experts each project some of the tokens
    if tokens and tokens % queries == 0 and count % (tokens // queries) == 0:
        return tokens // queries, count * queries // tokens
    return (lead[0], count // lead[0]) if lead else (1, 1)


def _numbered(traced: Traced) -> Tensor:
    return torch.arange(traced.data.numel()).view(traced.data.shape)


def _ordered(tensor: Tensor, letters: str, wanted: list[str]) -> Tensor:
    """With its axes in the wanted order. Those that it lacks have size 1, and any others are dropped."""
    tensor = tensor[tuple(slice(None) if c in wanted else 0 for c in letters)]
    present = [c for c in letters if c in wanted]
    tensor = tensor.permute([present.index(c) for c in wanted if c in present])
    return tensor[tuple(slice(None) if c in present else None for c in wanted)]
