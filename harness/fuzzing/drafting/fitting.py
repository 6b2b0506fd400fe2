"""Drafts the binding of one class or function, by running guesses on it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.fuzzing.drafting.forms.form import Form
from harness.fuzzing.drafting.guess import Guess
from harness.fuzzing.drafting.names import likeness
from harness.fuzzing.drafting.refining import refined, with_likeliest_masks
from harness.fuzzing.drafting.roles import DEFAULT
from harness.fuzzing.drafting.search import Progress, search, with_likeliest_call
from harness.fuzzing.drafting.slots import Interface, Slot
from harness.fuzzing.drafting.terms import with_terms
from harness.fuzzing.drafting.trials import Trials

_SAYS_KEEP = (
    r"^\w*(keep|allow|visible)\w*:"
    r"|\b(True|1)\b(?![^.;,]*(not|never|pad|ignor))[^.;,]{0,40}\b(keep|kept|may|can|allowed|attend)"
    r"|\b(False|0)\b[^.;,]{0,40}\b(hides?|hidden|blocks?|blocked|should not|may not|must not)\b"
)
_ALIKE = (("query", "keys", "values"), ("Wq", "Wk", "Wv"))  # so alike that a bug can swap them


@dataclass(frozen=True)
class Draft:
    """The best guess at a binding, and how well it fits."""

    guess: Guess
    progress: Progress
    unsettled: Sequence[Slot] = ()  # masks that no form of mask explains
    was_built: bool = True

    @property
    def fits(self) -> bool:
        return self.progress == Progress.NUMBERS

    @property
    def unpassed(self) -> list[str]:
        """The arguments of the call that it leaves out."""
        slots = self.guess.interface.slots
        return [s.name for s in slots if s.place == "call" and self.guess.entries.get(s, DEFAULT) == DEFAULT]

    def oddities(self) -> Iterator[str]:
        """Where the code fits only under a binding that may be hiding a bug in it."""
        guess = self.guess
        if self.fits and guess.form.doubt:
            yield f"sizes: {guess.form.doubt}"
        for slot in self.unsettled:
            yield f"call: `{slot.name}` acts as no mask that is known. Correct its entry, or the code"
        for slot, entry in guess.entries.items():
            if (
                self.fits
                and entry.startswith("pad_mask")
                and re.search(_SAYS_KEEP, f"{slot.name}: {slot.notes}")
            ):
                yield f"call: `{slot.name}` is described as a keep_mask, but acts as a pad_mask"
        named = {entry.partition(":")[0]: slot.name for slot, entry in guess.entries.items()}
        named |= {**guess.places, **guess.parameters}
        for group in _ALIKE if self.fits else ():
            for ours in (name for name in group if name in named and not likeness(name, named[name])):
                for other in (name for name in group if name in named and likeness(name, named[ours]) == 1):
                    yield f"`{named[ours]}` is named like {other}, but is used as {ours}. That may be a bug"


def fitted(trials: Trials, interface: Interface, forms: Sequence[Form]) -> Draft | None:
    """None if its arguments suit none of the forms."""
    if not (found := search(trials, interface, forms)):
        return None
    if found.progress < Progress.NUMBERS:
        guess = found.guess if found.progress >= Progress.CALL else with_likeliest_call(found.guess)
        return Draft(with_likeliest_masks(trials, guess), found.progress, was_built=found.was_built)
    guess, unsettled = refined(trials, found.guess)
    if unsettled and not guess.has_mask:
        guess = with_likeliest_masks(trials, guess)
    return Draft(with_terms(trials, guess), found.progress, unsettled)
