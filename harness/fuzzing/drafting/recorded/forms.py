"""The ways in which a binding can build a layer and call it. Caches and optional masks come later."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from msgspec import structs
from torch import Tensor

from harness.base.expressions import names_in
from harness.calling.backends.torch_backend import BACKEND
from harness.calling.binding import Binding
from harness.calling.building import build
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.recorded.constructors import InitWriter, NotWritableError, arguments_of, is_same
from harness.fuzzing.drafting.recorded.layer import RecordedLayer
from harness.fuzzing.drafting.recorded.masks import is_mask, mask_entries
from harness.properties.families import load_family
from harness.scanning.in_model import LayerInModel
from harness.scanning.inputs.example import main_tensor
from harness.scanning.recording.tape import leaves
from harness.scanning.target import ScanTarget

IN_MODEL = f"{LayerInModel.__module__}:{LayerInModel.__name__}"
_HEAD_WIDTHS = [8, 16]


@dataclass(frozen=True)
class Forms:
    """The bindings of one layer in one family. Those with the fewest fixed sizes come first."""

    layer: RecordedLayer
    family: str
    options: Mapping[str, Any]
    parameters: Mapping[str, str]  # by their paths in the model

    def bindings(self, target: ScanTarget) -> Iterator[Binding]:
        is_folder = target.weights is not None
        # A Hugging Face layer gets its cache from its model.
        if not (self.family != "mha" and self.layer.config and self.layer.path):
            yield from self._by_itself()
        if target.absolute:
            yield from self._in_model("" if is_folder else target.absolute)

    def _by_itself(self) -> Iterator[Binding]:
        """The layer's class is the target. It must take nothing that only the model can make."""
        layer, kind = self.layer, type(self.layer.module)
        results = layer.result if isinstance(layer.result, tuple | list) else [layer.result]
        places = [at for at, each in enumerate(results) if each is main_tensor(layer.result)]
        is_whole = all(layer.inside(at) != at or not layer.path for at in self.parameters.values())
        if not places or not is_whole or layer.own_norm or layer.last_projection:
            return
        with suppress(NotWritableError):
            arguments = arguments_of(layer.module)
            if not self._is_as_built(InitWriter({}, self._reserved, kind.__module__).table(arguments)):
                return
            for writer, axes in (
                (writer, axes) for writer in self._writers(kind.__module__) for axes in self._layouts
            ):
                init = writer.table(arguments)
                binding = self._binding(f"{kind.__module__}:{writer.name(kind)}", init, axes)
                binding.call = list(self._arguments(axes))
                binding.returns[:0] = ["_"] * places[0]
                binding.parameters = {name: layer.inside(at) for name, at in self.parameters.items()}
                yield from self._sized(binding)

    def _in_model(self, make: str) -> Iterator[Binding]:
        """`make` names the function that builds the model. Without one, its class and its config do."""
        layer, model = self.layer, self.layer.example.model
        own = {"after": layer.own_norm, "until": layer.last_projection}
        place = {"layer": layer.path, "takes": list(layer.inputs.values())} | {
            k: v for k, v in own.items() if v
        }
        inside = {
            name: f"layer.{layer.inside(at)}" if layer.inside(at) != at or not layer.path else f"model.{at}"
            for name, at in self.parameters.items()
        }
        with suppress(NotWritableError):
            for writer, axes in (
                (writer, axes) for writer in self._writers(fixed=bool(make)) for axes in self._layouts
            ):
                built = make or {"new": writer.name(type(model)), "config": writer.value(model.config)}
                order = {"time_first": True} if axes == "L,B" else {}
                binding = self._binding(IN_MODEL, {**writer.table(place), **order, "model": built}, axes)
                yield from self._sized(structs.replace(binding, parameters=inside, framework="torch"))

    @cached_property
    def _reserved(self) -> frozenset[str]:
        signature = load_family(self.family).formula.signature
        return frozenset({*signature.all_axes, *signature.options, *signature.variables, "cache"})

    def _writers(self, home: str = "", fixed: bool = False) -> list[InitWriter]:
        """One that names the sizes, and one that writes their numbers."""
        sizes = {name: size for name, size in self.layer.sizes.items() if name in self._reserved}
        named = [] if fixed or self.layer.latent else [InitWriter(sizes, self._reserved, home)]
        return [*named, InitWriter({}, self._reserved, home)]

    @property
    def _layouts(self) -> list[str]:
        """Of the batch and the tokens, with L for their length."""
        layer = self.layer
        lead = layer.argument(layer.inputs["query"]).shape[:-1]
        batch, length = layer.score_sizes["B"], layer.formula.queries
        shapes = {"B,L": (batch, length), "L,B": (length, batch), "L": (length,)}
        return [axes for axes, shape in shapes.items() if shape == lead]

    def _entry(self, role: str, axes: str) -> str:
        if self.family != "mha":
            return f"{'x' if role == 'query' else role}:{axes.replace('L', 'S')},E"
        if role in ("query", "output"):
            return f"{role}:{axes.replace('L', 'T')},E"
        width = self.layer.argument(self.layer.inputs[role]).shape[-1]
        return f"{role}:{axes.replace('L', 'S')},{'E' if width == self.layer.sizes['E'] else f'D{role[0]}'}"

    def _binding(self, target: str, init: dict[str, Any], axes: str) -> Binding:
        result = self._entry("output", axes)
        if not self.layer.formula.output_projection:
            result = result.replace("output", "context").replace(",E", ",H*D")
        options = dict(self.options)
        if self.family != "mha":
            options = {name: value for name, value in options.items() if name != "causal"} | {
                "chunks": "whole"
            }
        call = [self._entry(role, axes) for role in self.layer.inputs]
        return Binding(target, call, family=self.family, init=init, options=options, returns=[result])

    def _arguments(self, axes: str) -> Iterator[str]:
        """Of the layer's own call."""
        layer, call = self.layer, self.layer.call
        roles = {id(layer.argument(name)): role for role, name in layer.inputs.items()}
        in_order = True
        for place, value in call.given.items():
            name = call.name((place,))
            default = call.parameters[name].default if name in call.parameters else inspect.Parameter.empty
            is_hint = (
                likeness("causal", name) == 1
                and default is not inspect.Parameter.empty
                and any(map(is_mask, map(call.name, call.tensors)))
            )
            if id(value) in roles:
                entry = self._entry(roles[id(value)], axes)
            elif is_same(value, default) or is_hint or (value is None and name not in call.parameters):
                entry = ""
            elif is_mask(name) and isinstance(value, Tensor):
                entry = self._mask(name, value)
            elif type(value) in (bool, int, float, str, type(None)):
                entry = repr(value)
            else:
                raise NotWritableError
            in_order = in_order and isinstance(place, int) and id(value) in roles
            if entry:
                yield entry if in_order else f"{name}={entry}"

    def _mask(self, name: str, example: Tensor) -> str:
        entries = mask_entries(name, example, self.layer.score_sizes, pairs=True)
        if not entries:
            raise NotWritableError
        if self.family == "mha":
            return entries[0]
        return "visible" if entries[0].startswith("keep_mask") and "T," in entries[-1] else "None"

    def _sized(self, binding: Binding) -> Iterator[Binding]:
        """Each size that `init` does not name is fixed, or follows from those that it does."""
        layer, sizes = self.layer, self.layer.sizes
        if layer.latent:
            yield structs.replace(
                binding, sizes={name: size for name, size in sizes.items() if name != "Hkv"}
            )
            return
        named = {name for text in leaves(binding.init, str) for name in names_in(text) or ()} & sizes.keys()
        is_tied = sizes["E"] == sizes["H"] * sizes["D"] and bool(named & {"E", "D"})
        fixed: dict[str, Any] = {"E": "H * D"} if is_tied else {}
        fixed |= {name: sizes[name] for name in ("E", "D") if name not in named and not is_tied}
        if self.family == "mha":
            fixed |= {} if "H" in named else {"H": sizes["H"]}
        elif not named >= {"H", "Hkv"}:
            group = sizes["H"] // sizes["Hkv"]
            fixed |= {"G": 1} if group == 1 else {"Hkv": sizes["Hkv"]}
            fixed |= {} if "H" in named else {"Hkv": sizes["Hkv"], "G": group}
        for role in layer.inputs.keys() - {"query"}:
            if (width := layer.argument(layer.inputs[role]).shape[-1]) != sizes["E"]:
                fixed[f"D{role[0]}"] = width
        lengths = {layer.argument(name).shape[:-1] for name in layer.inputs.values()}
        if binding.target == IN_MODEL and len(layer.inputs) > 1 and len(lengths) == 1:
            fixed["S"] = "T"  # the example does not show which of the model's inputs has which length
        # A narrow head leaves no room for RoPE, or for whatever else a whole model does with it.
        is_narrowable = binding.target != IN_MODEL and "rope" not in self.options
        if "D" in fixed or is_narrowable:
            yield structs.replace(binding, sizes=fixed)
        if "D" not in fixed:
            yield structs.replace(binding, sizes=fixed | {"D": _HEAD_WIDTHS})

    def _is_as_built(self, init: dict[str, Any]) -> bool:
        """Whether a new layer does what this one does. It may have been changed after it was built."""
        module, call = self.layer.module, self.layer.call
        try:
            new = build(Binding("", [], init=init), type(module), {}, BACKEND()).eval()
            new.load_state_dict(module.state_dict())
            with torch.no_grad():
                ours, theirs = (main_tensor(each(*call.args, **call.kwargs)) for each in (new, module))
        except Exception:  # of the user's code
            return False
        return (
            ours is not None
            and theirs is not None
            and ours.dtype == theirs.dtype
            and torch.allclose(ours, theirs, atol=1e-6)
            and _plain_settings(new) == _plain_settings(module)
        )


def _plain_settings(module: torch.nn.Module) -> list[Any]:
    """Some, such as a long window, do not show on a short example."""
    return [
        item for each in module.modules() for item in vars(each).items() if type(item[1]) in (int, float, str)
    ]
