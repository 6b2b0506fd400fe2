"""Puts together the binding of a recorded layer."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from harness.base.errors import UsageError
from harness.base.saving import relocated
from harness.calling.binding import Binding
from harness.fuzzing.drafting.recorded.completing import Completion, start
from harness.fuzzing.drafting.recorded.constructors import InitWriter, noting_arguments
from harness.fuzzing.drafting.recorded.forms import IN_MODEL, Forms
from harness.fuzzing.drafting.recorded.judge import Fit, Judge
from harness.fuzzing.drafting.recorded.layer import RecordedLayer, record_layer
from harness.fuzzing.drafting.recorded.options import options_of
from harness.fuzzing.drafting.recorded.parameter_map import parameter_map, unmapped
from harness.fuzzing.drafting.recorded.source import Source
from harness.fuzzing.drafting.writing import binding_text
from harness.scanning.errors import refusing_exit
from harness.scanning.hugging_face.models import quiet
from harness.scanning.target import ScanTarget

_LONGEST_TRIAL = 12
_WIDEST = 256  # of a model whose layers are quick to check


def bind_layer(source: Source, family: str | None, folder: Path) -> tuple[str, list[str]]:
    """The text of a binding that will lie in `folder`, and what its reader should know."""
    with noting_arguments():
        target = source.load()
    with refusing_exit(), quiet(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer = record_layer(target, source.layer)
        done = _completed(layer, target, _families(layer, family))
    binding = structs.replace(_seen_from(folder, done.binding, layer), confirm=list(_doubts(layer, done)))
    notes = [*done.notes, *_remarks(layer, done)]
    heading = [f"{layer.path or type(layer.module).__name__}: {layer.verdict.line}", *notes]
    notes += ["This is a draft: check what is under `confirm`, and delete that list."] * bool(binding.confirm)
    return binding_text(binding, [" ".join(line.split()) for line in heading]), notes


def _families(layer: RecordedLayer, asked: str | None) -> list[str]:
    families = ["mha"]
    if layer.is_causal:
        families = ["mla"] if layer.latent else ["decode"] if layer.is_grouped else ["mha", "decode"]
    if asked and asked not in families:
        raise UsageError(f"This layer's family is `{'` or `'.join(families)}`. Leave out --family.")
    return [asked] if asked else families


def _completed(layer: RecordedLayer, target: ScanTarget, families: list[str]) -> Completion:
    formula = layer.formula
    lengths = {"T": min(formula.queries, _LONGEST_TRIAL), "S": min(formula.keys, _LONGEST_TRIAL)}
    judge = Judge(lengths | {"B": min({2, 4, 5}.difference(lengths.values()))})

    def best(parameters: dict[str, str]) -> Completion:
        forms = (Forms(layer, family, options_of(layer, parameters), parameters) for family in families)
        started = [found for each in forms if (found := start(layer, judge, each.bindings(target)))]
        if not started and judge.sizes["B"] != layer.score_sizes["B"]:  # a cache may be for just so many rows
            judge.sizes["B"] = layer.score_sizes["B"]
            return best(parameters)
        if not started:
            wrapper = "Wrap the layer in a module that takes plain arrays, and bind that."
            maker = "Write a function that returns the model and its inputs, and bind that: file.py:make."
            problem = f" ({judge.problem})" * bool(judge.problem)
            raise UsageError(
                f"No binding that runs was found{problem}. {wrapper if target.absolute else maker}"
            )
        completed = [each.completed() for each in started]
        return max(completed, key=lambda each: (each.first_fit, each.has_cache))

    # Only the causal families have grouped heads and latents.
    has_a_formula = not layer.has_parts and (layer.is_causal or not (layer.is_grouped or layer.latent))
    parameters = parameter_map(layer) if has_a_formula else {}
    done = best(parameters)
    if done.first_fit < Fit.NUMBERS and not layer.faults and (further := unmapped(layer, parameters)):
        done = best({})
        done.notes.append(f"The layer also has {', '.join(further)}.")
    return done


def _doubts(layer: RecordedLayer, done: Completion) -> Iterator[str]:
    """What keeps a run from passing wrong code, or from failing right code."""
    if done.fit == Fit.NUMBERS:  # what a layer does is no proof of what it should do
        yield from layer.faults
    elif done.first_fit < Fit.NUMBERS and layer.config and not layer.verdict.deviations:
        yield (
            "the layer agrees with its config, and not with the formula. If this architecture has a step of "
            "its own, delete [parameters], which leaves the laws"
        )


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
        yield "The formula has no place for this layer's parameters, so only the laws are checked."
    elif done.fit < Fit.NUMBERS:
        yield "A trial call did not give the formula's numbers. That is a fault, or a step that it lacks."
    yield from (each.message for each in layer.verdict.deviations)
    if binding.target == IN_MODEL and (parts := list(filter(None, (layer.own_norm, layer.last_projection)))):
        yield f"A norm or a residual of the layer's own is left out, at `{'` and `'.join(parts)}`."
    if binding.family != "mha" and not done.has_cache:
        yield "No cache is bound, so each sequence is one call."
    if binding.sizes.get("E") == layer.sizes["E"] > _WIDEST:
        yield "The sizes are the model's own, so the checks will be slow. Bind a smaller model if you can."
