"""Puts together the binding of a recorded layer."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from harness.base.errors import UsageError
from harness.calling.binding import Binding
from harness.fuzzing.counterexample import relocated
from harness.fuzzing.drafting.recorded.completing import Completion, start
from harness.fuzzing.drafting.recorded.constructors import InitWriter, noting_arguments
from harness.fuzzing.drafting.recorded.forms import IN_MODEL, Forms
from harness.fuzzing.drafting.recorded.judge import Fit, Judge
from harness.fuzzing.drafting.recorded.layer import RecordedLayer, record_layer
from harness.fuzzing.drafting.recorded.options import options_of
from harness.fuzzing.drafting.recorded.parameter_map import parameter_map
from harness.fuzzing.drafting.recorded.source import Source
from harness.fuzzing.drafting.writing import binding_text
from harness.scanning.hugging_face.models import quiet
from harness.scanning.target import ScanTarget

_LONGEST_TRIAL = 12
_WIDEST = 256  # of a model whose layers are quick to check


def bind_layer(source: Source, family: str | None, folder: Path) -> tuple[str, list[str]]:
    """The text of a binding that will lie in `folder`, and what its reader should know."""
    with noting_arguments():
        target = source.load()
    with quiet(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer = record_layer(target, source.layer)
        done = _completed(layer, target, family)
    binding = _seen_from(folder, done.binding, layer)
    # What a layer does is no proof of what it should do.
    faults = [each.message for each in layer.verdict.deviations if each.failed]
    binding.confirm = faults if done.fit == Fit.NUMBERS else []
    notes = [*done.notes, *_remarks(layer, done)]
    heading = [f"{layer.path or type(layer.module).__name__}: {layer.verdict.line}", *notes]
    return binding_text(binding, [" ".join(line.split()) for line in heading]), notes


def _completed(layer: RecordedLayer, target: ScanTarget, asked: str | None) -> Completion:
    formula, is_grouped = layer.formula, layer.sizes["H"] > layer.sizes["Hkv"]
    is_causal = bool(formula.mask and formula.mask.causal) and len(layer.inputs) == 1
    families = ["mha"] * (not (is_causal and is_grouped)) + ["decode"] * is_causal
    families = ["mla"] if layer.latent and is_causal else families
    if asked and asked not in families:
        raise UsageError(f"This layer's family is `{'` or `'.join(families)}`. Leave out --family.")
    parameters = {} if (is_grouped or layer.latent) and not is_causal else parameter_map(layer)
    lengths = {"T": min(formula.queries, _LONGEST_TRIAL), "S": min(formula.keys, _LONGEST_TRIAL)}
    judge = Judge(lengths | {"B": min({2, 4, 5}.difference(lengths.values()))})
    found = []
    for family in [asked] if asked else families:
        forms = Forms(layer, family, options_of(layer, parameters), parameters)
        if started := start(layer, judge, forms.bindings(target)):
            found.append((started.fit, started.completed()))
    if not found:
        fix = "Write a function that returns the model and its inputs, and bind that: file.py:make."
        fix = "Wrap the layer in a module that takes plain arrays, and bind that." if target.absolute else fix
        raise UsageError(
            f"No binding that runs was found{f' ({judge.problem})' * bool(judge.problem)}. {fix}"
        )
    return max(found, key=lambda each: (each[0], each[1].has_cache))[1]


def _seen_from(folder: Path, binding: Binding, layer: RecordedLayer) -> Binding:
    """With files named relative to the binding, and installed code by its module."""

    def relative(target: str) -> str:
        return relocated(target, folder).removeprefix("./")

    if binding.target == IN_MODEL:
        assert isinstance(binding.init, dict)
        model = binding.init["model"]
        return structs.replace(
            binding, init=binding.init | {"model": relative(model) if isinstance(model, str) else model}
        )
    kind = type(layer.module)
    file = Path(sys.modules[kind.__module__].__file__ or "").resolve()
    is_installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    target = (
        InitWriter({}, frozenset()).name(kind) if is_installed else relative(f"{file}:{kind.__qualname__}")
    )
    return structs.replace(binding, target=target)


def _remarks(layer: RecordedLayer, done: Completion) -> Iterator[str]:
    binding = done.binding
    if not binding.parameters:
        yield "The formula has no place for this layer's projections, so only the laws are checked."
    elif done.fit < Fit.NUMBERS:
        yield "A trial call did not give the formula's numbers. That is a fault, or a step that it lacks."
    yield from (each.message for each in layer.verdict.deviations)
    if binding.target == IN_MODEL and (parts := list(filter(None, (layer.own_norm, layer.last_projection)))):
        yield f"A norm or a residual of the layer's own is left out, at `{'` and `'.join(parts)}`."
    if binding.family != "mha" and not done.has_cache:
        yield "No cache is bound, so each sequence is one call."
    if binding.sizes.get("E") == layer.sizes["E"] > _WIDEST:
        yield "The sizes are the model's own, so the checks will be slow. Bind a smaller model if you can."
