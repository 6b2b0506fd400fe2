"""A layer's formula as a binding's options. What the config says goes before what the layer does."""

from collections.abc import Iterator, Mapping, Sequence
from math import isclose
from typing import Any

import torch

from harness.fuzzing.drafting.recorded.layer import RecordedLayer
from harness.fuzzing.drafting.recorded.masks import is_mask
from harness.scanning.formulas.expected import expected_scale, rope_gain, rope_table
from harness.scanning.recording.tape import TracedOp

Options = dict[str, Any]
_SMALL = 1e-3  # a larger number is no norm's epsilon


def options_of(layer: RecordedLayer, parameters: Mapping[str, str]) -> Options:
    formula, config = layer.formula, layer.config
    window, chunk = formula.reach
    failed = {each.trait for each in layer.verdict.deviations if each.failed}
    causal = layer.is_causal
    if config.window and causal and (window is None or "mask" in failed):
        window = config.window
    softcap = formula.weighing.softcap and _as_stated(formula.weighing.softcap, layer.settings("cap"), 4)
    options = {
        "causal": causal,
        "window": window,
        "chunk": chunk,
        "scale": _scale(layer),
        "softcap": config.get("attn_logit_softcapping") if "softcap" in failed else softcap,
        "alibi": formula.bias == "ALiBi",
        # Its allowance covers code that counts from the query too.
        "alibi_origin": formula.bias == "ALiBi" and causal and "first_key",
        **_rope(layer, "RoPE" in failed),
    }
    if layer.latent:
        is_normed = "latent_gain" in parameters
        options |= {"norm_eps": _epsilon(layer.latent.norm)} if is_normed else {"latent_norm": "none"}
    elif formula.qk_norm:
        options |= {"qk_norm": "head", "norm_eps": _epsilon(formula.q.steps)}
    if table := parameters.get("relative_bias"):
        options["num_buckets"] = len(layer.example.model.get_parameter(table))
        options["max_distance"] = next(iter(layer.settings("max_dist")), None)
    return {name: value for name, value in options.items() if value}


def alternatives(layer: RecordedLayer, options: Options) -> Iterator[Options]:
    """No change, and then those that the recording cannot rule out."""
    yield {}
    if "qk_norm" in options:
        yield from ({"qk_norm": "all_heads"}, {"gain_offset": 1.0}, {"qk_norm": "l2"})
    if any(is_mask(layer.call.name(place)) for place in layer.call.tensors):  # which may be what hid the keys
        yield dict.fromkeys(("causal", "window", "chunk"))


def unseen_window(layer: RecordedLayer, options: Options) -> int | None:
    """One that the layer states, and that its example is too short to show."""
    stated = (int(each) for each in layer.settings("window") if each >= layer.formula.keys - 1)
    return None if layer.config or "window" in options else next(stated, None)


def _scale(layer: RecordedLayer) -> float | str | None:
    """None for the usual one. A scale that is a known pitfall is written only if it was asked for."""
    formula, width = layer.formula, layer.formula.width or 1
    expected, key = expected_scale(formula, layer.config)
    doubt = next((each for each in layer.verdict.deviations if each.trait == "scale"), None)
    is_wrong = doubt and (doubt.failed or not (layer.config or layer.was_given("scale")))
    if (scale := expected if is_wrong else formula.scale) is None:
        return None
    if layer.latent and expected and isclose(scale, expected, rel_tol=formula.tolerance) and not key:
        return None  # the family's default has YaRN's factor too
    scale /= rope_gain(formula, layer.config)
    for known, written in {width**-0.5: None, 1.0: 1.0}.items():
        if isclose(scale, known, rel_tol=formula.tolerance / 10):
            return written
    return _as_stated(scale, layer.settings("scal"), 7)


def _rope(layer: RecordedLayer, has_failed: bool) -> Options:
    rotation, config, width = layer.formula.rotation, layer.config, layer.sizes["D"]
    table = rope_table(config) if config.rope and (rotation or has_failed) else None
    if not (table or (rotation and rotation.layout)):
        return {}
    options: Options = {"rope": (rotation and rotation.layout) or "half"}
    turned = rotation.width if rotation else width
    if table:
        options["base"] = float(config.rope["rope_theta"])
        if config.scaling:
            longest = {"max_position_embeddings": config.get("max_position_embeddings")}
            keys = {key: value for key, value in config.rope.items() if key != "rope_theta"}
            return options | {"rope_scaling": longest | keys}
    elif rotation and rotation.base:
        options["base"] = float(_as_stated(rotation.base, layer.settings("base|theta"), 3))
    if turned < width and not layer.latent:
        options["rotary_dim"] = f"D // {width // turned}" if width % turned == 0 else turned
    return options


def _epsilon(norm: Sequence[TracedOp]) -> float:
    """torch's own norm has a default."""
    numbers = (each for op in norm for each in (*op.args, *op.kwargs.values()) if type(each) is float)
    return next((each for each in numbers if 0 < each <= _SMALL), torch.finfo(torch.float32).eps)


def _as_stated(measured: float, stated: list[float], digits: int) -> float:
    """The layer's own number if it has one so near, and else a round one."""
    near = (each for each in stated if isclose(each, measured, rel_tol=1e-3))
    return float(next(near, f"{measured:.{digits}g}"))
