"""Compares each layer with the others of its kind, which declare what the config does not."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.deviation import Deviation
from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.reading import Reading
from harness.scanning.formulas.traits import TRAITS, Trait
from harness.scanning.recording.finding import place_of

Configs = Mapping[LayerFormula, LayerConfig]
Readings = dict[LayerFormula, Reading]
_ROPE_SETTING = "rope|rotary|nope"
_MASK_SETTING = "window|chunk"
_KIND_SETTING = "window|chunk|local|global|slid|swa|full|spars|dilat|stride|mask|type|kind"
_INDEX_SETTING = "layer|id$|idx|index|depth|^i$"
_IN_ANY_STAGE = ("weights", "causality")
_NEVER_MEANT = ("split", "merge", "heads", "further steps")  # so the usual side wins even a tie


def like_layers(configs: Configs) -> list[list[LayerFormula]]:
    """Groups the layers whose paths differ only in numbers, and which are built alike."""
    parts: dict[object, list[LayerFormula]] = defaultdict(list)
    for each in configs:
        parts[each.found.layer_call].append(each)
    places: dict[object, list[list[LayerFormula]]] = defaultdict(list)
    for each, config in configs.items():
        own = parts[each.found.layer_call]
        place = place_of(each.found.layer), own.index(each), len(own), bool(not config and each.cross)
        group = next((group for group in places[place] if _built_alike(each, group[0])), None)
        if group is None:
            places[place].append(group := [])
        group.append(each)
    return [group for groups in places.values() for group in groups]


def differences(
    group: Sequence[LayerFormula], configs: Configs, faults: Mapping[LayerFormula, Mapping[str, Deviation]]
) -> Iterator[tuple[LayerFormula, Deviation]]:
    """A layer has no vote on a trait in which it has already failed."""
    for trait in TRAITS:
        comparable: dict[object, Readings] = defaultdict(dict)
        for each in group:
            config, known = configs[each], faults[each].get(trait.name)
            if (known and known.failed) or (trait.topic and not config.is_clear(trait.topic)):
                continue
            if reading := trait.read(each, config):
                comparable[reading.among, config.kind() if trait.by_kind else ()][each] = reading
        for readings in comparable.values():
            # A layer whose mask is broken may have been meant to share the odd one's window.
            has_absent_ally = trait.name == "mask" and any(
                _has_odd_mask(e) for e in group if e not in readings
            )
            yield from _outvoted(trait, readings, configs, has_absent_ally)


def _has_odd_mask(formula: LayerFormula) -> bool:
    return formula.mask is not None and (formula.mask.irregular or any(formula.reach))


def _outvoted(
    trait: Trait, readings: Readings, configs: Configs, has_absent_ally: bool
) -> Iterator[tuple[LayerFormula, Deviation]]:
    most, *others = sides = _sides(readings)
    model = most[0]
    tied = bool(others) and len(others[0]) == len(most)
    # With no two alike, each layer has a value of its own by design: a learned bias, say.
    if tied and len(most) == 1 and (len(sides) > 2 or trait.name == "bias values"):
        return
    names = ", ".join(dict.fromkeys(each.found.layer for each in most[:3])) + " and others" * (len(most) > 3)
    for each, allies in ((each, len(side)) for side in others for each in side):
        if each.found.layer == model.found.layer:  # a shared layer, called otherwise
            continue
        pitfall, ours, theirs = trait.pitfall(each, model), readings[each], readings[model]
        contrast = theirs.text if ours.text != theirs.text else "another"
        message = f"It has {ours.text}, where {names} {'have' if len(most) > 1 else 'has'} {contrast}."
        undecided = tied and (ours.usual or not theirs.usual)
        if configs[each]:
            # Several layers that agree with each other follow a rule, even if no key that we know says so.
            failed = allies == 1 or not trait.by_kind
            failed &= theirs.usual or not trait.by_design  # stages may have a number of heads each
            message += " Nothing in the config explains that."
        else:
            is_known = bool(pitfall) or trait.name in _NEVER_MEANT
            alone = sum(map(len, others)) == 1 and (not tied or (is_known and not undecided))
            failed = alone and not has_absent_ally and not _may_be_meant(trait, each, model)
        # The stages of a vision model differ in their width, and often in their wiring too.
        failed &= bool(trait.topic) or trait.name in _IN_ANY_STAGE or _widths(each) == _widths(model)
        message += " Either may be the wrong one." * undecided
        deviation = Deviation(trait.name, failed, message, pitfall)
        if trait.name in ("mask", "causality") and each.visible is not None and model.visible is not None:
            deviation = replace(deviation, reach=(model.visible, each.visible))
        yield each, deviation


def _sides(readings: Readings) -> list[list[LayerFormula]]:
    """The layers that agree with each other, the largest group first. One that runs twice counts once."""
    sides: list[list[LayerFormula]] = []
    for each, reading in readings.items():
        side = next((side for side in sides if reading.same(reading.value, readings[side[0]].value)), None)
        if side is None:
            sides.append(side := [])
        if all(other.found.layer != each.found.layer for other in side):
            side.append(each)
    return sorted(sides, key=lambda side: (-len(side), not readings[side[0]].usual))


def _built_alike(ours: LayerFormula, theirs: LayerFormula) -> bool:
    a, b = ours.found.module, theirs.found.module
    if isinstance(a, type(b)) or isinstance(b, type(a)):
        return True
    return dict(a.named_parameters()).keys() == dict(b.named_parameters()).keys()


def _widths(formula: LayerFormula) -> set[int]:
    return {size for each in formula.found.module.parameters() if each.ndim > 1 for size in each.shape}


def _may_be_meant(trait: Trait, ours: LayerFormula, theirs: LayerFormula) -> bool:
    """With no config: whether designs are known that set one layer apart in this way."""
    if trait.name == "RoPE":  # every fourth layer may go without, and then says so
        said = [{*_settings(each, _ROPE_SETTING)} for each in (ours, theirs)]
        return None in (ours.rotation, theirs.rotation) and said[0] != said[1]
    if trait.name == "mask":  # one layer may be global, or local
        if (window := ours.reach[0]) and (other := theirs.reach[0]) and abs(window - other) == 1:
            return False
        is_global = ours.reach == (None, None) and not (
            ours.mask and (ours.mask.irregular or ours.mask.pitfall)
        )
        about = f"{_KIND_SETTING}|{_INDEX_SETTING}" if is_global else _KIND_SETTING
        is_told = is_global and not _settings(ours, _MASK_SETTING)  # by a mask that the model passes
        return is_told or _settings(ours, about) != _settings(theirs, about) or _states_reach(ours, theirs)
    return trait.by_design


def _states_reach(ours: LayerFormula, theirs: LayerFormula) -> bool:
    """Whether it keeps the size of its window, under any name, where the other keeps something else."""
    sizes = [each for size in filter(None, ours.reach) for each in (size, size - 1)]
    own, other = (_settings(each, "") for each in (ours, theirs))
    return any(
        type(value) is int and value in sizes and other.get(key) != value for key, value in own.items()
    )


def _settings(formula: LayerFormula, about: str) -> dict[str, Any]:
    """The matching attributes that are set, of the layer and of the module around it."""
    calls = formula.found.stack[max(formula.found.depth - 1, 0) : formula.found.depth + 1]
    named = {
        key: value for call in calls for key, value in (vars(call.module) | call.module._modules).items()
    }
    return {
        key: value if isinstance(value, int | float | str) else type(value)
        for key, value in named.items()
        if re.search(about, key, re.IGNORECASE) and key[0] != "_" and value is not None and value is not False
    }
