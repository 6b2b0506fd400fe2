"""Names the known pitfalls, by their ids in mutants/, that a layer's formula matches."""

from collections.abc import Iterator

import torch

from harness.scanning.formulas.deviation import Deviation
from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.patterns import MaskPattern
from harness.scanning.formulas.rotations import Rotation

# No convention excuses these: they mix tokens or rows that have nothing to do with each other.
_INEXCUSABLE = {
    "softmax-over-queries": "Its weights sum to 1 over the queries, and not over the keys.",
    "softmax-over-heads": "Its weights sum to 1 over the heads or the batch, and not over the keys.",
    "softmax-over-everything": "Its weights sum to 1 over all queries together, and not for each.",
    "log-softmax": "Its weights are the logarithms of a softmax.",
    "heads-split-by-reshape": "Its heads are split without a transpose, so each holds parts of other tokens.",
    "heads-merged-by-reshape": "Its heads are merged without a transpose, so tokens get others' outputs.",
}
SUSPECT = {
    "softmax-missing": "Its scores weigh the values without a softmax.",
    "softmax-twice": "It takes the softmax twice.",
    "scale-after-softmax": "Its weights are scaled after the softmax, and do not sum to 1.",
    "mask-after-softmax": "It masks after the softmax, so hidden keys take a share of the weight.",
    "masked-with-zero": "It sets masked scores to 0, so their keys are still read.",
    "softcap-after-mask": "It caps the scores after masking them, so masked keys are still read.",
    "causal-sees-next": "Each query reads one key ahead.",
    "diagonal-left-out": "A query does not read its own token.",
    "causal-inverted": "Each query reads the later keys, and not the earlier ones.",
    "kv-heads-tiled": "Query head h reads key and value head h % Hkv, where the usual one is h // (H / Hkv).",
    "heads-interleaved": "Its channels are dealt out to the heads in turn.",
    "rope-on-one-side": "Only its queries, or only its keys, are rotated.",
    "positions-off-by-one": "Its queries and its keys are rotated by different positions.",
    "values-rotated": "Its values are rotated too.",
    "rotation-reversed": "Its RoPE turns the other way.",
    "keys-read-as-values": "Its weights read the keys, and not values of their own.",
}


def matches(formula: LayerFormula) -> Iterator[Deviation]:
    """The pitfalls that show with no config and no other layer to compare with."""
    q, k, v = formula.q, formula.k, formula.v
    found = {
        "weights": formula.weighing.rule,
        "mask": formula.mask.pitfall if formula.mask else "",
        "split": next((each.tokens for each in (q, k, v) if each.tokens in _INEXCUSABLE), ""),
        "merge": formula.merging.tokens,
        "heads": heads_pitfall(formula),
        "RoPE": rotation_pitfall(formula),
        "rotated values": "values-rotated" if v.rotation and v.rotation.layout else "",
        "projections": "keys-read-as-values" if formula.reads_its_keys else "",
    }
    for trait, pitfall in found.items():
        if message := _INEXCUSABLE.get(pitfall) or SUSPECT.get(pitfall):
            yield Deviation(trait, pitfall in _INEXCUSABLE, message, pitfall)


def scale_pitfall(formula: LayerFormula) -> str:
    width, heads = formula.width, formula.heads
    if width is None or heads is None or formula.has_scale(width**-0.5):
        return ""
    scales = {
        "no-scale": 1,
        "scale-by-width": 1 / width,
        "scale-multiplied": width**0.5,
        "scale-from-model-width": (heads * width) ** -0.5,
        "scale-from-head-count": heads**-0.5,
        "scale-from-length": formula.keys**-0.5,
    }
    return next((name for name, each in scales.items() if formula.has_scale(each)), "")


def heads_pitfall(formula: LayerFormula) -> str:
    heads = len(set(formula.q.heads)) or formula.heads or 0  # fewer, if streams are folded in with them
    for each in (formula.k.heads, formula.v.heads):
        count = len(set(each))
        if 1 < count < heads and each == tuple(head % count for head in range(heads)):
            return "kv-heads-tiled"
    if heads > 1 and formula.q.columns is not None and formula.q.columns.shape[1] > 1:
        starts = formula.q.columns[:, 0]
        if (starts.diff() == 1).all():
            return "heads-interleaved"
    return ""


def rotation_pitfall(formula: LayerFormula, wanted: Rotation | None = None) -> str:
    q, k, got = formula.q.rotation, formula.k.rotation, formula.rotation
    if got is None:
        return "rope-left-out" if wanted else ""
    if formula.q.traced and formula.k.traced and got.layout and not formula.cross:
        if not (q and k):
            return "rope-on-one-side"
        if q.angles is not None and k.angles is not None and q.angles.shape == k.angles.shape:
            apart = (q.angles[0] - k.angles[0]).abs().max() > 0.1
            if apart and q.turns_like(k, formula.tolerance):
                return "positions-off-by-one"
    if wanted and wanted.layout and got.layout != wanted.layout:
        return "layout-ignored" if got.layout else "tables-paired-differently"
    if got.frequencies is None:
        return ""
    if (got.frequencies < 0).all():
        return "rotation-reversed"
    if wanted and wanted.frequencies is not None and got.width == wanted.width and formula.width:
        powers = {"exponent-halved": 0.5, "frequencies-from-full-width": got.width / formula.width}
        for name, power in powers.items():
            if power != 1 and torch.allclose(
                got.frequencies, wanted.frequencies**power, rtol=2 * formula.tolerance
            ):
                return name
    return ""


def mask_pitfall(got: MaskPattern, wanted: MaskPattern) -> str:
    if got.pitfall or got.irregular or wanted.irregular:
        return got.pitfall
    if wanted.causal and not got.causal:
        return "causal-ignored"
    if wanted.window and got.window == wanted.window + 1:
        return "window-too-wide"
    return "window-ignored" if wanted.window and not (got.window or got.chunk) else ""
