"""Says where in a layer's parameters each of the family's lies, going by what the recording read."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from operator import eq

import numpy as np
import torch
from torch import Tensor, nn

from harness.calling.errors import BindingError
from harness.calling.paths import ModulePath
from harness.fuzzing.drafting.recorded.layer import RecordedLayer
from harness.scanning.formulas.wiring import Branch, bias_of, weight_of
from harness.scanning.recording.tape import Traced, TracedOp

_Part = tuple[str, str]  # of a projection's outputs: the shape that they are given, if any, and an index


def parameter_map(layer: RecordedLayer) -> dict[str, str]:
    """By paths in the model. Empty if the formula has no place for one of its projections."""
    formula, found = layer.formula, dict(layer.latent.parameters) if layer.latent else {}
    for letter, branch in () if layer.latent else zip("qkv", formula.branches.values(), strict=True):
        if not (projection := _projection(layer, branch, letter)):
            return {}
        found |= projection
    if (merging := formula.output_projection) and (weight := weight_of(merging)):
        found["Wo"] = weight.parameter + ".T" * _outputs(layer, weight, merging)[1]
        if bias := _bias_name(layer, weight, bias_of(merging)):
            found["b_o"] = bias
    return found | _gains(layer) | _of_the_scores(layer)


def unmapped(layer: RecordedLayer, parameters: Mapping[str, str]) -> list[str]:
    """The layer's other parameters, which belong to steps that the formula lacks."""
    mapped = {layer.inside(ModulePath.name_in(path)) for path in parameters.values()}
    names = (name for name, _ in layer.module.named_parameters() if name not in mapped)
    return [name for name in names if not name.startswith(f"{layer.own_norm}.")]


def _projection(layer: RecordedLayer, branch: Branch, letter: str) -> dict[str, str]:
    if not branch.weight or branch.columns is None or branch.columns.shape[1] != layer.sizes["D"]:
        return {}
    outputs, turned = _outputs(layer, branch.weight, branch.projections[0])
    used = sorted(set(outputs[branch.columns].flatten().tolist()))
    count = _held(layer)[branch.weight.parameter].shape[turned]
    sizes = layer.sizes | {"G": layer.sizes["H"] // layer.sizes["Hkv"]}
    part = next((each for each in _parts(sizes, letter) if _selected(each, count, sizes) == used), None)
    if part is None:
        return {}
    shape, index = part
    if turned:
        place = f".reshape(E, {shape})" * bool(shape) + f"[:, {index}]" * bool(index) + ".T"
    else:
        place = f".reshape({shape}, E)" * bool(shape) + f"[{index}]" * bool(index)
    found = {f"W{letter}": branch.weight.parameter + place}
    if bias := _bias_name(layer, branch.weight, branch.bias):
        found[f"b_{letter}"] = bias + _of_a_vector(part) * (_held(layer)[bias].numel() > len(used))
    return found


def _parts(sizes: Mapping[str, int], letter: str) -> Iterator[_Part]:
    """The ways in which projections are fused, the plainest first."""
    yield "", ""
    grouped = sizes["G"] > 1
    for order in (*permutations("qkv"), *permutations("kv"), *permutations("qk")):
        if letter not in order:
            continue
        at = order.index(letter)
        start, end = (_width(order[:count], grouped) for count in (at, at + 1))
        yield "", f"{start}:{end if at + 1 < len(order) else ''}"
        yield f"{'Hkv' if grouped else 'H'}, {len(order)}, D", f":, {at}"
    yield "Hkv, G + 2, D", {"q": ":, :G", "k": ":, G", "v": ":, G + 1"}[letter]


def _width(letters: tuple[str, ...], grouped: bool) -> str:
    """Of these projections together."""
    counts = (
        {"H": letters.count("q"), "Hkv": len(letters) - letters.count("q")}
        if grouped
        else {"H": len(letters)}
    )
    terms = [f"{count}*" * (count > 1) + name for name, count in counts.items() if count]
    return "" if not terms else f"{terms[0]}*D" if len(terms) == 1 else f"({'+'.join(terms)})*D"


def _of_a_vector(part: _Part) -> str:
    shape, index = part
    return f".reshape({shape})" * bool(shape) + f"[{index}]" * bool(index)


def _selected(part: _Part, count: int, sizes: Mapping[str, int]) -> list[int]:
    try:
        path = ModulePath.parse("parameters", "outputs" + _of_a_vector(part), sizes)
        return sorted(path.view(np.arange(count), sizes).ravel().tolist())
    except BindingError:
        return []


def _outputs(layer: RecordedLayer, weight: Traced, op: TracedOp) -> tuple[Tensor, bool]:
    """Which row of the parameter makes each output, and whether those rows are its columns."""
    held, view = _held(layer)[weight.parameter], weight.data
    axis = 0 if op.name == "linear" or op.name.startswith("conv") else -1
    if view.is_meta or view.untyped_storage().data_ptr() != held.untyped_storage().data_ptr():  # it was cast
        return torch.arange(view.shape[axis]), held.shape == view.shape and axis == -1
    turned = view.stride(axis) != held.stride(0)
    first = int(view.storage_offset() - held.storage_offset()) // held.stride(int(turned))
    return first + torch.arange(view.shape[axis]), turned


def _bias_name(layer: RecordedLayer, weight: Traced, added: Traced | None) -> str:
    """One that is built and not added is mapped too, so that the checks see that."""
    beside = weight.parameter.removesuffix("weight") + "bias"
    return added.parameter if added and added.parameter else beside if beside in _held(layer) else ""


def _gains(layer: RecordedLayer) -> dict[str, str]:
    found = {}
    for letter, branch in (("q", layer.formula.q), ("k", layer.formula.k)):
        if gain := _gain(branch):
            heads = "Hkv" if letter == "k" and layer.is_grouped else "H"
            if _held(layer)[gain].numel() == layer.sizes["D"]:
                found[f"{letter}_gain"] = gain
            else:
                found[f"{letter}_head_gains"] = f"{gain}.reshape({heads}, D)"
    return found


def _gain(branch: Branch) -> str:
    """The name of its norm's gain."""
    ops = (op for op in branch.steps if op.name in ("mul", "rms_norm"))
    names = (each.parameter for op in ops for each in op.inputs)
    return next(filter(None, names), "") if branch.normed else ""


def _of_the_scores(layer: RecordedLayer) -> dict[str, str]:
    """The sinks, and the table of relative biases. A later layer may use the first one's table."""
    heads, found = layer.sizes["H"], {}
    own = layer.module.named_parameters(layer.path)
    sinks = [name for name, each in own if each.shape == (heads,)]
    if layer.formula.weighing.sinks and len(sinks) == 1:
        found["sinks"] = sinks[0]
    tables = [
        name
        for name, each in layer.example.model.named_modules()
        if isinstance(each, nn.Embedding) and each.embedding_dim == heads
    ]
    if layer.formula.bias == "relative bias" and tables:
        nearest = max(tables, key=lambda name: [*map(eq, name.split("."), layer.path.split("."))])
        found["relative_bias"] = f"{nearest}.weight"
    return found


def _held(layer: RecordedLayer) -> dict[str, nn.Parameter]:
    return dict(layer.example.model.named_parameters())
