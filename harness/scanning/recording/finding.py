"""Finds attention on a tape: scores that are normalised, and then weigh values."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

from harness.scanning.recording.computation import Computation
from harness.scanning.recording.layout import EagerSteps
from harness.scanning.recording.products import FUSED, Contraction, contraction, is_projection, origins
from harness.scanning.recording.replaying import between, is_reduction
from harness.scanning.recording.tape import ModuleCall, Provenance, Tape, Traced, TracedOp

_NORMALISERS = {"softmax": "softmax", "special_softmax": "softmax", "log_softmax": "softmax"}
_NORMALISERS |= {"sigmoid": "sigmoid", "exp": "exp", "exp2": "exp"}
_FARTHEST = 80  # operations from the scores to the weights, or from the output to its projection
Stack = tuple[ModuleCall, ...]


def find_attention(tape: Tape) -> list[Computation]:
    ops = tape.ops
    found: dict[TracedOp, Computation] = {}  # by what made the scores, which may be read twice
    for op in ops:
        if op.name in FUSED:
            found[op] = Computation(FUSED[op.name], "softmax", op, None, op.stack, _merging(ops, op))
        elif (read := contraction(op)) and (best := min(_readings(read), key=_rank, default=None)):
            steps, normaliser = best
            scoring = steps.path[0].op
            assert scoring
            if scoring not in found or (normaliser and not found[scoring].normaliser):
                form, stack = "eager" if steps.score else "additive", _shared(scoring.stack, op.stack)
                found[scoring] = Computation(form, normaliser, op, steps, stack, _merging(ops, op))
    # Gates and decays use sigmoids and exponentials too, but not one for each query and key.
    named = _with_layers(
        [
            each
            for each in found.values()
            if each.stack and (each.normaliser not in ("sigmoid", "exp") or "scores" in each.arranged)
        ]
    )
    # A bare product of three tensors is attention only where others of its class have a softmax.
    normalised = {each.layer_call for each in named if each.normaliser}
    classes = {type(call.module) for call in normalised}
    return [
        replace(each, afterwards=_afterwards(tape, each))
        for each in named
        if each.normaliser or (type(each.module) in classes and each.layer_call not in normalised)
    ]


def idle_layers(ops: list[TracedOp], found: list[Computation]) -> list[str]:
    """Modules that ran and attended to nothing, in the place and with the parameters of those that did."""

    def kind(call: ModuleCall) -> object:
        return place_of(call.name), frozenset(name for name, _ in call.module.named_parameters())

    places = {place_of(each.layer) for each in found}
    kinds = {kind(each.layer_call) for each in found}
    busy = {call.name for each in found for call in each.stack}
    ran = {call.name: call for stack in dict.fromkeys(op.stack for op in ops) for call in stack}
    others = (call for name, call in ran.items() if name not in busy and place_of(name) in places)
    return [call.name for call in others if kind(call) in kinds]


def place_of(path: str) -> str:
    """What the layers of one stack have in common."""
    return re.sub(r"\d+", "*", path)


def _afterwards(tape: Tape, found: Computation) -> tuple[TracedOp, ...]:
    results = tape.results.get(found.layer_call)
    return tuple(between(found.merging.outputs, results[0])) if found.merging and results else ()


def _readings(read: Contraction) -> Iterator[tuple[EagerSteps, str]]:
    """Each way in which an operand of this product is made from scores, with what normalises them."""
    for side, weights in enumerate(read.operands):
        waiting: deque[tuple[tuple[Traced, ...], str]] = deque([((weights,), "")])
        seen = set()
        while waiting:
            path, normaliser = waiting.popleft()
            op = path[0].op
            if op is None or (path[0], normaliser) in seen or len(path) > _FARTHEST or op.name in FUSED:
                continue
            seen.add((path[0], normaliser))
            score = contraction(op)
            if score or (normaliser and _is_additive_score(op)):
                steps = EagerSteps(score, path, read, side)
                sizes = {each.data.numel() for each in path}
                if not steps.mixes_heads or (score and normaliser == "softmax" and len(sizes) == 1):
                    yield steps, normaliser
            elif (not is_projection(op) or _may_mix_heads(op, read)) and not is_reduction(op):
                normaliser = normaliser or _NORMALISERS.get(op.name, "")
                parents = (each for each in op.inputs if each.provenance >= Provenance.GIVEN)
                waiting += [((each, *path), normaliser) for each in parents]


def _may_mix_heads(op: TracedOp, read: Contraction) -> bool:
    """Talking heads: a matrix of one number for each pair of heads, inside the module that attends."""
    shape, weights = op.outputs[0].data.shape, [e for e in op.inputs if e.provenance == Provenance.LEARNED]
    is_inside = op.stack[: len(read.op.stack)] == read.op.stack
    if not (is_inside and weights and len(shape) == 4 and op.activation.data.shape == shape):
        return False
    result = read.op.outputs[0].data.shape
    return len(result) == 4 and max(each.data.numel() for each in weights) in (result[1] ** 2, result[2] ** 2)


def _rank(reading: tuple[EagerSteps, str]) -> tuple[int, ...]:
    """Scores may sum several products, as with relative positions. The content's is the plainest."""
    steps, normaliser = reading
    least = min(each.provenance for each in steps.score.operands) if steps.score else 0
    resized = any(each.data.numel() != steps.path[-1].data.numel() for each in steps.path)
    return not normaliser, -least, resized, -steps.path[0].time if resized else steps.path[0].time


def _is_additive_score(op: TracedOp) -> bool:
    """Whether it makes one number of each vector that came out of a tanh."""
    if not (is_projection(op) or op.name == "sum"):
        return False
    hidden = op.activation
    if not hidden.data.ndim or hidden.data.numel() != op.outputs[0].data.numel() * hidden.data.shape[-1]:
        return False
    for _ in range(4):  # past a reshape, dropout, or the product with the vector
        if hidden.op is None or not hidden.op.inputs or is_projection(hidden.op):
            return False
        if hidden.op.name == "tanh":
            return True
        hidden = hidden.op.activation
    return False


def _merging(ops: list[TracedOp], read: TracedOp) -> TracedOp | None:
    reached = {read.outputs[0]}
    for op in ops[read.time + 1 : read.time + _FARTHEST]:
        if not reached.isdisjoint(op.inputs):
            if is_projection(op):
                return op
            if op.name in FUSED or contraction(op):
                return None
            reached.update(op.outputs)
    return None


def _with_layers(found: list[Computation]) -> list[Computation]:
    """The layer is the innermost module that attends and projects the queries, or the keys and values."""
    layers = []
    for each in found:
        queries, *others = map(_projecting, each.operands) if each.form != "additive" else [[]]
        sides = [
            queries,
            *([[stack for stacks in others for stack in stacks]] if others and all(others) else []),
        ]
        layers.append(max((_shared(each.stack, *stacks) for stacks in sides), key=len) or each.stack)
    inner, inputs = defaultdict(set), defaultdict(list)
    for each, layer in zip(found, layers, strict=True):
        inner[layer].add(each.stack[-1].module)
        inputs[layer[:-1], type(layer[-1].module), each.source].append(layer)
    named = []
    for each, layer in zip(found, layers, strict=True):
        parallel = set(inputs[layer[:-1], type(layer[-1].module), each.source])
        if len(inner[layer]) > 1:  # it holds several layers, and projects for them
            layer = each.stack
        elif len(parallel) > 1 and each.source and len(layer) > 1 and layer[-1].name[-1].isdigit():
            layer = layer[:-1]  # a list of modules that are a head each
        named.append(replace(each, depth=len(layer) - 1))
    return named


def _projecting(operand: Traced) -> list[Stack]:
    return [origin.op.stack for origin, projected in origins(operand).items() if projected and origin.op]


def _shared(*stacks: Stack) -> Stack:
    return tuple(calls[0] for calls in zip(*stacks, strict=False) if len(set(calls)) == 1)
