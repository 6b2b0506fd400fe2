"""Runs a stretch of a tape again on other values, in float64 on the CPU. The model is not called."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from harness.scanning.recording.tape import Provenance, Traced, TracedOp, is_real, leaves, mapped

ARITHMETIC = frozenset({"add", "sub", "mul", "div"})
NORMS = frozenset({"layer_norm", "rms_norm", "group_norm", "normalize", "batch_norm", "instance_norm"})
_REDUCTIONS = frozenset(
    {"mean", "sum", "var", "std", "var_mean", "norm", "linalg_norm", "linalg_vector_norm"}
)
_REDUCTIONS |= {"max", "amax", "min", "amin", "logsumexp"}
_CASTS = frozenset({"to", "type", "type_as", "float", "half", "bfloat16", "double", "cuda", "cpu", "dropout"})


class ReplayError(Exception):
    """The operations cannot be run again on these values."""


def replay(target: Traced, given: Mapping[Traced, Tensor], bare: bool = False) -> Tensor:
    """What `target` would have been with these values in place of the recorded ones. Dropout is left out.

    `bare` also leaves out norms, gates, and learned gains and biases. What remains moves, scales or rotates.
    """
    values = dict(given)
    statistics: set[Traced] = set()  # means and variances of the given values
    for op in between(list(given), target):
        changed = [each for each in op.inputs if each in values or each in statistics]
        whole = [each for each in changed if each not in statistics]
        if bare and (is_reduction(op) or not whole):
            statistics.update(op.outputs)
        elif op.name in _CASTS or (bare and _adjusts(op, whole, statistics)):
            values[op.outputs[0]] = values[whole[0]]
        else:
            values.update(zip(op.outputs, run(op, values), strict=False))
    if target not in values:
        raise ReplayError("The result does not follow from these values.")
    return values[target]


def between(sources: list[Traced], target: Traced) -> list[TracedOp]:
    """The operations that lead from any of the sources to the target, in order."""
    start = min(each.time for each in sources)
    earlier: set[TracedOp] = set()
    waiting = [target]
    while waiting:
        each = waiting.pop()
        if each.op and each.time > start and each not in sources and each.op not in earlier:
            earlier.add(each.op)
            waiting += each.op.inputs
    reached, ops = set(sources), []
    for op in sorted(earlier, key=lambda op: op.time):
        if not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            ops.append(op)
    return ops


def run(op: TracedOp, values: Mapping[Traced, Tensor]) -> list[Tensor]:
    """One operation's results. An operand that is not in `values` has its recorded value."""

    def operand(each: Any) -> Any:
        if isinstance(each, Traced):
            return values[each] if each in values else widened(each.data)
        if isinstance(each, torch.device):
            return torch.device("cpu")
        return torch.float64 if each.is_floating_point else each

    try:
        args, kwargs = mapped((list(op.args), op.kwargs), Traced | torch.dtype | torch.device, operand)
        if op.in_place:
            args[0] = args[0].clone()
        elif op.name in ("view", "view_as", "view_as_complex"):
            args[0] = args[0].contiguous()
        elif op.name == "as_strided":
            args[0] = torch.empty_like(op.args[0].data, dtype=args[0].dtype, device="cpu").copy_(args[0])
        result = op.function(*args, **kwargs)
    except Exception as error:
        raise ReplayError(f"{op.name}: {error}") from error
    return [args[0]] if op.in_place else list(leaves(result, Tensor))


def widened(tensor: Tensor) -> Tensor:
    if not is_real(tensor):
        return tensor.cpu()
    return tensor.cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def is_reduction(op: TracedOp) -> bool:
    return op.name in _REDUCTIONS and len(op.inputs) == 1


def _adjusts(op: TracedOp, whole: list[Traced], statistics: set[Traced]) -> bool:
    if op.name not in ARITHMETIC or len(whole) != 1 or whole[0].data.shape != op.outputs[0].data.shape:
        return op.name in NORMS
    return any(
        each in statistics or each.provenance in (Provenance.LEARNED, Provenance.PROJECTED)
        for each in op.inputs
        if each is not whole[0]
    )
