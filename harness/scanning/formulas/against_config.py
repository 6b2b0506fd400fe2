"""Compares a layer's formula with what the config clearly says."""

from collections.abc import Iterator, Sequence
from math import isclose
from statistics import mode

import torch

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.deviation import Deviation
from harness.scanning.formulas.expected import (
    expected_frequencies,
    expected_scale,
    library_scales,
    rope_gain,
    turns_at,
)
from harness.scanning.formulas.formula import LayerFormula, rotation_text, scale_text
from harness.scanning.formulas.patterns import MaskPattern
from harness.scanning.formulas.pitfalls import (
    SUSPECT,
    heads_pitfall,
    mask_pitfall,
    rotation_pitfall,
    scale_pitfall,
)
from harness.scanning.formulas.rotations import HALF, INTERLEAVED, Rotation
from harness.spec import Case
from harness.spec.blocks.relative_bias import buckets_of


def contradictions(
    formula: LayerFormula, config: LayerConfig, siblings: Sequence[LayerFormula]
) -> Iterator[Deviation]:
    """`siblings` are the layers of the same kind, this one included."""
    # A config may describe only some of a model's attention: not that of a pooler or a resampler, say.
    if formula.heads is None or formula.heads != config.get("num_attention_heads"):
        return
    found = [_weights(formula), _scale(formula, config)]
    if not formula.cross:
        found += [_rotation(formula, config, siblings), _softcap(formula, config, siblings)]
        found += [
            _mask(formula, config),
            _heads(formula, config),
            _bias(formula, config),
            _buckets(formula, config),
            _lost_bias(formula),
        ]
    yield from filter(None, found)


def _weights(formula: LayerFormula) -> Deviation | None:
    rule = formula.weighing.rule
    return Deviation("weights", True, SUSPECT[rule], rule) if rule in SUSPECT else None


def _scale(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    expected, key = expected_scale(formula, config)
    if expected is None or formula.scale is None or formula.has_scale(expected):
        return None
    source = f"the config's {key} gives"
    if not key:  # some architectures have a scale of their own, which no key states
        states_one = isinstance(getattr(formula.found.module, "scaling", None), int | float)
        built = [each * rope_gain(formula, config) for each in library_scales(config)] if states_one else []
        # Low-rank projections may have factors of their own.
        rest = formula.weighing.slope if config.get("kv_lora_rank") else None
        if (
            not built
            or any(map(formula.has_scale, built))
            or isclose(rest or 0, expected, rel_tol=formula.tolerance)
        ):
            return None
        expected, source = mode(built), "the layer that transformers builds from the config has"
    got, wanted = (scale_text(each, formula.width) for each in (formula.scale, expected))
    return Deviation("scale", True, f"It has {got}, where {source} {wanted}.", scale_pitfall(formula))


def _rotation(
    formula: LayerFormula, config: LayerConfig, siblings: Sequence[LayerFormula]
) -> Deviation | None:
    if not (config.is_clear("rope") and formula.q.traced and formula.k.traced):
        return None
    got = formula.rotation
    if got and config.get("no_rope_layers") == 0:
        return Deviation("RoPE", True, "It has RoPE, where the config's no_rope_layers turns that off.")
    if (expected := expected_frequencies(formula, config)) is None:
        return None
    base = f"base {config.rope['rope_theta']:.10g}"
    if got is None:
        # Where some layers slide, those that do not may go without positions, and no key says so.
        types = set(config.values.get("layer_types") or ())
        mixed = len(types) > 1 or (types and config.get("sliding_window"))
        if mixed and not config.window and not any(each.rotation for each in siblings):
            return None
        return Deviation("RoPE", True, f"It has no RoPE, where the config gives {base}.", "rope-left-out")
    if (pitfall := rotation_pitfall(formula)) in ("rope-on-one-side", "positions-off-by-one"):
        return Deviation("RoPE", True, SUSPECT[pitfall], pitfall)
    if got.frequencies is None:
        return None
    interleaves = config.get("rope_interleave")
    layout = got.layout if interleaves is None or got.width == 2 else INTERLEAVED if interleaves else HALF
    if got.layout == layout and turns_at(got, expected, formula.tolerance):
        return None
    wanted = Rotation(2 * len(expected), layout, None, expected)
    said = rotation_text(wanted, formula.width, config.scaling, config.rope["rope_theta"])
    message = f"It has {rotation_text(got, formula.width)}, where the config gives {said}."
    return Deviation("RoPE", True, message, rotation_pitfall(formula, wanted))


def _mask(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    got, seen = formula.mask, formula.visible
    if got is None or seen is None or got.irregular or got.pitfall or formula.queries != formula.keys:
        return None
    if not config.is_clear("mask") or not seen.any(0).all():
        return None
    chunk = config.get("attention_chunk_size")
    if window := config.window:
        key = f"sliding_window = {window}"
        # A window on both sides may be given by its reach, with or without the query, or by its whole width.
        sizes = [window] if got.causal else [window + 1, window, window // 2 + 1, window // 2]
        allowed = [MaskPattern(got.causal, window=size) for size in sizes if size]
    elif config.layer_type == "chunked_attention" and chunk:
        key, allowed = f"attention_chunk_size = {chunk}", [MaskPattern(got.causal, chunk=chunk)]
    elif config.layer_type == "full_attention" and got.causal:
        key, allowed = "layer_types, with full_attention here,", [MaskPattern(got.causal)]
    elif got.causal and not (config.has_layer_types or chunk):
        key, allowed = "lack of a window", [MaskPattern(got.causal)]
    else:
        return None
    if any(torch.equal(each.visible(formula.keys), seen) for each in allowed):
        return None
    message = f"Its mask is {got}, where the config's {key} makes it {allowed[0]}."
    return Deviation(
        "mask", True, message, mask_pitfall(got, allowed[0]), (allowed[0].visible(formula.keys), seen)
    )


def _softcap(
    formula: LayerFormula, config: LayerConfig, siblings: Sequence[LayerFormula]
) -> Deviation | None:
    expected, got = config.get("attn_logit_softcapping"), formula.weighing.softcap
    if got and not expected and "attn_logit_softcapping" in config.values:
        return Deviation("softcap", True, f"It has softcap {got:.4g}, where the config turns that off.")
    if not expected or expected > 1000 or not formula.has_softmax:
        return None
    if got and isclose(got, expected, rel_tol=formula.tolerance):
        return None
    said = f"where the config's attn_logit_softcapping is {expected:g}"
    if all(each.found.form == "sdpa" for each in siblings):
        reason = (
            "scaled_dot_product_attention cannot cap its scores, so large ones differ from the eager code's"
        )
        return Deviation("softcap", False, f"It has no softcap, {said}: {reason}.")
    early = got and formula.scale and isclose(got, expected * formula.scale, rel_tol=formula.tolerance)
    has = f"softcap {got:.4g}" if got else "no softcap"
    return Deviation("softcap", True, f"It has {has}, {said}.", "softcap-before-scale" if early else "")


def _heads(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    """Only where the queries and the keys each have a plain projection of the config's size."""
    shared, heads, width = config.get("num_key_value_heads"), formula.heads, formula.width
    if not (shared and heads and width and formula.k.heads and formula.q.weight and formula.k.weight):
        return None
    sizes = [each.projections[0].outputs[0].data.shape[-1] for each in (formula.q, formula.k)]
    wanted = tuple(head * shared // heads for head in range(heads))
    if sizes != [heads * width, shared * width] or formula.k.heads == wanted:
        return None
    message = (
        f"Its query heads read the key heads {list(formula.k.heads)}, where the config's "
        f"num_key_value_heads = {shared} gives {list(wanted)}."
    )
    return Deviation("heads", True, message, heads_pitfall(formula))


def _bias(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    if not formula.has_softmax:
        return None
    if config.get("alibi") is True and formula.bias != "ALiBi":
        return Deviation("bias", True, "It has no ALiBi, where the config's alibi turns that on.")
    # A table of zeros adds no bias either.
    if config.get("relative_attention_num_buckets") and not (formula.bias or formula.found.learns_a_bias):
        message = "It has no relative bias, where the config gives relative_attention_num_buckets."
        return Deviation("bias", True, message)
    return None


def _buckets(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    """Only in a layer that holds T5's table. Later layers are handed its bias."""
    count, furthest = (config.get(f"relative_attention_{key}") for key in ("num_buckets", "max_distance"))
    tables = [each for each in formula.found.module.parameters() if each.shape == (count, formula.heads)]
    got, mask, seen = formula.bias_values, formula.mask, formula.visible
    if not furthest or len(tables) != 1 or got is None or seen is None or not mask or mask.irregular:
        return None
    if mask.pitfall or formula.bias != "relative bias":
        return None
    options = {"num_buckets": count, "max_distance": furthest, "bucket_sides": "auto", "causal": mask.causal}
    table = (tables[0] - tables[0][0]).detach().cpu().double().T
    pairs = buckets_of(Case({"S": formula.keys}, {}, options))
    errors = torch.stack([(table[:, buckets] - got.cpu()).abs() for buckets in pairs]).amin(0) * seen.cpu()
    if errors.max() <= formula.tolerance * (1 + table.abs().max()):
        return None
    query, key = divmod(int(errors.amax(0).argmax()), formula.keys)
    message = (
        f"It gives query {query} and key {key} another bias than that of bucket {pairs[0][query, key]}, "
        f"of the config's {count} up to a distance of {furthest}."
    )
    return Deviation("buckets", True, message)


def _lost_bias(formula: LayerFormula) -> Deviation | None:
    """The config's keys mean too many things, so this goes by the biases that it had built."""
    weights = [each.weight for each in (formula.q, formula.v) if each.weight and not each.bias]
    for name in (each.parameter.removeprefix(f"{formula.found.layer}.") for each in weights):
        if (bias := name.removesuffix("weight") + "bias") in dict(formula.found.module.named_parameters()):
            return Deviation("projection biases", True, f"It has a {bias}, and does not add it.", "bias-lost")
    return None
