"""Finds the guess under which the code gives the oracle's numbers, while nothing is masked."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import islice, product, tee

import numpy as np

from harness.calling.call_entries import ArrayEntry, EntryParser
from harness.calling.errors import BindingError
from harness.calling.probing import LAZY
from harness.calling.subject import Observation
from harness.fuzzing.drafting.forms import FORMS
from harness.fuzzing.drafting.forms.form import Form
from harness.fuzzing.drafting.guess import Guess
from harness.fuzzing.drafting.names import TITLES, likeness, words_of
from harness.fuzzing.drafting.parameter_maps import Shapes, is_named_as_bias, parameter_maps, partitions
from harness.fuzzing.drafting.ranking import cheapest_first, combinations
from harness.fuzzing.drafting.roles import BLIND, CACHE, choices, is_mask, masks_overlap
from harness.fuzzing.drafting.slots import Interface, Slot
from harness.fuzzing.drafting.trials import Trial, Trials
from harness.properties.families import load_family
from harness.spec import WEIGHTS

_MOST_TRIALS = 800  # for one class or function
_MOST_GUESSES = 2500
_MOST_CONSTRUCTORS = 24  # for one form
_MOST_UNEXPLAINED = 1
_SPARE_ARRAYS = 2  # in numpy, a table looks like a parameter


class Progress(IntEnum):
    """How far a guess got."""

    FORM = 0
    CONSTRUCTOR = 1  # its arguments are chosen
    CALL = 2  # the module can be built, its parameters have the right shapes, and a call is chosen
    SHAPES = 3  # the call runs, and its results have the right shapes
    NUMBERS = 4  # they are the oracle's


# How much less likely than the first guess to get this far another may be, and still be tried.
_PATIENCE = {Progress.CALL: 5.0, Progress.SHAPES: 2.6}


@dataclass(frozen=True)
class Found:
    """The guess that got furthest."""

    guess: Guess
    progress: Progress
    was_built: bool = True  # false if the constructor raised under every guess


def is_titled(interface: Interface, family: str) -> bool:
    """Whether the code's name says that it is of the family."""
    return (
        re.search(rf"\b(?:{TITLES.get(family, family)})\b", words_of(interface.definition.name)) is not None
    )


def search(trials: Trials, interface: Interface, forms: Sequence[Form]) -> Found | None:
    """None if no form has room for the code's arguments."""
    stages = _Stages(trials)
    starts = [(_rarity(interface, form), form) for form in forms]
    starts.sort(key=lambda pair: pair[0])
    best, last, ended = None, trials.count + _MOST_TRIALS, trials.ended
    states = (
        (cost, Guess(interface, form, options=form.options))
        for cost, form in starts
        if _has_room(interface, form)
    )
    steps = [stages.constructors, stages.calls, stages.maps, stages.numbers]
    for cost, depth, guess in islice(cheapest_first(states, steps), _MOST_GUESSES):
        if best is None or depth > best.progress:
            best = Found(guess, Progress(depth))
            most = cost + _PATIENCE.get(best.progress, math.inf)
        if depth == Progress.NUMBERS or cost > most or trials.count > last or trials.ended > ended + 1:
            break
    return best and replace(best, was_built=stages.weights is not None or not interface.definition.is_class)


def with_likeliest_call(guess: Guess) -> Guess:
    """For code that could not be built, so that no call was tried."""
    entries = next((found for _, found in _filled(guess, ("call",), guess.form.arrays)), {})
    return replace(guess, entries={**guess.entries, **entries})


def likely_forms(interface: Interface, family: str = "") -> list[Form]:
    """Those of `family`, or else those of which the code's text has some sign."""
    if family:
        return [form for form in FORMS if form.family == family]
    shown = {form.evidence for form in FORMS}
    shown = {evidence for evidence in shown if re.search(evidence, interface.text, re.IGNORECASE)}
    return [form for form in FORMS if form.evidence in shown]


def _rarity(interface: Interface, form: Form) -> float:
    """Where there is a setter, it is the contract, and the names of the layers are not."""
    bypasses_setter = bool(form.layers) and any(slot.place == "setter" for slot in interface.slots)
    return form.rarity + 0.5 * (not is_titled(interface, form.family)) + 4 * bypasses_setter


def _has_room(interface: Interface, form: Form) -> bool:
    """Whether there are arguments enough for the form's arrays, and few others that may need one."""
    slots = [
        slot for slot in interface.slots if slot.place in ("call", "setter") and slot.kind in ("", "array")
    ]
    needed = sum(slot.required and slot.kind == "array" and slot.place == "call" for slot in slots)
    has_layers = interface.definition.is_class or not form.layers
    return has_layers and len(form.arrays) <= len(slots) and needed <= len(form.arrays) + len(form.extras) + 2


class _Stages:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._built: dict[str, dict[str, str] | None] = {}
        self.weights: int | None = None  # how many the module holds, once one has been built
        self._spare = 0 if trials.framework.autograd else _SPARE_ARRAYS
        self._seen: set[str] = set()
        self._calls: dict[Form, Iterator[tuple[float, dict[Slot, str]]]] = {}

    def constructors(self, guess: Guess) -> Iterator[tuple[float, Guess]]:
        found = []
        if not self._may_hold(guess):
            return iter(())
        for cost, entries in islice(_filled(guess, ("init", "config"), ()), _MOST_CONSTRUCTORS):
            told = [axis for axis in guess.form.built_from if axis in entries.values()]
            ways = [(0.0, "")] + [(0.05, axis) for axis in told] + [(0.5, f"2 * {axis}") for axis in told]
            untold = [axis for axis in guess.form.built_from if axis not in told]
            for picked in product(ways, repeat=len(untold)):
                ties = {axis: tie for axis, (_, tie) in zip(untold, picked, strict=True) if tie}
                found.append(
                    (cost + sum(extra for extra, _ in picked), replace(guess, entries=entries, ties=ties))
                )
        return iter(sorted(found, key=lambda pair: pair[0]))

    def calls(self, guess: Guess) -> Iterator[tuple[float, Guess]]:
        parameters = self._likeliest_map(guess) if guess.interface.definition.is_class else {}
        if parameters is not None:
            guess = replace(guess, parameters=parameters)
            if guess.form not in self._calls:  # they are the same for every constructor
                self._calls[guess.form] = _filled(guess, ("call", "setter"), guess.form.arrays)
            self._calls[guess.form], found = tee(self._calls[guess.form])
            yield from (
                (cost, replace(guess, entries={**guess.entries, **entries})) for cost, entries in found
            )

    def maps(self, guess: Guess) -> Iterator[tuple[float, Guess]]:
        if not (trial := probed(self._trials, guess)) or (seen := self._trials.probe(trial, True)).error:
            return
        # Masks that hide nothing, in whatever form, give one result, which is worth one search.
        entries = [entry for entry in guess.entries.values() if not is_mask(entry) and entry != "None"]
        key = repr((id(guess.form), entries, guess.ties, [a.tobytes() for a in seen.results.values()]))
        if key in self._seen or any(np.isnan(array).any() for array in seen.results.values()):
            return
        self._seen.add(key)
        returns: list[str] = []
        for cost, parameters in self._maps(guess, trial, _shapes(seen)):
            mapped = replace(guess, parameters=parameters)
            if not (returns := returns or returns_for(self._trials, mapped, trial, seen)):
                return
            yield cost, replace(mapped, returns=returns)

    def numbers(self, guess: Guess) -> Iterator[tuple[float, Guess]]:
        guess, agreeing = self._trials.matched(guess, masked=any(map(is_mask, guess.form.arrays)))
        if agreeing and sum(":" in entry for entry in guess.returns) == 1:
            yield 0.0, guess
        elif agreeing - {WEIGHTS}:
            # Weights that disagree are a fault for the checks to report. Anything else was misnamed.
            kept = [
                e if ":" not in e or e.partition(":")[0] in {*agreeing, WEIGHTS} else "_"
                for e in guess.returns
            ]
            yield 0.0, replace(guess, returns=kept)

    def _likeliest_map(self, guess: Guess) -> dict[str, str] | None:
        """None if the module cannot be built with parameters of the right shapes."""
        form = guess.form
        if not self._may_hold(guess):
            return None
        key = repr(
            (form.family, form.layers, form.sizes, guess.options, [*guess.entries.values()], guess.ties)
        )
        if key not in self._built:
            self._built[key] = None
            trial = probed(self._trials, guess.having(call=list(form.arrays)))
            if trial and not (seen := self._trials.probe(trial, False)).error:
                self.weights = sum(not is_named_as_bias(name) for name in seen.attributes)
                maps = [paths for _, paths in self._maps(guess, trial, _shapes(seen))]
                self._built[key] = {} if LAZY in seen.attributes.values() else next(iter(maps), None)
        return self._built[key]

    def _may_hold(self, guess: Guess) -> bool:
        """Once any module has been built, the number of its weights rules out most forms."""
        if self.weights is None or _has_setter(guess) or any(map(_picks_layers, guess.interface.slots)):
            return True
        return any(0 <= self.weights - len(units) <= self._spare for units in partitions(guess.form.layers))

    def _maps(self, guess: Guess, trial: Trial, shapes: Shapes) -> list[tuple[float, dict[str, str]]]:
        if _has_setter(guess):
            return [(0.0, {})]
        return parameter_maps(trial.spec.signature, guess.form.layers, trial.sizes, shapes, self._spare)


def _filled(
    guess: Guess, places: Sequence[str], needed: Sequence[str]
) -> Iterator[tuple[float, dict[Slot, str]]]:
    interface, signature = guess.interface, load_family(guess.form.family).formula.signature
    takes_weights = any(entry.partition(":")[0] in signature.parameters for entry in guess.form.arrays)
    slots = [s for s in interface.slots if s.place in places and (takes_weights or s.place != "setter")]
    options = [choices(interface, guess.form, signature, slot) for slot in slots]
    # Slots that the arrays leave over, and that nothing explains, would multiply the guesses.
    is_open = [
        slot.required and all(c.cost >= BLIND or c.entry in needed for c in each)
        for slot, each in zip(slots, options, strict=True)
    ]
    if len(slots) < len(needed) or ("call" in places and sum(is_open) > len(needed) + _MOST_UNEXPLAINED):
        return
    for cost, entries in combinations(options, needed):
        if not masks_overlap(entries):
            yield cost, dict(zip(slots, entries, strict=True))


def _has_setter(guess: Guess) -> bool:
    """And so no need of a parameter map."""
    return not guess.form.layers and any(slot.place == "setter" for slot in guess.interface.slots)


def _picks_layers(slot: Slot) -> bool:
    return slot.place != "call" and likeness("score", slot.name) > 0


def _shapes(seen: Observation) -> Shapes:
    return {name: tuple(map(int, shape.split())) for name, shape in seen.attributes.items() if shape != LAZY}


def probed(trials: Trials, guess: Guess) -> Trial | None:
    """The guess, with any `returns` that lets it be parsed, since a probe does not read that."""
    carried = [CACHE] * (CACHE in guess.entries.values())
    stand_ins = dict.fromkeys(guess.form.layers, "unknown")
    guesses = (
        replace(guess, returns=[entry, *carried], parameters=stand_ins) for entry in guess.form.results
    )
    return next(filter(None, map(trials.parsed, guesses)), None)


def returns_for(trials: Trials, guess: Guess, trial: Trial, seen: Observation) -> list[str]:
    """Names for the returned values, by their shapes. Empty if none can be named."""
    sizes, shapes = trial.sizes, {}
    for entry in guess.form.results:
        try:
            parsed = EntryParser(trial.spec.signature, {}).result("returns", entry)
        except BindingError:
            continue
        assert isinstance(parsed, ArrayEntry)
        shapes[entry] = parsed.layout.shape(sizes)
    unnamed = CACHE if CACHE in guess.entries.values() else "_"
    ways = [[*(e for e in shapes if shapes[e] == array.shape), unnamed] for array in seen.results.values()]
    for returns in islice(product(*ways), 50):
        names = [entry.partition(":")[0] for entry in returns if ":" in entry]
        # Weights alone can be right under a wrong layout, as they are for a softmax over the batch.
        leaves_out_the_read = names == [WEIGHTS] and sum(a.size > 0 for a in seen.results.values()) > 1
        if (
            len(set(names)) == len(names)
            and not leaves_out_the_read
            and trials.parsed(replace(guess, returns=returns))
        ):
            return _without_last(returns, "_")
    return []


def _without_last(entries: Iterable[str], spare: str) -> list[str]:
    kept = list(entries)
    while kept and kept[-1] == spare:
        kept.pop()
    return kept
