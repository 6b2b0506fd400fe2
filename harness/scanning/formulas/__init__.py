"""Works out which formula each attention layer computes, and whether it is the one that it should."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from harness.scanning.formulas.against_config import contradictions
from harness.scanning.formulas.declared import LayerConfig, config_of
from harness.scanning.formulas.deviation import Deviation
from harness.scanning.formulas.expected import expected_frequencies, expected_scale, turns_at
from harness.scanning.formulas.formula import LayerFormula, read_formula, scale_text
from harness.scanning.formulas.pitfalls import matches, scale_pitfall
from harness.scanning.formulas.siblings import differences, like_layers
from harness.scanning.recording import Recording

__all__ = ["Deviation", "FormulaVerdict", "check_formulas"]


@dataclass(frozen=True)
class FormulaVerdict:
    """A layer's formula in a line, and what is wrong with it."""

    layer: str
    line: str
    readable: bool
    deviations: list[Deviation]
    lacks_scale: bool = False  # whether its scores are products, and their scale could not be read


def check_formulas(recording: Recording) -> list[FormulaVerdict]:
    """The recording should be of a call with no cache, whose positions count from 0."""
    cache: dict[int, dict[str, Any]] = {}
    configs = {read_formula(each): config_of(each, cache) for each in recording.computations}
    faults = {each: {found.trait: found for found in matches(each)} for each in configs}
    for group in like_layers(configs):
        for each in group:
            kin = [other for other in group if configs[other].kind() == configs[each].kind()]
            faults[each] |= {found.trait: found for found in contradictions(each, configs[each], kin)}
        for each, found in list(differences(group, configs, faults)):
            if known := faults[each].get(found.trait):
                found = replace(found, message=f"{known.message} {found.message}", pitfall=known.pitfall)
            faults[each][found.trait] = found
    layers = defaultdict(list)
    for each, config in configs.items():
        layers[each.found.layer].append(each)
        if hazard := _unusual_scale(each, config):
            faults[each].setdefault("scale", hazard)
    verdicts = []
    for layer, parts in layers.items():
        deviations = {found.message: found for each in parts for found in faults[each].values()}
        readable = any(each.heads for each in parts)
        ordered = sorted(deviations.values(), key=lambda found: not found.failed)
        lacks_scale = all(each.scale is None and each.found.form != "additive" for each in parts)
        line = _line(parts, configs[parts[0]])
        verdicts.append(FormulaVerdict(layer, line, readable, ordered, lacks_scale and not ordered))
    return verdicts + [_idle(layer, recording) for layer in recording.idle]


def _idle(layer: str, recording: Recording) -> FormulaVerdict:
    """Several such layers are likelier a design than a fault."""
    message = "Its output is no weighted sum of values by scores, as that of the layers like it is."
    return FormulaVerdict(
        layer, "no attention", True, [Deviation("weights", len(recording.idle) == 1, message)]
    )


def _unusual_scale(formula: LayerFormula, config: LayerConfig) -> Deviation | None:
    expected, _ = expected_scale(formula, config)
    pitfall = scale_pitfall(formula)
    # After a norm, the learned gains may stand for the scale.
    if not pitfall or formula.qk_norm or expected is None or formula.has_scale(expected):
        return None
    got, usual = (scale_text(each, formula.width) for each in (formula.scale, expected))
    return Deviation("scale", False, f"It has {got}, where {usual} is usual.", pitfall)


def _line(parts: list[LayerFormula], config: LayerConfig) -> str:
    parts = [each for each in parts if each.found.layer_call is parts[0].found.layer_call]
    window = config.window if config.is_clear("mask") and (config.window or 0) >= parts[0].keys else None
    lines = []
    for each in parts:
        known = turns_at(each.rotation, expected_frequencies(each, config), each.tolerance)
        rope = (config.scaling, config.rope["rope_theta"]) if known else ()
        lines.append(each.line(None if each.cross else window, *rope))
    distinct = list(dict.fromkeys(lines))
    if len(distinct) == 1:
        return lines[0] if len(lines) == 1 else f"{len(lines)} times: {lines[0]}"
    return "; ".join(distinct) if len(distinct) < 4 else f"{len(lines)} parts, the first {lines[0]}"
