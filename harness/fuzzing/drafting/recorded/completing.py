"""Adds to a binding that runs what only trials can settle: its masks, its cache and its longest input."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

from msgspec import structs
from torch import Tensor

from harness.calling.binding import Binding, Step
from harness.calling.call_entries import split_keyword
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.recorded.forms import IN_MODEL
from harness.fuzzing.drafting.recorded.judge import Fit, Judge
from harness.fuzzing.drafting.recorded.layer import RecordedLayer
from harness.fuzzing.drafting.recorded.masks import is_mask, is_plainly_a_mask, mask_entries
from harness.fuzzing.drafting.recorded.options import alternatives, unseen_window
from harness.scanning.inputs.example import ExampleCall
from harness.scanning.inputs.masks import OF_ANOTHER_SEQUENCE

_USUAL_LONGEST = 256  # of the families' small cases
_MANY_ROWS, _FEW_ROWS = 70, (1, 2, 3, 4, 8)
_SMALLEST = dict.fromkeys(["H", "Hkv", "G", "D", "E"], 1)


@dataclass
class Completion:
    """A binding, how well it fits so far, and what its reader should know."""

    layer: RecordedLayer
    judge: Judge
    binding: Binding
    fit: Fit
    first_fit: Fit  # before any cache or further mask
    notes: list[str] = field(default_factory=list)

    def completed(self) -> Self:
        self._limit_rows()
        self._limit_length()
        self._add_window()
        self._add_masks()
        if self.binding.family != "mha":
            self._add_cache()
        if self.fit == Fit.NUMBERS and not self.judge.judges_padding(self.binding):
            self.binding = structs.replace(self.binding, padded_queries="unjudged")
        return self

    @property
    def has_cache(self) -> bool:
        return self.binding.family != "mha" and self.binding.options.get("chunks") != "whole"

    @property
    def _in_model(self) -> bool:
        return self.binding.target == IN_MODEL

    @property
    def _called(self) -> ExampleCall:
        """What gets the binding's keywords."""
        return self.layer.example if self._in_model else self.layer.call

    def _improve(self, bindings: list[Binding], least: Fit = Fit.NUMBERS, **sizes: int) -> bool:
        best, fit = self.judge.best(bindings, **sizes)
        if best is None or fit < least:
            return False
        self.binding, self.fit = best, fit
        return True

    def _limit_rows(self) -> None:
        """A cache that was allocated ahead holds only so many."""
        if not self.judge.fit(self.binding, B=_MANY_ROWS):
            known = {self.judge.sizes["B"], *(n for n in _FEW_ROWS if self.judge.fit(self.binding, B=n))}
            self.binding = structs.replace(self.binding, sizes=self.binding.sizes | {"B": sorted(known)})
            self.notes.append("The code raises on some numbers of rows, so only those of `B` are tried.")

    def _limit_length(self) -> None:
        def raises(length: int) -> bool:
            return not self.judge.fit(self.binding, B=1, T=length, S=length)

        if raises(_USUAL_LONGEST):
            known = min(self.judge.sizes["T"], self.judge.sizes["S"])
            longest = bisect_left(range(_USUAL_LONGEST), True, known + 1, key=raises) - 1
            self.binding = _with(self.binding, max_positions=longest)
            self.notes.append(f"The code raises on more than {longest} tokens, so no more are tried.")

    def _add_window(self) -> None:
        window = unseen_window(self.layer, dict(self.binding.options))
        if window and window + 3 <= self.binding.options.get("max_positions", _USUAL_LONGEST):  # type: ignore[operator]
            windows = [_with(self.binding, window=size) for size in (window, window + 1)]
            self._improve([*windows, self.binding], B=1, T=window + 3, S=window + 3)

    def _add_cache(self) -> None:
        cached = [_with(each, chunks=None) for each in self._with_caches()]
        # Other numbers are the code's fault only if its convention is beyond doubt.
        is_returned = not self._in_model and any("cache" in each.returns for each in cached)
        is_sure = is_returned or (self.layer.config and self.layer.path)
        least = Fit.RUNS if is_sure else Fit.NUMBERS
        # Code that refuses a second chunk of several tokens says so. Code that gets it wrong does not.
        if not self.judge.best(cached)[1]:
            cached = [_with(each, chunks="prefill") for each in cached]
        if cached and not self._improve(cached, least):
            self.notes.append(
                "The code seems to have a cache, and no call with it gave the formula's numbers."
            )

    def _with_caches(self) -> Iterator[Binding]:
        entries, caches = {}, []
        for name, each in self._called.parameters.items():
            if re.fullmatch(r"(use|return)_\w*(cache|past|kv)\w*", name):
                entries[name] = "True"
            elif re.fullmatch(r"(input_)?pos(ition)?(s|_ids)", name):
                entries[name] = "positions:B,S"
            elif likeness("offset", name) and type(self._given(name, each.default)) is int:
                entries[name] = "offset"
            elif likeness("cache", name) == 1 and "position" not in name:
                caches.append(name)
        so_far = [re.sub(r"(mask:B,[1,]*)S", r"\1L", each) for each in self.binding.call]
        binding = _passing(structs.replace(self.binding, call=so_far), entries)
        for name, skipped in product(caches, range(1 if self._in_model else 2)):
            returns = [*binding.returns, *["_"] * skipped, "cache"]
            yield structs.replace(_passing(binding, {name: "cache"}), returns=returns)
        if (
            not caches and not self._in_model and {"True", "offset"} & set(entries.values())
        ):  # it keeps its own
            resets = [
                name for name in dir(self.layer.module) if re.fullmatch(r"(reset|clear)(_\w*cache)?", name)
            ]
            yield structs.replace(binding, before=[Step(name) for name in resets[:1]])

    def _add_masks(self) -> None:
        called = self._called
        masks = {
            name: self._given(name, each.default)
            for name, each in called.parameters.items()
            if is_mask(name) and (self.layer.formula.cross or not OF_ANOTHER_SEQUENCE.search(name))
        }
        optional = {name for name in masks if called.parameters[name].default is None}
        for name, given in masks.items():
            if given is None or isinstance(given, Tensor):
                self._add_mask(name, given, others=optional - {name})

    def _add_mask(self, name: str, given: Tensor | None, others: set[str]) -> None:
        """It is tried without the `others`, which could do its work."""
        layer = self.layer
        entries = mask_entries(
            name, given, layer.score_sizes, self.binding.family == "mha" and not self._in_model
        )
        alone = _passing(self.binding, dict.fromkeys(others, ""))
        best, fit = self.judge.best([_passing(alone, {name: entry}) for entry in entries])
        # A mask that is plainly this layer's is bound even if it gives other numbers: that is a fault.
        tensors = [place for place in self._called.tensors if not is_mask(self._called.name(place))]
        is_its_own = not self._in_model or (len(tensors) == 1 and not layer.formula.cross)
        least = Fit.RUNS if is_its_own and is_plainly_a_mask(name) else Fit.NUMBERS
        if not (
            best
            and fit >= least
            and self._improve([_passing(self.binding, dict([split_keyword(best.call[-1])]))], least)
        ):
            if given is None and is_plainly_a_mask(name):
                self.notes.append(f"`{name}` is not passed, since no form of mask was found for it.")
        elif given is None and not likeness("pad_mask", name) and not layer.config:
            self.notes.append(f"Which values of `{name}` hide a key is taken from what the code does.")

    def _given(self, name: str, default: Any) -> Any:
        return self._called.given.get(self._called.place(name)[0], default)


def start(layer: RecordedLayer, judge: Judge, bindings: Iterable[Binding]) -> Completion | None:
    """From the first binding that gives the formula's numbers, or else the first that runs."""
    running = None
    for plain in bindings:
        for binding in (_with(plain, **change) for change in alternatives(layer, plain.options)):
            fit = judge.fit(binding)
            fit = min(fit, judge.fit(binding, **_SMALLEST)) if fit else fit
            if fit == Fit.NUMBERS:
                return Completion(layer, judge, binding, fit, fit)
            if not fit:
                break
            running = running or Completion(layer, judge, binding, fit, fit)
    return running


def _with(binding: Binding, **options: Any) -> Binding:
    """None takes an option out."""
    merged = binding.options | options
    return structs.replace(binding, options={name: each for name, each in merged.items() if each is not None})


def _passing(binding: Binding, entries: dict[str, str]) -> Binding:
    """An empty entry takes the keyword out."""
    kept = [each for each in binding.call if split_keyword(each)[0] not in entries]
    return structs.replace(
        binding, call=[*kept, *(f"{name}={entry}" for name, entry in entries.items() if entry)]
    )
