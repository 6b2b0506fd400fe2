"""One recorded computation of attention, with its tensors in a common layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from harness.scanning.recording.layout import Arranged, EagerSteps, eager_layout, fused_layout
from harness.scanning.recording.products import is_projection, origins
from harness.scanning.recording.replaying import ReplayError, between, is_reduction, replay, widened
from harness.scanning.recording.tape import ModuleCall, Provenance, Traced, TracedOp


@dataclass(frozen=True, eq=False)
class Computation:
    """Scores, weights and their product with the values. Nothing is computed until it is asked for."""

    form: str  # "sdpa", "flex", "eager" or "additive"
    normaliser: str  # "softmax", "sigmoid", "exp" for a softmax written out, or ""
    op: TracedOp  # the one that made the output
    steps: EagerSteps | None
    stack: tuple[ModuleCall, ...]  # the calls that it happened in, outermost first
    merging: TracedOp | None  # the projection that takes the output
    depth: int = -1  # of its layer in the stack
    afterwards: tuple[TracedOp, ...] = ()  # what the layer does with the result of `merging`

    @property
    def layer_call(self) -> ModuleCall:
        return self.stack[self.depth]

    @property
    def layer(self) -> str:
        """The path, in `named_modules`, of the module that a person would call the layer."""
        return self.layer_call.name

    @property
    def module(self) -> torch.nn.Module:
        return self.layer_call.module

    @property
    def operands(self) -> tuple[Traced, ...]:
        """The two factors of the scores, as the code wrote them. Additive scores have none."""
        if self.steps is None:
            return self.op.argument(0, "query"), self.op.argument(1, "key")
        return self.steps.score.operands if self.steps.score else ()

    @property
    def source(self) -> Traced | None:
        """What the first factor was projected from."""
        return projected_from(self.operands[0]) if self.operands else None

    @cached_property
    def arranged(self) -> dict[str, Arranged]:
        """Without the empty slots of a cache."""
        whole = self._layout()
        if not (empty := self._empty_slots(whole)):
            return whole
        axes = {"k": 2, "v": 2, "scores": 3, "weights": 3}
        filled = whole["k"].index.shape[2] - empty
        return whole | {
            name: Arranged(each.traced, each.index.narrow(axes[name], 0, filled))
            for name, each in whole.items()
            if name in axes
        }

    @property
    def has_empty_slots(self) -> bool:
        """Whether its keys are a whole cache, of which this call's tokens fill the start."""
        return self._may_have_slots and bool(self._empty_slots(self._layout()))

    @cached_property
    def _may_have_slots(self) -> bool:
        """Whether the values were written into an array that the layer already had."""
        values = self.steps.read.operands[1 - self.steps.side] if self.steps else self.op.argument(2, "value")
        made = (op for origin in origins(values) for op in between([origin], values))
        return any(op.in_place and op.inputs[0].provenance == Provenance.FIXED for op in made)

    def _empty_slots(self, whole: dict[str, Arranged]) -> int:
        if "q" in whole and self._may_have_slots:
            rows, heads, queries, _ = whole["q"].index.shape
            keys = whole["k"].index.shape[2]
            with suppress(ReplayError):
                flat = torch.zeros(rows, heads, queries, keys, dtype=torch.float64)
                if keys > queries and not self._weigh(flat, whole)[..., queries:].any():
                    return keys - queries
        return 0

    def _layout(self) -> dict[str, Arranged]:
        if self.steps:
            return eager_layout(self.steps)
        q, k = self.operands
        if q.data.is_nested:
            return {}
        return fused_layout(q, k, self.op.argument(2, "value"), self.op.outputs[0])

    def forget_layout(self) -> None:
        """Frees `arranged`, which holds an index for each score, until it is next asked for."""
        vars(self).pop("arranged", None)

    @property
    def score_count(self) -> int:
        if self.steps:
            return self.steps.path[-1].data.numel()
        q, k = (each.data for each in self.operands)
        return 0 if q.is_nested else q.shape[:-1].numel() * k.shape[-2]

    def tensor(self, name: str) -> Tensor | None:
        """In float64, or None if it has no such layout. Shared heads are repeated.

        `q` is [B, H, T, D], `k` and `v` are [B, H, S, D], `output` is [B, H, T, D], and `weights` and
        `scores` are [B, H, T, S]. The scores are the bare products of `q` and `k`.
        """
        if name in self.arranged:
            return self.arranged[name].take()
        if self.steps or not self.arranged:
            return None
        scores = self.arranged["q"].take() @ self.arranged["k"].take().mT
        return {"scores": scores, "weights": self.weigh(scores)}[name]

    def weigh(self, scores: Tensor) -> Tensor:
        """The weights that other bare scores would have got, under the same masks. May raise ReplayError."""
        return self._weigh(scores, self.arranged)

    def _weigh(self, scores: Tensor, arranged: dict[str, Arranged]) -> Tensor:
        if self.steps is None:
            lead, keys = self.op.outputs[0].data.shape[:-2], scores.shape[-1]
            whole = torch.nn.functional.pad(scores, (0, self.operands[1].data.shape[-2] - keys))
            modify = _sdpa_logits if self.form == "sdpa" else _flex_logits
            logits = modify(self.op, whole.reshape(*lead, *whole.shape[2:]))
            return logits.softmax(-1).nan_to_num(0).reshape(whole.shape)[..., :keys]
        before, after = arranged["scores"], arranged["weights"]
        weights = after.take(replay(after.traced, {before.traced: before.put(scores)}))
        return weights / weights.sum(-1, keepdim=True) if self.divides_later else weights

    @property
    def learns_a_bias(self) -> bool:
        """Whether anything but the scores and constants goes into the weights."""
        if self.steps is None:
            return any(each.provenance > Provenance.FIXED for each in self.op.inputs[3:])
        path = self.steps.path
        others = {each for step in path[1:] if step.op for each in step.op.inputs}.difference(path)
        return any(each.provenance > Provenance.FIXED for each in others)

    @cached_property
    def divides_later(self) -> bool:
        """Whether it is the output, and not the weights, that is divided by the sum of the exponentials."""
        if self.steps is None or self.normaliser != "exp":
            return False
        ops = between([self.steps.path[0]], self.steps.path[-1])
        return not any(is_reduction(op) and "sum" in op.name for op in ops)


def projected_from(value: Traced) -> Traced | None:
    """The input of the projection that made this tensor, before any reshaping."""
    if not (first := next(_projections(value), None)):
        return None
    source = first.activation
    while source.op and len(source.op.inputs) == 1 and source.op.inputs[0].provenance >= Provenance.GIVEN:
        source = source.op.inputs[0]
    return source


def _projections(value: Traced) -> Iterator[TracedOp]:
    """Of a projection and its adapter, the one with the earlier input comes first."""
    for origin, projected in origins(value).items():
        if origin.op and is_projection(origin.op):
            yield origin.op
        elif origin.op and projected:
            terms = (op for each in origin.op.inputs for op in _projections(each))
            yield from sorted(terms, key=lambda op: op.activation.time)


def _sdpa_logits(op: TracedOp, scores: Tensor) -> Tensor:
    scale, mask = op.kwargs.get("scale"), op.argument(3, "attn_mask")
    logits = scores * (op.argument(0, "query").data.shape[-1] ** -0.5 if scale is None else float(scale))
    if op.argument(5, "is_causal"):
        logits = logits.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    if mask is None:
        return logits
    mask = widened(mask.data)
    return logits.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else logits + mask


def _flex_logits(op: TracedOp, scores: Tensor) -> Tensor:
    score_mod, block_mask, scale = op.args[3:6]
    device = op.outputs[0].data.device
    places = torch.meshgrid(*(torch.arange(size, device=device) for size in scores.shape), indexing="ij")
    logits: Tensor = score_mod(scores.to(device) * scale, *places)
    return widened(logits.masked_fill(~block_mask[-1](*places), -torch.inf))
