"""What each slot may be given under one form, and how unlikely each choice is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.base.expressions import names_in
from harness.fuzzing.drafting.forms.form import Form
from harness.fuzzing.drafting.names import likeness, words_of
from harness.fuzzing.drafting.slots import Interface, Slot, is_config
from harness.spec import Signature

DEFAULT = ""  # the entry of a slot that is left at its default
UNKNOWN = "?"
CACHE = "cache"
DROPOUT = 0.1  # so that dropout left on in eval shows
_NAMED = 0.6  # a choice that a name plainly asks for costs less
BLIND = 2.0  # the cost of a choice that nothing suggests
_UNLIKELY = {True: 1.0, False: 2.0}  # added to that in a call, by whether the choice is a mask

# Our name for a setting, the kinds of slot that can hold it, and its entries, the likeliest first.
_SETTINGS = (
    ("dropout", "float int", ("dropout", str(DROPOUT))),
    ("longest", "int", ("max_positions", "8192")),
    ("training", "bool", ("training",)),
    ("seed", "int", ("seed",)),
    ("rng", "", ("rng",)),
    ("base", "float int", ("base",)),
    ("causal", "bool", ("causal",)),
    ("scale", "float int", ("scale", "1 / sqrt(D)", "sqrt(D)")),
    ("scaled", "bool", ("True",)),
    ("temperature", "float int", ("sqrt(D)", "temperature")),
    ("window", "int", ("window", "window - 1")),
    ("layers", "int", ("layers",)),
    ("layer", "int", ("layer",)),
    ("pad_id", "int", ("pad_id",)),
    ("offset", "int", ("offset",)),
    ("interleaved", "bool", ("layout == 'interleaved'",)),
    ("layout", "text", ("layout",)),
    ("score", "text", ("score",)),
    ("weights wanted", "bool", ("True",)),
    ("averaged", "bool", ("False",)),
)
_SHOWN = ("causal", "scale", "interleaved", "layout", "score")  # a wrong guess at these changes the results
_ONE_WAY = ("dropout", "longest")  # their later entries are for families that lack the option
_CONSTANTS = (
    ("nothing", "text array", ("None",)),
    ("bias wanted", "bool", ("True", "False")),
    ("", "int", ("1",)),
    ("small", "float", ("1e-5",)),
)
_ADDED = r"\badd(ed|itive)?\b|-inf|-1e\d|-10000|bias|penalty"
_MAKES_ADDED = r"[aA]dditive (attention )?mask|-\s*10[_,]?000\b"
_HIDES = r"\b(pad|padding|ignore|ignored|blocked|hidden|hide)\b"


@dataclass(frozen=True)
class Choice:
    """An entry for a slot."""

    cost: float
    entry: str

    @property
    def array(self) -> str:
        """The name of the array that it passes, if any."""
        return self.entry.partition(":")[0] if ":" in self.entry else ""


def is_mask(entry: str) -> bool:
    return re.match(r"(\w+_mask|lengths):", entry) is not None


def choices(interface: Interface, form: Form, signature: Signature, slot: Slot) -> list[Choice]:
    """The cheapest first. An optional slot's masks and most options are left for `refinements`."""
    if (
        slot.required and slot.place == "init" and is_config(slot.name)
    ):  # of which no field is seen to be read
        return [Choice(0.0, UNKNOWN)]
    found = [*_arrays(form, slot, form.arrays), *_sizes(form, slot)]
    if slot.required:
        found += refinements(interface, form, signature, slot)
        for name, kinds, entries in _CONSTANTS:
            found += _ranked(_cost(name, slot, blind=BLIND + 1), entries) if _holds(slot, kinds) else []
        found += [Choice(-0.1, "None")] if form.masks and _cost("mask", slot) < BLIND else []
    else:
        found = [each for each in found if each.cost < BLIND or slot.kind == "int" or slot.default == "None"]
        early = ("dropout", str(DROPOUT), "max_positions") if slot.place != "call" else ()
        named = (each for each in refinements(interface, form, signature, slot) if each.cost < _NAMED)
        found += [*(each for each in named if each.entry in early), Choice(0.8, DEFAULT)]
    if slot.place == "call":  # an argument that nothing explains is most likely one of the arrays
        found = [
            Choice(c.cost + _UNLIKELY[is_mask(c.entry)] * (c.cost >= BLIND), c.entry)
            if c.entry not in form.arrays
            else c
            for c in found
        ]
    if any(each.cost < _NAMED for each in found):
        found = [each for each in found if each.cost < BLIND or each.entry in (*form.arrays, *form.numbers)]
    return sorted(found, key=lambda choice: choice.cost)


def refinements(interface: Interface, form: Form, signature: Signature, slot: Slot) -> list[Choice]:
    """The masks, the further arrays and the settings that a slot may stand for."""
    found = list(_arrays(form, slot, [e for e in form.extras if _has_array(signature, e)]))
    if slot.place == "call" and _holds(slot, "array"):
        found += _masks(interface, form, slot)
        if "visible" in signature.variables:
            found.append(Choice(_cost(CACHE, slot), CACHE))
    known = {*signature.options, *signature.roles, *signature.variables}
    known -= {"base"} if "base" in signature.opt_in and "rope" not in form.settled else set()
    known -= (
        set()
        if any(_cost("dropout", each) < BLIND for each in interface.slots)
        else {"training", "seed", "rng"}
    )
    for name, kinds, entries in _SETTINGS:
        usable = [entry for entry in entries if (names_in(entry) or set()) <= known]
        if name == "dropout" and slot.place == "call" and name not in known:
            usable = ["0.0"]  # a function has no eval mode
        cost = _cost(name, slot)
        # Most are tried only on a sign: nothing shows a wrong one, or it would make a huge module.
        may_be = slot.required if name == "dropout" else name in _SHOWN and slot.kind == kinds.split()[0]
        if _holds(slot, kinds) and (cost < BLIND or may_be):
            found += _ranked(cost + 0.2 * (cost >= BLIND), usable[: 1 if name in _ONE_WAY else None])
    return sorted(found, key=lambda choice: choice.cost)


def _has_array(signature: Signature, entry: str) -> bool:
    return entry.partition(":")[0] in {*signature.inputs, *signature.parameters, *signature.constants}


def _holds(slot: Slot, kinds: str) -> bool:
    return not slot.kind or slot.kind in kinds.split()


def _cost(name: str, slot: Slot, blind: float = BLIND) -> float:
    if like := likeness(name, slot.name):
        return 1.2 * (1 - like) if name not in slot.uses else 0.0
    return 0.7 if name in slot.uses else blind


def _ranked(cost: float, entries: Sequence[str]) -> list[Choice]:
    return [Choice(cost + 0.1 * at, entry) for at, entry in enumerate(entries)]


def _arrays(form: Form, slot: Slot, entries: Sequence[str]) -> Iterator[Choice]:
    for at, entry in enumerate(entries if slot.place in ("call", "setter") and _holds(slot, "array") else ()):
        name, _, axes = entry.partition(":")
        order = min(0.5, 0.1 * abs(at - slot.at)) if entry in form.arrays else 0.05 * at
        documented = _against_documents(slot, axes) if name in ("query", "x", "positions") else 0
        yield Choice(_cost(name, slot) + order + documented, entry)


def _sizes(form: Form, slot: Slot) -> Iterator[Choice]:
    for at, axis in enumerate(form.numbers if _holds(slot, "int") else ()):
        yield Choice(_cost(axis, slot) + min(0.3, 0.05 * abs(at - slot.at)), axis)


def _against_documents(slot: Slot, axes: str) -> float:
    """0 if the axes are as documented, or none are."""
    theirs = list(slot.axes)
    ours = [axis if axis in ("B", "1", "...") else "?" for axis in axes.split(",")]
    if not theirs or ours == theirs:
        return 0.0
    if "..." in theirs:
        return 0.3 if "..." in ours else 1.2
    if len(ours) != len(theirs) or "..." in ours:
        return 1.2
    return 0.1 * sum(mine != other for mine, other in zip(ours, theirs, strict=True)) + 0.3


def mask_by_name(slot: Slot) -> str:
    """The form of mask that a slot's name suggests."""
    words = words_of(slot.name)
    if likeness("lengths", slot.name) == 1:
        return "lengths"
    return (
        "additive_mask"
        if re.search(_ADDED, words)
        else "pad_mask"
        if re.search(_HIDES, words)
        else "keep_mask"
    )


def _masks(interface: Interface, form: Form, slot: Slot) -> Iterator[Choice]:
    cost, likeliest = _cost("mask", slot), mask_by_name(slot)
    # Code that only looks for what is not 0 takes a pad mask and an additive one alike.
    is_said = re.search(_ADDED, slot.notes.lower()) or re.search(
        _MAKES_ADDED, interface.text + interface.surroundings
    )
    is_added = likeliest == "additive_mask" or (is_said and not re.search(r"\bTrue\b|[bB]ool", slot.notes))
    kinds = {"keep_mask": "", "pad_mask": "", "additive_mask": ""}
    for at, (name, cast) in enumerate(
        [*kinds.items(), ("keep_mask", " as float"), ("pad_mask", " as float")]
    ):
        first = "additive_mask" if is_added else likeliest
        by_kind = 0.02 * at + (0.0 if name == first and not cast else 0.1)
        # Padding is what an additive mask most often holds, and nearly all that one named after it does.
        of_padding = name == "additive_mask" or re.search("pad", slot.name.lower())
        layouts = sorted(form.masks, key=lambda axes: bool(of_padding) and _has_queries(axes))
        for rank, axes in enumerate(layouts):
            by_layout = 0.03 * rank + _against_documents(slot, axes)
            yield Choice(cost + by_kind + by_layout, f"{name}:{axes}{cast}")
    if form.masks:
        yield Choice(_cost("lengths", slot) + 0.3 * (likeliest != "lengths"), "lengths:B")


def _has_queries(axes: str) -> bool:
    return sum(axis in ("T", "S") for axis in axes.split(" ")[0].split(",")) > 1


def masks_overlap(entries: Sequence[str]) -> bool:
    """Of two masks that hold the same thing, code may ignore one unseen."""
    kinds = [_has_queries(entry.partition(":")[2]) for entry in entries if is_mask(entry)]
    return len(set(kinds)) < len(kinds)
