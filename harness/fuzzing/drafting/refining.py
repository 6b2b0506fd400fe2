"""Settles the masks and the optional arguments of a guess that gives the oracle's numbers without them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Literal

from harness.base.expressions import names_in
from harness.fuzzing.drafting.guess import Guess
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.ranking import combinations
from harness.fuzzing.drafting.roles import CACHE, DEFAULT, Choice, is_mask, masks_overlap, refinements
from harness.fuzzing.drafting.search import probed, returns_for
from harness.fuzzing.drafting.slots import Slot
from harness.fuzzing.drafting.trials import Trials
from harness.properties.families import load_family
from harness.spec import Key

_MOST_TRIED = 400  # combinations, for the slots that are settled together
_FILL = re.compile(r"-\s*(1e\+?\d+|10[_,]?000[0_]*)")
_UNSEEN = re.compile(r"dropout|max_positions|[\d.]+")  # entries that change no result of a trial


def refined(trials: Trials, guess: Guess) -> tuple[Guess, list[Slot]]:
    """Also gives the slots that are named as masks, and that no form of mask explains."""
    agreeing = trials.matched(guess, masked=any(map(is_mask, guess.form.arrays)))[1]
    guess = _without_needless_sizes(trials, guess, agreeing)
    unsettled: list[Slot] = []
    given = guess.entries.items()
    masks = [slot for slot, entry in given if is_mask(entry) or (entry == "None" and _named_as_mask(slot))]
    masks = [slot for slot in masks if guess.entries[slot] not in guess.form.arrays]
    groups = [masks] * bool(masks) + [[slot] for slot, entry in given if entry == DEFAULT]
    for slots in groups:
        for candidate in _candidates(trials, guess, slots):
            candidate, found = trials.matched(candidate, masked=True)
            if _is_better(candidate, slots, found, agreeing):
                guess, agreeing = candidate, found
                break
        else:
            unsettled += filter(_named_as_mask, slots) if guess.form.masks else ()
    return _square_if_causal(guess), unsettled


def _without_needless_sizes(trials: Trials, guess: Guess, agreeing: set[Key]) -> Guess:
    """A size that was passed on a weak sign went to the wrong argument if another value does as well."""
    if any(slot.place == "setter" for slot in guess.entries):
        return guess  # this code may ignore its sizes, as the weights are replaced, and other code need them
    for slot, entry in guess.entries.items():
        like = likeness(entry, slot.name)
        others = [DEFAULT] if not slot.required and like < 1 else []
        if slot.required and slot.place != "call" and not like:
            others = ["1", "max_positions"]
        is_size = entry in guess.form.numbers or (entry == "dropout" and slot.kind == "int" and not slot.uses)
        for other in others if is_size else ():
            candidate, found = trials.matched(guess.given([slot], [other]), masked=False)
            if found >= agreeing:
                guess = candidate
                break
    return guess


def with_likeliest_masks(trials: Trials, guess: Guess) -> Guess:
    """For code that matches nothing: a mask that it runs with, so that the checks can say what is wrong."""
    for slot in (slot for slot, entry in guess.entries.items() if entry in (DEFAULT, "None")):
        if _named_as_mask(slot):
            candidates = [each for each in _candidates(trials, guess, [slot]) if is_mask(each.entries[slot])]
            running = (c for c in candidates if (t := probed(trials, c)) and not trials.probe(t, True).error)
            guess = next(running, candidates[0] if candidates else guess)
    return guess


def _named_as_mask(slot: Slot) -> bool:
    return slot.place == "call" and slot.kind in ("", "array") and likeness("mask", slot.name) == 1


def _is_better(candidate: Guess, slots: Sequence[Slot], found: set[Key], before: set[Key]) -> bool:
    """A flag is worth passing only if it brings another result."""
    is_flag = candidate.entries[slots[0]] in ("True", "False")
    return found > before if is_flag else found >= before


def _candidates(trials: Trials, guess: Guess, slots: Sequence[Slot]) -> Iterator[Guess]:
    signature = load_family(guess.form.family).formula.signature
    others = [entry for slot, entry in guess.entries.items() if slot not in slots]
    taken = {Choice(0, entry).array or entry for entry in others if not is_mask(entry)} - {"True", "False"}
    options = [
        [each for each in refinements(guess.interface, guess.form, signature, slot) if _is_free(each, taken)]
        for slot in slots
    ]
    for _, entries in islice(combinations(options, ()), _MOST_TRIED):
        if masks_overlap([*others, *entries]):
            continue
        passed = {name for entry in entries for name in names_in(entry) or ()} - guess.form.options.keys()
        fixed = {name: value for name, value in guess.options.items() if name not in passed}
        candidate = replace(guess, options=fixed).given(slots, entries)
        if entries[0] in ("True", "False", CACHE):
            candidate = _with_returns(trials, candidate)
        is_added = any(entry.startswith("additive_mask") for entry in entries)
        fill = _fill(guess, slots) if is_added else None
        yield candidate.having(fill=fill) if fill else candidate


def _is_free(choice: Choice, taken: set[str]) -> bool:
    """If two slots stood for one thing, the code could ignore either unseen."""
    return (choice.array or choice.entry) not in taken or bool(_UNSEEN.fullmatch(choice.entry))


def _with_returns(trials: Trials, guess: Guess) -> Guess:
    if (trial := probed(trials, guess)) and not (seen := trials.probe(trial, True)).error:
        return replace(guess, returns=returns_for(trials, guess, trial, seen) or guess.returns)
    return guess


def _fill(guess: Guess, slots: Sequence[Slot]) -> float | Literal["min"] | None:
    """What the code's own text, or else that of the files around it, says an additive mask holds."""
    notes = " ".join(slot.notes for slot in slots)
    code = guess.interface.text + guess.interface.surroundings
    # A number that the code itself fills scores with says nothing of what it is given.
    made = re.findall(r"\*\s*\(?(-\s*[\w+]+|\w+\.finfo.*)|(-\s*10[_,]?000\b)", code)
    for text in (notes, *map("".join, made)):
        if found := _FILL.search(text):
            return -float(re.sub("[_,]", "", found[1]))
        if re.search(r"finfo\(.*\)\.min", text):
            return "min"
        if re.search(r"\binf", text):
            return None
    return -1e4 if "large negative" in notes else None


def _square_if_causal(guess: Guess) -> Guess:
    """With fewer queries than keys, right code may align them either way."""
    has_keys = any(entry.startswith("keys:") for entry in guess.entries.values())
    if has_keys and guess.options.get("causal") and "align" not in guess.options:
        return replace(guess, ties={**guess.ties, "T": "S"})
    return guess
