"""The traits in which layers of one kind should agree."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isclose
from typing import Any

import torch

from harness.scanning.formulas import wiring_traits as wiring
from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.expected import expected_scale
from harness.scanning.formulas.formula import LayerFormula, rotation_text, scale_text
from harness.scanning.formulas.pitfalls import (
    SUSPECT,
    heads_pitfall,
    mask_pitfall,
    rotation_pitfall,
    scale_pitfall,
)
from harness.scanning.formulas.reading import Read, Reading, has
from harness.scanning.formulas.rotations import HALF
from harness.scanning.formulas.weighing import SIGMOID, SOFTMAX


@dataclass(frozen=True)
class Trait:
    """How to read a trait, and what may explain a difference in it."""

    name: str
    read: Read
    pitfall: Callable[[LayerFormula, LayerFormula], str] = lambda got, wanted: ""
    topic: str = ""  # of the config, which explains any difference unless it is clear on it
    by_kind: bool = True  # whether layers of another kind, as the config's lists have it, may differ
    by_design: bool = False  # whether models with no config often vary it from layer to layer


def _weights(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    rule = formula.weighing.rule
    text = f"a {rule}" if rule in (SOFTMAX, SIGMOID) else "weights that are no softmax of its scaled scores"
    return Reading(rule, text, rule == SOFTMAX) if rule and formula.keys > 1 else None


def _scale(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    expected, _ = expected_scale(formula, config)
    if formula.scale is None or formula.width is None:
        return None
    ratio = formula.scale / (expected or formula.width**-0.5)

    def same(ours: float, theirs: float) -> bool:
        return isclose(ours, theirs, rel_tol=formula.tolerance)

    among = formula.heads, formula.width, config.kind("scal|multipl|temp|per_layer"), repr(config.rope)
    return Reading(ratio, scale_text(formula.scale, formula.width), same(ratio, 1), same, among)


def _causality(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if formula.mask is None or formula.queries != formula.keys or formula.keys < 2:
        return None
    usual = config.get("is_decoder", "use_cache") if config else True
    if config.get("is_encoder_decoder") or (config and usual is None):
        usual = "decoder" in formula.found.layer and not formula.cross
    causal = formula.mask.causal
    other = "another mask" if formula.mask.irregular or formula.mask.pitfall else "no causal mask"
    return Reading(causal, "a causal mask" if causal else other, causal == bool(usual))


def _mask(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if (mask := formula.mask) is None:
        return None
    plain = not (mask.irregular or mask.pitfall) and mask.window == config.window and not mask.chunk
    text = "another mask" if mask.irregular or mask.pitfall else f"a mask that is {mask}"
    return Reading(formula.visible, text, plain, torch.equal, (formula.queries, formula.keys, mask.causal))


def _rotation(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if not (formula.q.traced and formula.k.traced):
        return None
    q, k, pitfall = formula.q.rotation, formula.k.rotation, rotation_pitfall(formula)

    def alike(ours: Any, theirs: Any) -> bool:
        return bool(ours.turns_like(theirs, 2 * formula.tolerance) if ours and theirs else ours is theirs)

    def same(ours: Any, theirs: Any) -> bool:
        return ours[0] == theirs[0] and all(map(alike, ours[1:], theirs[1:]))

    texts = [rotation_text(each, formula.width) if each else "no RoPE" for each in (q, k)]
    text = texts[0] if texts[0] == texts[1] else f"{texts[0]} on its queries, and {texts[1]} on its keys"
    usual = bool(
        q and q.frequencies is not None and alike(q, k) and not pitfall and (q.layout == HALF or not config)
    )
    among = None if config else formula.reach
    return Reading(
        (pitfall, q, k), text, usual if config.rope or q or not config else True, same, (formula.width, among)
    )


def _bias_values(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    def same(ours: Any, theirs: Any) -> bool:
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=formula.tolerance, atol=1e-4)

    if formula.bias_values is None or formula.visible is None:
        return None
    return Reading(
        formula.bias_values, "a bias with values of its own", True, same, formula.visible.numpy().tobytes()
    )


def _mask_pitfall(got: LayerFormula, wanted: LayerFormula) -> str:
    return mask_pitfall(got.mask, wanted.mask) if got.mask and wanted.mask else ""


def _softcap(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    cap = formula.weighing.softcap
    text = f"softcap {cap:.3g}" if cap else "no softcap"
    return Reading(text, text, bool(cap)) if formula.has_softmax else None


def _sinks(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    return has(formula.weighing.sinks, "sinks", among=formula.reach) if formula.has_softmax else None


def _bias(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    return has(bool(formula.bias), "bias on its scores", None, formula.reach) if formula.has_softmax else None


def _no_output_projection(got: LayerFormula, _: LayerFormula) -> str:
    return "" if got.output_projection else "no-output-projection"


TRAITS = (
    Trait(
        "weights", _weights, lambda got, _: got.weighing.rule * (got.weighing.rule in SUSPECT), by_kind=False
    ),
    Trait("split", wiring.split),
    Trait("merge", wiring.merge, by_kind=False),
    Trait("head count", wiring.head_count, by_design=True),
    Trait("heads", wiring.heads, lambda got, _: heads_pitfall(got), by_kind=False),
    Trait("projections", wiring.projections, wiring.mixed_up),
    Trait("unprojected", wiring.unprojected, lambda *_: "projection-skipped"),
    Trait("projection biases", wiring.projection_biases),
    Trait("transposed weights", wiring.transposed_weights, lambda *_: "weight-not-transposed"),
    Trait("further steps", wiring.further_steps),
    Trait("cross", wiring.cross, by_design=True),
    Trait("causality", _causality, _mask_pitfall),
    Trait("mask", _mask, _mask_pitfall, "mask"),
    Trait("scale", _scale, lambda got, _: scale_pitfall(got), "scale", by_kind=False),
    Trait("RoPE", _rotation, lambda got, wanted: rotation_pitfall(got, wanted.rotation), "rope"),
    Trait("rotated values", wiring.rotated_values),
    Trait("QK-norm", wiring.qk_norm),
    Trait("softcap", _softcap, topic="softcap"),
    Trait("sinks", _sinks),
    Trait("bias", _bias, topic="mask"),
    Trait("bias values", _bias_values, topic="mask"),
    Trait("output scale", wiring.output_gain),
    Trait("output projection", wiring.output_projection, _no_output_projection),
)
