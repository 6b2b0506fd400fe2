"""A binding in the making."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from msgspec import structs

from harness.calling.binding import Binding
from harness.calling.inspection import DeclaredArgument
from harness.fuzzing.drafting.forms.form import Form
from harness.fuzzing.drafting.roles import BLIND, DEFAULT, choices, is_mask
from harness.fuzzing.drafting.slots import Interface, Slot
from harness.properties.families import load_family
from harness.spec import Scalar

LONGEST = 128  # code may build a square mask of this size for every case


@dataclass(frozen=True)
class Guess:
    """What each slot is given, and what is known so far of the parameters and the results."""

    interface: Interface
    form: Form
    entries: Mapping[Slot, str] = field(default_factory=dict)
    ties: Mapping[str, int | str] = field(default_factory=dict)
    parameters: Mapping[str, str] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)  # of parameters that go in through setters
    returns: Sequence[str] = ()
    options: Mapping[str, Scalar] = field(default_factory=dict)  # that the code has fixed
    keys: Mapping[str, Any] = field(default_factory=dict)  # any others of the binding

    @property
    def has_mask(self) -> bool:
        return any(map(is_mask, self.entries.values()))

    @property
    def is_as_named(self) -> bool:
        """Whether each required argument is given what its name suggests."""
        signature = load_family(self.form.family).formula.signature
        return all(
            any(
                c.entry == entry and c.cost < BLIND
                for c in choices(self.interface, self.form, signature, slot)
            )
            for slot, entry in self.entries.items()
            if slot.required
        )

    def given(self, slots: Sequence[Slot], entries: Sequence[str]) -> Self:
        return replace(self, entries={**self.entries, **dict(zip(slots, entries, strict=True))})

    def having(self, **keys: Any) -> Self:
        return replace(self, keys={**self.keys, **keys})

    def binding(self, by_position: bool = False) -> Binding:
        """`by_position` is for code that others will write, with their own names for the arguments."""
        definition = self.interface.definition
        named = {slot.name: entry for slot, entry in self.entries.items() if slot.place == "call" and entry}
        call = _listed(definition.call, named, by_position)
        binding = Binding(
            definition.name,
            call,
            family=self.form.family,
            init=self._init(by_position) if definition.is_class else None,
            method="" if definition.method in ("forward", "__call__") else definition.method,
            setters=self._setters(),
            sizes={**self.form.sizes, **self.ties},
            options={**self.options, **self._opted_in()},
            train="dropout" in self.entries.values(),
            returns=list(self.returns or self.form.results[:1]),
            parameters=dict(self.parameters),
        )
        return structs.replace(binding, **self.keys)

    def _setters(self) -> dict[str, Any]:
        passed = {slot: entry for slot, entry in self.entries.items() if slot.place == "setter" and entry}
        named, methods = {s.name: entry for s, entry in passed.items()}, self.interface.definition.methods
        return {slot.owner: _listed(methods[slot.owner], named, by_position=True) for slot in passed}

    def _opted_in(self) -> dict[str, Any]:
        """An opt-in option that only the constructor takes must be declared, or it goes in as text."""
        signature = load_family(self.form.family).formula.signature
        values = {
            n: [v for v in signature.options[n] if v is not None] for n in signature.opt_in if n != "base"
        }
        built_from = {entry for slot, entry in self.entries.items() if slot.place != "call"}
        return {n: LONGEST if n == "max_positions" else v for n, v in values.items() if n in built_from}

    def _init(self, by_position: bool) -> Any:
        values: dict[str, Any] = {n: {"new": new} if new else {} for n, new in self.interface.configs.items()}
        for slot, entry in self.entries.items():
            if slot.place in ("init", "config") and entry != DEFAULT:
                (values[slot.owner] if slot.owner else values)[slot.name] = _literal(entry)
        arguments = self.interface.definition.init
        if by_position and not any(
            each.keyword_only and each.name in self.interface.configs for each in arguments
        ):
            return _listed(arguments, values, by_position)
        return {each.name: values[each.name] for each in arguments if each.name in values}


def _listed(arguments: Sequence[DeclaredArgument], values: Mapping[str, Any], by_position: bool) -> list[Any]:
    """By position, a default that comes before a passed argument is written out."""

    def entries() -> Iterator[Any]:
        in_order = True
        for at, argument in enumerate(arguments):
            in_order = in_order and not argument.keyword_only
            if argument.name in values:
                yield values[argument.name] if in_order else f"{argument.name}={values[argument.name]}"
            elif any(later.name in values and not later.keyword_only for later in arguments[at:]):
                in_order = in_order and by_position and bool(argument.default)
                yield from [_literal(argument.default)] * in_order

    return list(entries())


def _literal(entry: str) -> Any:
    """A number or a truth value is written as TOML's own."""
    for kind in (int, float):
        try:
            return kind(entry)
        except ValueError:
            continue
    return {"True": True, "False": False}.get(entry, entry)
