"""Runs a model once, and keeps all that is seen of the layer that is to be bound."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from harness.base.errors import UsageError
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.recorded.constructors import NotWritableError, arguments_of
from harness.fuzzing.drafting.recorded.latent import LatentLayout, latent_layout
from harness.scanning.errors import described_with_line
from harness.scanning.formulas import FormulaVerdict, check_formulas
from harness.scanning.formulas.declared import LayerConfig, config_of
from harness.scanning.formulas.formula import LayerFormula, read_formula
from harness.scanning.formulas.wiring import inputs_of
from harness.scanning.in_model import example_of
from harness.scanning.inputs.example import ExampleCall, main_tensor
from harness.scanning.recording import record
from harness.scanning.target import ScanTarget

_MOST_LISTED = 12


@dataclass(frozen=True)
class RecordedLayer:
    """An attention layer, its formula, and the call that it got."""

    example: ExampleCall  # of the model
    formula: LayerFormula
    config: LayerConfig
    verdict: FormulaVerdict
    call: ExampleCall
    result: Any
    projected: Tensor | None  # what the module that projects its output returned
    has_parts: bool  # whether its heads are separate modules

    @property
    def path(self) -> str:
        return self.formula.found.layer

    @property
    def module(self) -> nn.Module:
        return self.formula.found.module

    @cached_property
    def inputs(self) -> dict[str, str]:
        """Which argument is the `query`. The `keys` and the `values` are named if they are other ones."""
        found: dict[str, str] = {}
        for role, name in {"query": "q", "keys": "k", "values": "v"}.items():
            outside = {each.data.data_ptr() for each in inputs_of(self.formula.found, name)}
            named = [
                self.call.name(place)
                for place, each in self.call.tensors.items()
                if each.is_floating_point() and each.ndim in (2, 3) and each.data_ptr() in outside
            ]
            if named and named[0] not in found.values():
                found[role] = named[0]
        return found

    def argument(self, name: str) -> Tensor:
        return next(each for place, each in self.call.tensors.items() if self.call.name(place) == name)

    @cached_property
    def sizes(self) -> dict[str, int]:
        formula = self.formula
        assert formula.heads and formula.width
        width = self.argument(self.inputs["query"]).shape[-1]
        if self.latent:
            return {"E": width, "H": formula.heads, "Hkv": formula.heads, **self.latent.sizes}
        return {"E": width, "H": formula.heads, "Hkv": formula.kv_heads or formula.heads, "D": formula.width}

    @property
    def is_causal(self) -> bool:
        return bool(self.formula.mask and self.formula.mask.causal) and len(self.inputs) == 1

    @property
    def is_grouped(self) -> bool:
        return self.sizes["H"] > self.sizes["Hkv"]

    @property
    def faults(self) -> list[str]:
        """What `scan` holds against its formula."""
        return [each.message for each in self.verdict.deviations if each.failed]

    @cached_property
    def latent(self) -> LatentLayout | None:
        return latent_layout(self.formula)

    @property
    def score_sizes(self) -> dict[str, int]:
        return dict(zip("BHT", self.formula.found.arranged["q"].index.shape, strict=False)) | {
            "S": self.formula.keys
        }

    def inside(self, name: str) -> str:
        """A path in the model, as seen from the layer."""
        return name.removeprefix(f"{self.path}.") if self.path else name

    @property
    def own_norm(self) -> str:
        """The part of the layer that norms its input before the projections."""
        found, projections = self.formula.found, () if self.latent else self.formula.q.projections
        op = projections[0].activation.op if projections else None
        calls = op.stack[len(found.stack[: found.depth + 1]) :] if op and found.layer_call in op.stack else ()
        return next((self.inside(call.name) for call in calls if _is_norm(call.module)), "")

    @property
    def last_projection(self) -> str:
        """The part of the layer that projects its output, if a residual or a norm follows that."""
        merging, output = self.formula.output_projection, main_tensor(self.result)
        if (
            merging is None
            or output is None
            or self.projected is None
            or output.shape != self.projected.shape
        ):
            return ""
        alike = [each for each in self.call.tensors.values() if each.shape == output.shape]
        is_residual = any(torch.allclose(output, self.projected + each, atol=1e-5) for each in alike)
        norms = sum(map(_is_norm, self.module.modules())) - bool(self.own_norm)
        is_normed = not self.latent and norms > self.formula.q.normed + self.formula.k.normed
        return self.inside(merging.stack[-1].name) if is_residual or is_normed else ""

    def was_given(self, name: str) -> bool:
        """Whether its constructor got an argument that is called something like `name`."""
        try:
            return any(likeness(name, each) for each in arguments_of(self.module))
        except NotWritableError:
            return False

    def settings(self, about: str) -> list[float]:
        """The numbers that the layer and its parts keep under a matching name."""
        named = (item for each in self.module.modules() for item in vars(each).items())
        return [value for key, value in named if type(value) in (int, float) and re.search(about, key)]


def record_layer(target: ScanTarget, wanted: str | None) -> RecordedLayer:
    """`wanted` is a path, the end of one, or a number. By default it is the first layer."""
    target.model.eval()
    example = example_of(target)
    calls: dict[nn.Module, ExampleCall] = {}
    results: dict[nn.Module, Any] = {}

    def note(module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        calls.setdefault(module, ExampleCall(module, args, kwargs))
        results.setdefault(module, result)

    try:
        with ExitStack() as hooks:
            for module in target.model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
            call = example.copied()
            recording = record(target.model, *call.args, **call.kwargs)
    except Exception as error:
        problem = described_with_line(error)
        raise UsageError(f"{target.shown} raises {problem}, on its example inputs. Correct them.") from None
    path = _chosen([each for each in recording.layers if each not in recording.idle], wanted, target)
    found = next(each for each in recording.computations if each.layer == path)
    formula, verdict = (
        read_formula(found),
        next(each for each in check_formulas(recording) if each.layer == path),
    )
    projected = main_tensor(results.get(found.merging.stack[-1].module)) if found.merging else None
    config = config_of(found, {})
    has_parts = len({each.stack[-1].name for each in recording.computations if each.layer == path}) > 1
    layer = RecordedLayer(
        example, formula, config, verdict, calls[found.module], results[found.module], projected, has_parts
    )
    if formula.width is None or "query" not in layer.inputs:
        raise UsageError(
            f"{path or target.shown} is no dot-product attention over a sequence of vectors, so no "
            "binding can be read off it. Draft one with `harness bind file.py:Class`, or use `harness scan`."
        )
    return layer


def _chosen(layers: list[str], wanted: str | None, target: ScanTarget) -> str:
    if not layers:
        raise UsageError(
            f"{target.shown} computes no attention on its example inputs. Give inputs that reach the layer."
        )
    if wanted is None or wanted in layers:
        return layers[0] if wanted is None else wanted
    if wanted.isdecimal() and int(wanted) < len(layers):
        return layers[int(wanted)]
    dotted = "." + re.sub(r"\[(\d+)\]", r".\1", wanted).strip(".") + "."
    near = [each for each in layers if dotted in f".{each}." or (each and f".{each}." in dotted)]
    if len(near) == 1:
        return near[0]
    listed = ", ".join(each or '""' for each in (near or layers)[:_MOST_LISTED])
    listed += " and others" * (len(near or layers) > _MOST_LISTED)
    shrunk = " once it is shrunk to one layer of each kind" * (target.weights is False)
    problem = "several attention layers" if near else "no attention layer"
    raise UsageError(f"{target.shown} has {problem} at `{wanted}`{shrunk}. Name one of these: {listed}.")


def _is_norm(module: nn.Module) -> bool:
    return "Norm" in type(module).__name__
