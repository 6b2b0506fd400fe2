"""The ways in which a module's parameters may be the family's, going by their shapes and names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import permutations, product

from harness.calling.parameters import is_bias
from harness.fuzzing.drafting.names import likeness
from harness.spec import Signature

Shapes = Mapping[str, tuple[int, ...]]  # of the module's parameters, by name
_Unit = tuple[str, ...]  # our weights that are one parameter, in their order there
_BIASES = {"U": ("b",), "W": ("b_query", "b"), "W_query": ("b_state",)}
# Weights that may be one matrix, with the axis along which they are joined.
_JOINED = {("Wq", "Wk", "Wv"): 0, ("Wk", "Wv"): 0, ("W", "U"): 1, ("W_context", "W_query"): 1}


def parameter_maps(
    signature: Signature, layers: Sequence[str], sizes: Mapping[str, int], shapes: Shapes, spare: int = 0
) -> list[tuple[float, dict[str, str]]]:
    """The likeliest first. All of the module's weights are used, but for `spare` of them."""
    squeezed = {name: tuple(n for n in shape if n != 1) for name, shape in shapes.items()}
    biases = {name: shape for name, shape in squeezed.items() if len(shape) < 2 and is_named_as_bias(name)}
    weights = {name: shape for name, shape in squeezed.items() if name not in biases}
    found: list[tuple[float, dict[str, str]]] = []
    for units in partitions(layers):
        if not 0 <= len(weights) - len(units) <= spare:
            continue
        wanted = [_shape(signature, unit, sizes) for unit in units]
        for names, turned in product(permutations(weights, len(units)), (False, True)):
            held = [weights[name] for name in names]
            if any(shape not in (has, has[::-1]) for shape, has in zip(wanted, held, strict=True)):
                continue
            paths: dict[str, str] = {}
            for unit, name, shape in zip(units, names, wanted, strict=True):
                is_turned = len(shape) == 2 and (weights[name] != shape or (turned and shape[0] == shape[1]))
                paths |= _paths(signature, unit, name, is_turned, _bias_of(name, shape, biases), sizes)
            paths = {name: paths[name] for name in signature.parameters if name in paths}
            if all(paths != other for _, other in found):
                found.append((_cost(layers, units, names, list(weights)) + 0.15 * turned, paths))
    found.sort(key=lambda pair: pair[0])
    return [(cost - found[0][0], paths) for cost, paths in found]


def bias_for(signature: Signature, weight: str) -> str:
    """Our name for the bias that goes with a weight; empty if the family has none."""
    names = _BIASES.get(weight, (f"b_{weight[-1]}",) if weight[0] == "W" else ())
    fitting = (n for n in names if signature.parameters.get(n) == signature.axes(weight)[:1])
    return next(fitting, "")


def is_named_as_bias(name: str) -> bool:
    return is_bias(name) or re.search(r"(^|[._])b[a-z0-9]?$", name) is not None


def partitions(layers: Sequence[str]) -> Iterator[list[_Unit]]:
    if not layers:
        yield []
        return
    for group in [tuple(layers[:1]), *(group for group in _JOINED if tuple(layers[: len(group)]) == group)]:
        for unit, rest in product(permutations(group), partitions(layers[len(group) :])):
            yield [unit, *rest]


def _joined_along(unit: _Unit) -> int:
    return next((axis for group, axis in _JOINED.items() if {*group} == {*unit}), 0)


def _shape(signature: Signature, unit: _Unit, sizes: Mapping[str, int]) -> tuple[int, ...]:
    shape, along = list(signature.shape(unit[0], sizes)), _joined_along(unit)
    shape[along] = sum(signature.shape(name, sizes)[along] for name in unit)
    return tuple(shape)


def _bias_of(weight: str, shape: tuple[int, ...], biases: Shapes) -> str:
    """The bias of the same layer, or else the one with the nearest name."""
    layer = weight.rpartition(".")[0]
    near = [name for name, has in biases.items() if has == shape[:1] and name.rpartition(".")[0] == layer]
    ratios = {name: SequenceMatcher(None, name.lower(), weight.lower()).ratio() for name in near}
    best = max(ratios, key=ratios.__getitem__, default="")
    return best if best and (layer or ratios[best] > 0.3 or len(near) == 1) else ""


def _paths(
    signature: Signature, unit: _Unit, weight: str, is_turned: bool, bias: str, sizes: Mapping[str, int]
) -> dict[str, str]:
    along, paths = _joined_along(unit), {}
    widths = [signature.axes(name)[along] for name in unit]
    widths = ["E" if axis.endswith("D") and sizes[axis] == sizes.get("E") else axis for axis in widths]
    cuts = ["", *(_sum(widths[:n]) for n in range(1, len(unit))), ""]
    for at, name in enumerate(unit):
        piece = f"{cuts[at]}:{cuts[at + 1]}"
        index = "" if len(unit) == 1 else f"[:, {piece}]" if along != is_turned else f"[{piece}]"
        paths[name] = f"{weight}{index}{'.T' * is_turned}"
        # Weights that lie side by side share their bias, and either may have it.
        if bias and (ours := bias_for(signature, name)) and (not along or name in ("U", "W_query")):
            paths[ours] = bias + (f"[{piece}]" if index and not along else "")
    return paths


def _sum(widths: Sequence[str]) -> str:
    return "+".join(f"{widths.count(w)}*{w}".removeprefix("1*") for w in dict.fromkeys(widths))


def _cost(
    layers: Sequence[str], units: Sequence[_Unit], names: Sequence[str], defined: Sequence[str]
) -> float:
    """Names count most, and then the order in which the layers are defined."""
    cost = 0.0
    for at, (unit, name) in enumerate(zip(units, names, strict=True)):
        cost += 0.03 * abs(defined.index(name) - at) - 0.15 * likeness(unit[0], name) * (len(unit) == 1)
        cost += 0.1 * (list(unit) != [each for each in layers if each in unit])
    return cost
