"""Reads the traits of a layer's wiring: its projections, its heads and their merging."""

import re
from math import isclose
from typing import Any

import torch

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.pitfalls import heads_pitfall
from harness.scanning.formulas.reading import Reading, has
from harness.scanning.formulas.wiring import IN_ORDER, bias_of, weight_of
from harness.scanning.recording.products import is_projection
from harness.scanning.recording.replaying import run


def heads(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    maps = tuple(each.heads for each in formula.branches.values())
    if not all(maps):
        return None
    pitfall = heads_pitfall(formula)
    shared = formula.k.weight.data.shape if formula.k.weight else formula.kv_heads
    usual = not pitfall and all(list(each) == sorted(each) for each in maps)
    text = "heads that pair queries {} with keys {} and values {}".format(*map(list, maps))
    return Reading((maps, pitfall), text, usual, among=(formula.heads, formula.width, shared))


def head_count(formula: LayerFormula, config: LayerConfig) -> Reading | None:
    if not (formula.heads and formula.width and formula.kv_heads and formula.k.weight):
        return None
    counts = formula.heads, formula.kv_heads
    declared = config.get("num_attention_heads"), config.get("num_key_value_heads", "num_attention_heads")
    among = formula.heads * formula.width, formula.k.weight.data.shape
    return Reading(counts, "{} heads over {}".format(*counts), counts == declared, among=among)


def split(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    orders = {name: each.tokens for name, each in formula.branches.items()}
    moved = " and ".join(name for name, order in orders.items() if order != IN_ORDER)
    text = f"{moved} that are not in the tokens' order" if moved else "its tokens in order"
    return Reading(moved, text, not moved) if all(orders.values()) else None


def merge(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    merging = formula.merging
    columns = [] if merging.columns is None else merging.columns.tolist()
    usual = merging.tokens == IN_ORDER and columns == sorted(columns)
    text = "heads that are merged in order" if usual else "heads or tokens that are merged out of order"
    return (
        Reading((merging.tokens, columns), text, usual, among=(formula.heads, formula.width))
        if merging.tokens
        else None
    )


def projections(formula: LayerFormula, _: LayerConfig) -> Reading | None:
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


def mixed_up(got: LayerFormula, _: LayerFormula) -> str:
    reading = projections(got, LayerConfig({}))
    assert reading
    q, k, v = reading.value
    return (
        "qkv-order" if len({q, k, v}) == 3 else "keys-read-as-values" if k == v else "projection-used-twice"
    )


def output_gain(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    if formula.v.gain is None or formula.merging.gain is None:
        return None
    gain = formula.v.gain * formula.merging.gain
    for op in (
        op for op in formula.found.afterwards if op.name in ("mul", "div", "neg") and len(op.inputs) == 1
    ):
        gain *= float(run(op, {op.inputs[0]: torch.ones((), dtype=torch.float64)})[0])
    return Reading(round(gain, 3), f"an output that is scaled by {gain:.3g}", isclose(gain, 1, rel_tol=1e-3))


def further_steps(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    """Whatever else changes some heads or some values, such as a clip or a head that is dropped."""
    parts = {name: each.plain for name, each in formula.branches.items()}
    parts |= {"scores": formula.weighing.plain, "heads' outputs": formula.merging.plain}
    changed = " and ".join(name for name, plain in parts.items() if plain is False)
    text = f"a step that changes its {changed} unevenly" if changed else "no such step"
    return Reading(changed, text, not changed, among=tuple(plain is None for plain in parts.values()))


def transposed_weights(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    """A square matrix fits either way round."""
    ops = [*(op for each in formula.branches.values() for op in each.projections), formula.output_projection]
    weights = {weight: op for op in ops if op and (weight := weight_of(op)) and weight.data.ndim == 2}
    ways = {
        weight.parameter.removeprefix(formula.found.layer).strip("."): (op.name == "linear")
        != (weight.data.stride(0) > weight.data.stride(1))
        for weight, op in weights.items()
        if min(weight.data.shape) > 1
    }
    turned = ", ".join(sorted(name for name, is_turned in ways.items() if is_turned))
    text = f"{turned} read as [in, out]" if turned else "weights that are read as [out, in]"
    return Reading(turned, text, not turned, among=frozenset(ways))


def cross(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    if formula.cross is None:
        return None
    return Reading(formula.cross, f"keys from {'another input' if formula.cross else 'the same input'}")


def rotated_values(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    return has(bool(formula.v.rotation), "rotation of the values", False) if formula.v.traced else None


def qk_norm(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    if not (formula.q.projections and formula.k.projections):
        return None
    norm = formula.qk_norm
    return Reading(norm, norm or "no QK-norm", norm == "QK-norm", among=formula.reach)


def output_projection(formula: LayerFormula, _: LayerConfig) -> Reading:
    if (merging := formula.output_projection) and (weight := weight_of(merging)):
        later = (weight_of(op) for op in formula.found.afterwards if is_projection(op))
        if any(each and each.parameter == weight.parameter for each in later):
            return Reading("twice", "an output projection that is applied twice", False)
    return has(merging is not None, "output projection")


def unprojected(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    bare = " and ".join(name for name, each in formula.branches.items() if each.is_input)
    text = f"{bare} that are its input, with no projection" if bare else "projections for them"
    return Reading(bare, text, not bare) if formula.width else None


def projection_biases(formula: LayerFormula, _: LayerConfig) -> Reading | None:
    """A bias on the keys changes no weight, so it does not count."""
    if not (formula.q.weight and formula.v.weight):
        return None
    merging = formula.output_projection
    biases = {"queries": formula.q.bias, "values": formula.v.bias, "output": merging and bias_of(merging)}
    biased = ", ".join(name for name, bias in biases.items() if bias)
    text = f"a bias in the projections of its {biased}" if biased else "no bias in its projections"
    return Reading(biased, text, all(biases.values()), among=merging is None)
