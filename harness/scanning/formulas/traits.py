"""The traits in which layers of one kind should agree."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import isclose
from operator import eq
from typing import Any

import torch

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.expected import expected_scale
from harness.scanning.formulas.formula import LayerFormula, rotation_text, scale_text
from harness.scanning.formulas.pitfalls import heads_pitfall, mask_pitfall, rotation_pitfall, scale_pitfall
from harness.scanning.formulas.rotations import HALF
from harness.scanning.formulas.weighing import SIGMOID, SOFTMAX
from harness.scanning.formulas.wiring import IN_ORDER


@dataclass(frozen=True)
class Reading:
    """One trait of one layer."""

    value: Any
    text: str  # completes "It has ..."
    usual: bool = True  # decides between as many layers on each side
    same: Callable[[Any, Any], bool] = eq
    among: Any = None  # only readings that have the same are compared


Read = Callable[[LayerFormula, LayerConfig], Reading | None]


@dataclass(frozen=True)
class Trait:
    """How to read a trait, and what may explain a difference in it."""

    name: str
    read: Read
    pitfall: Callable[[LayerFormula, LayerFormula], str] = lambda got, wanted: ""
    topic: str = ""  # of the config, which explains any difference unless it is clear on it
    by_kind: bool = False  # whether layers of another kind, as the config's lists have it, may differ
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

    among = formula.width, config.kind("scal|multipl|temp|per_layer"), repr(config.rope)
    return Reading(ratio, scale_text(formula.scale, formula.width), same(ratio, 1), same, among)


def _causality(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if formula.mask is None or formula.queries != formula.keys or formula.keys < 2:
        return None
    usual = config.get("is_decoder", "use_cache") if config else True
    if config.get("is_encoder_decoder") or (config and usual is None):
        usual = "decoder" in formula.found.layer and not formula.cross
    causal = formula.mask.causal
    return Reading(causal, "a causal mask" if causal else "no causal mask", causal == bool(usual))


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
    among = None if config else formula.mask and (formula.mask.window, formula.mask.chunk)
    return Reading(
        (pitfall, q, k), text, usual if config.rope or q or not config else True, same, (formula.width, among)
    )


def _heads(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    maps = tuple(each.heads for each in formula.branches.values())
    if not all(maps):
        return None
    pitfall = heads_pitfall(formula)
    usual = not pitfall and all(list(each) == sorted(each) for each in maps)
    text = "heads that pair queries {} with keys {} and values {}".format(*map(list, maps))
    return Reading((maps, pitfall), text, usual, among=(formula.heads, formula.kv_heads))


def _head_count(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if not (formula.heads and formula.width and formula.kv_heads and formula.k.weight):
        return None
    counts = formula.heads, formula.kv_heads
    declared = config.get("num_attention_heads"), config.get("num_key_value_heads", "num_attention_heads")
    among = formula.heads * formula.width, formula.k.weight.data.shape
    return Reading(counts, "{} heads over {}".format(*counts), counts == declared, among=among)


def _split(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    orders = {name: each.tokens for name, each in formula.branches.items()}
    moved = " and ".join(name for name, order in orders.items() if order != IN_ORDER)
    text = f"{moved} that are not in the tokens' order" if moved else "its tokens in order"
    return Reading(moved, text, not moved) if all(orders.values()) else None


def _merge(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    merging = formula.merging
    columns = [] if merging.columns is None else merging.columns.tolist()
    usual = merging.tokens == IN_ORDER and columns == sorted(columns)
    text = "heads that are merged in order" if usual else "heads or tokens that are merged out of order"
    return (
        Reading((merging.tokens, columns), text, usual, among=(formula.heads, formula.width))
        if merging.tokens
        else None
    )


def _projections(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    """Which weights make q, k and v. Only a mix-up of the same ones counts: a wrapper may rename them."""
    sources = []
    for each in formula.branches.values():
        if each.weight is None or each.columns is None or each.projections[0].outputs[0].data.shape[-1] == 0:
            return None
        name = each.weight.parameter.removeprefix(formula.found.layer).strip(".").removesuffix(".weight")
        offset = each.weight.data.storage_offset() // each.weight.data.shape[-1] if "in_proj" in name else 0
        place = (
            0
            if each.rotation and each.rotation.angles is not None and each.rotation.angles[0].any()
            else int(each.columns.min())
        )
        sources.append((name, offset + place))
    fused = len({name for name, _ in sources}) == 1
    names = [f"{name}[{place}:]" if fused or place else name for name, place in sources]
    initials = [
        set(re.findall(r"(?<![a-z])w?([qkv])(?:uery|ey|alue)?s?(?![a-z])", name.lower()))
        for name, _ in sources
    ]
    named = all(role in found or not found for role, found in zip("qkv", initials, strict=True))
    usual = len(set(sources)) == 3 and (sources == sorted(sources) if fused else named)

    def same(ours: Any, theirs: Any) -> bool:
        return not any(a != b and a in theirs for a, b in zip(ours, theirs, strict=True)) and len(
            set(ours)
        ) == len(set(theirs))

    return Reading(sources, "queries from {}, keys from {} and values from {}".format(*names), usual, same)


def _mixed_up(got: LayerFormula, _: LayerFormula) -> str:
    reading = _projections(got, LayerConfig({}))
    assert reading
    q, k, v = reading.value
    return (
        "qkv-order" if len({q, k, v}) == 3 else "keys-read-as-values" if k == v else "projection-used-twice"
    )


def _output_gain(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    if formula.v.gain is None or formula.merging.gain is None:
        return None
    gain = formula.v.gain * formula.merging.gain
    return Reading(round(gain, 3), f"an output that is scaled by {gain:.3g}", isclose(gain, 1, rel_tol=1e-3))


def _bias_values(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    def same(ours: Any, theirs: Any) -> bool:
        return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=formula.tolerance, atol=1e-4)

    if formula.bias_values is None or formula.visible is None:
        return None
    return Reading(
        formula.bias_values, "a bias with values of its own", True, same, formula.visible.numpy().tobytes()
    )


def _flag(text: str, read: Callable[[LayerFormula], Any], usual: bool | None = False) -> Read:
    """A trait that a layer has or lacks. `read` gives None if that is unknown."""

    def reading(formula: LayerFormula, _: LayerConfig) -> Reading | None:
        if (value := read(formula)) is None:
            return None
        named = f"{text} {value}" if isinstance(value, str) else text
        return Reading(value, named if value else f"no {text}", usual in (None, bool(value)))

    return reading


def _if_weighed(read: Callable[[LayerFormula], Any]) -> Callable[[LayerFormula], Any]:
    return lambda formula: read(formula) if formula.weighing.rule == SOFTMAX and formula.keys > 1 else None


def _softcap(formula: LayerFormula) -> str | bool:
    return f"{formula.weighing.softcap:.3g}" if formula.weighing.softcap else False


def _projects_its_output(formula: LayerFormula) -> bool:
    return formula.found.merging is not None and formula.found.layer_call in formula.found.merging.stack


def _mask_pitfall(got: LayerFormula, wanted: LayerFormula) -> str:
    return mask_pitfall(got.mask, wanted.mask) if got.mask and wanted.mask else ""


TRAITS = (
    Trait("weights", _weights),
    Trait("split", _split, by_kind=True),
    Trait("merge", _merge),
    Trait("head count", _head_count, by_kind=True, by_design=True),
    Trait("heads", _heads, lambda got, _: heads_pitfall(got)),
    Trait("projections", _projections, _mixed_up, by_kind=True),
    Trait(
        "cross", _flag("keys from another input", lambda each: each.cross, True), by_kind=True, by_design=True
    ),
    Trait("causality", _causality, _mask_pitfall, by_kind=True),
    Trait("mask", _mask, _mask_pitfall, "mask", by_kind=True, by_design=True),
    Trait("scale", _scale, lambda got, _: scale_pitfall(got), "scale"),
    Trait(
        "RoPE", _rotation, lambda got, wanted: rotation_pitfall(got, wanted.rotation), "rope", by_kind=True
    ),
    Trait(
        "rotated values",
        _flag("rotation of the values", lambda each: bool(each.v.rotation) if each.v.traced else None),
        by_kind=True,
    ),
    Trait(
        "QK-norm",
        _flag(
            "norm",
            lambda each: (
                each.qk_norm and f"({each.qk_norm})" if each.q.projections and each.k.projections else None
            ),
            True,
        ),
        by_kind=True,
        by_design=True,
    ),
    Trait("softcap", _flag("softcap", _if_weighed(_softcap)), topic="softcap", by_kind=True, by_design=True),
    Trait(
        "sinks",
        _flag("sinks", _if_weighed(lambda each: each.weighing.sinks), True),
        by_kind=True,
        by_design=True,
    ),
    Trait(
        "bias",
        _flag("bias on its scores", _if_weighed(lambda each: bool(each.bias)), None),
        topic="mask",
        by_kind=True,
        by_design=True,
    ),
    Trait("bias values", _bias_values, topic="mask", by_kind=True, by_design=True),
    Trait("output scale", _output_gain, by_kind=True, by_design=True),
    Trait(
        "output projection",
        _flag("output projection", _projects_its_output, True),
        lambda got, _: "" if _projects_its_output(got) else "no-output-projection",
        by_kind=True,
        by_design=True,
    ),
)
