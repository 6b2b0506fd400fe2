"""A binding, checked against its family and parsed. Nothing here runs the code under test."""

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from harness.base.errors import nearest
from harness.base.expressions import evaluate, names_in
from harness.calling.binding import Binding, BindingError, Step
from harness.calling.call_entries import MASK_FORMS, WEIGHT_FORMS, Argument, EntryParser
from harness.calling.paths import ModulePath
from harness.spec.case import Scalar
from harness.spec.signature import BATCH, MASK, PAIR_MASK, QUERIES, WEIGHTS, Signature


@dataclass(frozen=True)
class Call:
    key: str  # of the binding
    method: str
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]


class CallSpec:
    """`variables` are further names that the family's adapter gives a value at each call."""

    def __init__(self, binding: Binding, signature: Signature, variables: tuple[str, ...] = ()) -> None:
        self.binding = binding
        self.signature = signature
        self.fixed: dict[str, int | str] = dict(binding.sizes)
        self._axes = dict.fromkeys([*signature.roles, *signature.products])
        self._check_sizes()
        reader = self._reader = EntryParser(signature, self.fixed)
        self.before = [self._call("before", step) for step in binding.before]
        self.main = self._call("call", Step(binding.method, binding.call, binding.returns))
        self.attributes = self._places("attributes", binding.attributes)
        self.inputs_of = self._places("inputs_of", binding.inputs_of)
        self.parameters = {name: self._parameter(name, text) for name, text in binding.parameters.items()}
        calls = [*self.before, self.main]
        self.arrays = [slot for call in calls for slot in call.arguments if slot.layout]
        results = [*(s for c in calls for s in c.results), *(s for _, s in self.attributes + self.inputs_of)]
        self.carried = {slot.name for slot in results if not slot.layout}
        self.outputs = {WEIGHTS if s.name in WEIGHT_FORMS else s.name: s for s in results if s.layout}
        self.given = {slot.name for slot in self.arrays} | set(self.parameters)
        self.built_from = {name for text in _strings(binding.init) for name in names_in(text) or ()}
        self.options = self._options(calls, variables)
        self._needed = {name for name, condition in signature.needed_if.items() if self._may_hold(condition)}
        wanted = [n for n in signature.parameters if n not in signature.optional or n in self._needed]
        self.mapped = any(name in self.given for name in signature.parameters) or not wanted
        self._check_complete()
        for name, fallback in signature.optional.items():
            if fallback and name not in self.given:
                pairs = zip(*(signature.factors(signature.axes(n)) for n in (name, fallback)), strict=True)
                for axis, other in pairs:
                    reader.tie(axis, other)
        self._check_no_circle()

    def masks_in(self, slot: Argument) -> tuple[str, ...]:
        """Which of the case's masks an argument holds. Padding goes in with pairs if it has no other way."""
        if QUERIES not in slot.factors or PAIR_MASK not in self.signature.constants:
            return (MASK,)
        apart = any(other.name in MASK_FORMS and QUERIES not in other.factors for other in self.arrays)
        return (PAIR_MASK,) if apart or BATCH not in slot.factors else (MASK, PAIR_MASK)

    def _call(self, key: str, step: Step) -> Call:
        arguments = tuple(self._reader.argument(key, entry) for entry in step.call)
        results = tuple(self._reader.result("returns" if key == "call" else key, e) for e in step.returns)
        return Call(key, step.method, arguments, results)

    def _places(self, key: str, table: Mapping[str, str]) -> list[tuple[ModulePath, Argument]]:
        return [(ModulePath.parse(key, p, self._axes), self._reader.result(key, e)) for p, e in table.items()]

    def _parameter(self, name: str, text: str) -> ModulePath:
        if name not in self.signature.parameters:
            raise BindingError(
                "parameters", f"`{name}` is unknown. {nearest(name, self.signature.parameters)}"
            )
        return ModulePath.parse(f"parameters.{name}", text, self._axes)

    def _check_sizes(self) -> None:
        roles = self.signature.roles
        for axis, value in self.fixed.items():
            if axis in self.signature.products:
                factors = " * ".join(self.signature.products[axis])
                raise BindingError("sizes", f"`{axis}` is {factors}. Set those sizes.")
            names = names_in(str(value))
            for name in sorted({axis, *(names if names is not None else [str(value)])} - set(self._axes)):
                raise BindingError("sizes", f"there is no size `{name}`. {nearest(name, roles)}")

    def _check_no_circle(self) -> None:
        factors = self.signature.factors
        uses = {axis: set(factors(names_in(str(value)) or ())) - {axis} for axis, value in self.fixed.items()}
        try:
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            ties = ", ".join(f"{axis} = {self.fixed[axis]}" for axis in error.args[1][1:])
            raise BindingError("sizes", f"these depend on each other: {ties}. Leave one free.") from None

    def _options(self, calls: list[Call], variables: tuple[str, ...]) -> dict[str, tuple[Scalar, ...]]:
        """An option takes the binding's values, or all of the family's if it is passed, or the default."""
        choices = self.signature.options
        known = {*self._axes, *choices, *self.carried, *variables}
        passed = set(self.built_from)
        for call in calls:
            for slot in call.arguments:
                if isinstance(slot.name, str) and not slot.layout:
                    passed |= self._names_of(call.key, slot.name, known)
        options = {name: values if name in passed else values[:1] for name, values in choices.items()}
        for name, value in self.binding.options.items():
            if name not in choices:
                raise BindingError("options", f"`{name}` is unknown. {nearest(name, choices)}")
            options[name] = tuple(value) if isinstance(value, list) else (value,)
            if not options[name] or (len(options[name]) > 1 and name not in passed):
                raise BindingError(
                    f"options.{name}", "give one value, or pass the option in `init` or `call`."
                )
            for item in options[name]:
                self._check_option(name, item)
        return options

    def _may_hold(self, condition: str) -> bool:
        choices = {
            name: self.options.get(name, [name in self.given or name in self.outputs])
            for name in names_in(condition) or ()
        }
        scopes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        return any(evaluate(condition, scope) for scope in scopes)

    def _check_option(self, name: str, value: Scalar) -> None:
        choices = self.signature.options[name]
        if all(isinstance(choice, str | bool) for choice in choices):
            if value not in choices:
                valid = [str(choice).lower() for choice in choices]
                raise BindingError(f"options.{name}", f"it cannot be {value!r}. {nearest(str(value), valid)}")
        elif isinstance(value, str):
            self._names_of(f"options.{name}", value, set(self._axes))

    def _names_of(self, key: str, text: str, known: set[str]) -> set[str]:
        names = names_in(text)
        for name in sorted((names if names is not None else {text}) - known):
            if name in (*self.signature.inputs, *self.signature.parameters, *MASK_FORMS):
                raise BindingError(key, f'give the axes of `{name}` in order, as in "{name}:B,S".')
            raise BindingError(key, f"`{name}` is unknown; quote literal text. {nearest(name, known)}")
        return set(names or ())

    def _check_complete(self) -> None:
        signature = self.signature
        for name in sorted(self.carried & {*signature.outputs, *WEIGHT_FORMS}):
            raise BindingError("returns", f'give the axes of `{name}` in order, as in "{name}:B,S".')
        if not self.outputs:
            raise BindingError(
                "returns", f"name at least one of {', '.join(signature.outputs)}, with its axes."
            )
        needless = {name for given in self.given for name in signature.stands_for.get(given, ())}
        covered = {*self.given, *(signature.optional.keys() - self._needed), *needless}
        if missing := [name for name in signature.inputs if name not in covered]:
            raise BindingError("call", f"it does not pass {', '.join(missing)}. Add it, with its axes.")
        if self.mapped and (missing := [name for name in signature.parameters if name not in covered]):
            why = f" (needed if {signature.needed_if[missing[0]]})" if missing[0] in self._needed else ""
            raise BindingError("parameters", f"map {', '.join(missing)} too{why}, or delete the whole table.")


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
