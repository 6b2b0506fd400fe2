"""How a layer turns scores into weights, read by giving it scores of our own."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness.scanning.recording import Computation
from harness.scanning.recording.tape import Provenance, TracedOp

SOFTMAX, SIGMOID, OTHER = "softmax", "sigmoid", "other"
_EXACT = 1e-6  # the replay is in float64
_FAR = 300.0  # a logit beyond any soft cap in use, whose exponential is still finite


@dataclass(frozen=True)
class Weighing:
    """weights = normalise(cap(slope * scores) + bias), where a key is visible."""

    rule: str  # SOFTMAX, SIGMOID, OTHER, or the id of a pitfall
    visible: Tensor | None = None  # [B, H, T, S]
    slope: float | None = None  # None if it is learned, or differs between heads
    softcap: float | None = None
    bias: Tensor | None = None  # [B, H, T, S], up to a constant in each row
    sinks: bool = False
    plain: bool | None = None  # whether the heads have one slope, unless each learns its own


def read_weighing(found: Computation, shape: torch.Size) -> Weighing:
    """`shape` is that of the scores."""
    if not found.normaliser:
        return Weighing("softmax-missing")
    noise = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    flat, varied = (found.weigh(each).nan_to_num(0) for each in (torch.zeros_like(noise), noise))
    if pitfall := _wrong_axis(varied):
        return Weighing(pitfall)
    visible = flat > 0
    rule = SIGMOID if found.normaliser == SIGMOID else SOFTMAX
    link = torch.logit if rule == SIGMOID else torch.log
    bias = link(flat).where(visible, 0)

    def logits(scores: Tensor) -> Tensor:
        return (link(found.weigh(scores)) - bias).where(visible, 0)

    # A row of padding that a finite fill hides whole reads every key alike, whatever the scores.
    live = (varied != flat).any(-1, keepdim=True)
    if not live.any():
        return Weighing(OTHER if shape[-1] > 1 else rule)
    visible &= live | (visible.sum(-1, keepdim=True) == 1)
    small = _centred(noise, visible) * 1e-6
    slopes = (_centred(logits(small), visible) * small).sum((0, 2, 3)) / small.square().sum((0, 2, 3))
    slopes = slopes.nan_to_num(float(slopes.nanmedian()))
    slope = float(slopes[0])
    if not 1e-9 < abs(slope) < 1e4:
        return Weighing(OTHER, visible)
    each_head = slopes[:, None, None]
    softcap = _softcap(found, flat, visible, slopes) if rule == SOFTMAX else None
    trial = 3 * noise
    capped = trial if softcap is None else softcap * torch.tanh(trial / softcap)
    missing = (1 - flat.sum(-1, keepdim=True)).clamp_min(0)  # what a sink takes
    raised = flat * capped.exp()
    expected = (
        raised / (raised.sum(-1, keepdim=True) + missing) if rule == SOFTMAX else (bias + trial).sigmoid()
    )
    if ((found.weigh(trial / each_head) - expected).abs() > 1e-4)[visible].any():
        return Weighing(_wrong_rule(found, flat, varied, noise), visible)
    is_even, is_learned = bool(((slopes - slope).abs() < 1e-3 * abs(slope)).all()), _learns_its_scale(found)
    sinks = rule == SOFTMAX and bool((missing > _EXACT**2)[live].any())
    shared = slope if is_even and not is_learned else None
    weighing = Weighing(rule, visible, shared, softcap, sinks=sinks, plain=is_even or is_learned)
    return replace(weighing, bias=bias) if _centred(bias, visible).abs().max() > _EXACT else weighing


def _centred(values: Tensor, visible: Tensor) -> Tensor:
    values = values.where(visible, 0)
    return (values - values.sum(-1, keepdim=True) / visible.sum(-1, keepdim=True).clamp_min(1)).where(
        visible, 0
    )


def _is_one(totals: Tensor) -> bool:
    return bool((totals != 0).any() and (((totals - 1).abs() < _EXACT) | (totals == 0)).all())


def _wrong_axis(weights: Tensor) -> str:
    if _is_one(weights.sum(-1)):
        return ""
    if (weights < 0).any() and _is_one(weights.exp().sum(-1)):
        return "log-softmax"
    axes = {(2,): "queries", (1,): "heads", (0,): "heads", (0, 1): "heads"}
    axes |= {(2, 3): "everything", (0, 1, 2, 3): "everything"}
    return next((f"softmax-over-{name}" for axis, name in axes.items() if _is_one(weights.sum(axis))), "")


def _softcap(found: Computation, flat: Tensor, visible: Tensor, slopes: Tensor) -> float | None:
    """From how far a very large score lifts one key above another."""
    row = tuple(int(each) for each in torch.unravel_index(visible.sum(-1).argmax(), visible.shape[:-1]))
    if visible[row].sum() < 2:
        return None
    first, second = flat[row].topk(2).indices
    scores = torch.zeros_like(flat)
    scores[row][first] = _FAR / slopes[row[1]]
    change = (found.weigh(scores)[row] / flat[row]).log()
    reached = float(change[first] - change[second])
    if not 0 < reached < _FAR * (1 - 1e-3):
        return None
    caps = torch.tensor([reached, 100 * _FAR], dtype=torch.float64)
    for _ in range(50):
        middle = caps.mean()
        caps[int(middle * torch.tanh(_FAR / middle) > reached)] = middle
    return float(caps[0])


def _wrong_rule(found: Computation, flat: Tensor, varied: Tensor, noise: Tensor) -> str:
    """The pitfall that explains weights which are no softmax of the scores."""
    totals = varied.sum(-1)
    if totals.std() < _EXACT and not _is_one(totals):
        return "scale-after-softmax"
    if not _is_one(totals):
        moved = (found.weigh(noise * (flat == 0)) - flat).abs().max() > _EXACT
        return "mask-after-softmax" if moved and found.normaliser != SIGMOID else OTHER
    if sum(op.name == "softmax" for op in _steps(found)) > 1:
        return "softmax-twice"
    # Keys that are read, but whose own scores do not count. A causal mask hides those above the diagonal.
    ahead = torch.ones_like(flat, dtype=torch.bool).triu(1)
    if flat[ahead].any() and torch.equal(found.weigh(noise * ahead), flat):
        return "masked-with-zero" if flat.std() < _EXACT else "softcap-after-mask"
    return OTHER


def _steps(found: Computation) -> list[TracedOp]:
    return [each.op for each in found.steps.path if each.op] if found.steps else []


def _learns_its_scale(found: Computation) -> bool:
    factors = (each for op in _steps(found) if op.name in ("mul", "div") for each in op.inputs)
    return any(each.provenance == Provenance.LEARNED for each in factors)
