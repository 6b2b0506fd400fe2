"""Reads the entries of `call` and `returns`, such as `mask=pad_mask:S,B as float`."""

import re
from collections.abc import Iterable
from typing import Any, Literal, get_args

import msgspec

from harness.base.errors import nearest
from harness.calling.errors import BindingError
from harness.calling.layout import ArrayLayout
from harness.spec import BATCH, MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS, Axes, Signature

# torch_mask is torch's attn_mask: None, a keep mask or an additive one, left to broadcast.
MASK_FORMS = ("keep_mask", "pad_mask", "additive_mask", "torch_mask", "lengths")
WEIGHT_FORMS = ("log_weights", "scores")
SO_FAR = "L"  # in decode, stands for S in an array that has every token so far
Cast = Literal["int", "float", "list"]

_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)(.*)", re.DOTALL)
_ARRAY = re.compile(r"\s*(\w+)\s*:\s*(.*?)(?:\s+as\s+(\w+))?\s*", re.DOTALL)


class ArrayEntry(msgspec.Struct, frozen=True, eq=False, tag=True):
    """An array that is passed or returned, with the axes that it has in the code."""

    name: str
    layout: ArrayLayout
    keyword: str = ""
    cast: Cast | None = None
    so_far: bool = False  # in a call that decodes a chunk, it has the earlier tokens too

    @property
    def factors(self) -> set[str]:
        return {factor for axis in self.layout.theirs for factor in axis}


class ValueEntry(msgspec.Struct, frozen=True, tag=True):
    """A literal, an expression, or the name under which a result is carried to a later call."""

    value: Any
    keyword: str = ""

    @property
    def attribute(self) -> str:
        """The dotted name of a part of the module, if it is written as `self.NAME`."""
        return self.value[5:] if isinstance(self.value, str) and self.value.startswith("self.") else ""


Entry = ArrayEntry | ValueEntry


def split_keyword(entry: str) -> tuple[str, str]:
    """The keyword, which may be empty, and the rest."""
    return (match[1], match[2].strip()) if (match := _KEYWORD.fullmatch(entry)) else ("", entry)


def split_array(text: str) -> tuple[str, str, str] | None:
    """The name, the axes and the cast, if it describes an array."""
    return (match[1], match[2], match[3] or "") if (match := _ARRAY.fullmatch(text)) else None


def _check_decoded(key: str, text: str, name: str, axes: list[str]) -> None:
    if key == "returns":
        raise BindingError(key, f"{text!r} should have S, not L: a result is that of one chunk.")
    if name in ("lengths", "torch_mask") or axes.count(SOURCE) + axes.count(SO_FAR) != 1:
        advice = 'Padding is on the left, and is passed as "keep_mask:B,L", where L is every token so far.'
        raise BindingError(key, f"{text!r} does not suit a cache. {advice}")


class EntryParser:
    """Parses entries, and collects in `fixed` the ties that they imply: `query:B,Dk` says Dq = Dk."""

    def __init__(self, signature: Signature, fixed: dict[str, int | str]) -> None:
        self.signature = signature
        self.fixed = fixed
        self._decodes = "chunk_starts" in signature.constants and MASK in signature.constants
        self._mentioned: set[str] = set()  # the axes of the arrays so far

    def argument(self, key: str, entry: Any, further: Iterable[str] = ()) -> Entry:
        if not isinstance(entry, str):
            return ValueEntry(entry)
        keyword, text = split_keyword(entry)
        signature = self.signature
        arrays = [*signature.inputs, *signature.parameters, *signature.constants, *further]
        valid = [name for name in arrays if name not in (MASK, PAIR_MASK)]
        valid += MASK_FORMS if MASK in arrays else ()
        return self._parse(key, "lengths:B" if text.strip() == "lengths" else text, valid, keyword)

    def result(self, key: str, entry: str) -> Entry:
        outputs = self.signature.outputs
        if outputs.get(entry.strip()) == ():  # one number, which has no axes to give
            return ArrayEntry(entry.strip(), ArrayLayout((), (), ""))
        parsed = self._parse(key, entry, [*outputs, *(WEIGHT_FORMS if WEIGHTS in outputs else ())])
        if isinstance(parsed, ArrayEntry) and parsed.name in MASK_FORMS:
            # A mask may be broadcast along an axis. If no argument has that axis either, the code lacks it.
            for axis in (
                a for a in outputs[parsed.name] if a not in {*self._mentioned, *self.fixed.values()}
            ):
                self.fixed.setdefault(axis, 1)
        return parsed

    def step(self, key: str, entry: str) -> Entry:
        return self._parse(key, entry, [*self.signature.steps, *self.signature.outputs])

    def tie(self, axis: str, other: str) -> None:
        axis, other = self._root(axis), self._root(other)
        if axis != other and not (axis in self.fixed and other in self.fixed):
            free, leader = (other, axis) if axis in self.fixed else (axis, other)
            self.fixed[free] = leader

    def _root(self, axis: str) -> str:
        for _ in self.fixed:
            if self.fixed.get(axis) in self.signature.roles:
                axis = str(self.fixed[axis])
        return axis

    def _parse(self, key: str, text: str, valid: list[str], keyword: str = "") -> Entry:
        """`valid` are the arrays that it may name."""
        if not (parts := split_array(text)):
            return ValueEntry(text.strip(), keyword)
        name, written, cast = parts
        if name not in valid:
            raise BindingError(key, f"{text!r} names `{name}`, which is unknown. {nearest(name, valid)}")
        name = self._with_numbered_axes(name, written, valid)
        casts: dict[str, Cast] = {each: each for each in get_args(Cast)}
        if cast and cast not in casts:
            raise BindingError(key, f"{text!r} cannot be passed as `{cast}`. {nearest(cast, casts)}")
        axes, spread = self._spelt_out(key, text, [axis.strip() for axis in written.split(",")])
        so_far = self._decodes and SO_FAR in axes
        if self._decodes and (so_far or name in MASK_FORMS):
            _check_decoded(key, text, name, axes)
            axes = [SOURCE if axis == SO_FAR else axis for axis in axes]
        theirs = [self._factors(key, text, axis) for axis in axes]
        if name in MASK_FORMS:
            ours, renamed = self._mask_axes(key, text, name, theirs.copy())
            if renamed != theirs and name in self.signature.outputs:
                self.tie(QUERIES, SOURCE)
            theirs = renamed
        else:
            ours = self.signature.axes(WEIGHTS if name in WEIGHT_FORMS else name)
            # A constant without a batch axis is the same in every row, which leaves B free.
            shared = name in self.signature.constants and not any(BATCH in axis for axis in theirs)
            theirs = self._matched(key, text, tuple(a for a in ours if not (shared and a == BATCH)), theirs)
        self._mentioned.update(*theirs)
        spelt = tuple(self.signature.factors([axis]) for axis in ours)
        shown = ", ".join(axis.strip() for axis in written.split(","))
        layout = ArrayLayout(spelt, tuple(theirs), shown, spread)
        return ArrayEntry(name, layout, keyword, casts.get(cast), so_far)

    def _with_numbered_axes(self, name: str, written: str, valid: list[str]) -> str:
        """An array such as `positions:3,B,S` is the one that stands for it, and has that axis."""
        numbers = {axis for axis in map(str.strip, written.split(",")) if axis.isdigit()}
        others = (other for other in valid if name in self.signature.stands_for.get(other, ()))
        return next((other for other in others if numbers.intersection(self.signature.axes(other))), name)

    def _spelt_out(self, key: str, text: str, written: list[str]) -> tuple[list[str], dict[str, int]]:
        """Each `...` is the next batch axis that is not named. `B,...` is B too, but never no axis at all."""
        batches = [axis for axis, role in self.signature.roles.items() if role == "batch"]
        named = {factor.strip() for axis in written for factor in axis.split("*")}
        axes: list[str] = []
        spread: dict[str, int] = {}
        for axis in written:
            if axis != "...":
                axes.append(axis)
            elif axes and axes[-1] in batches and axes[-1] not in spread:
                spread[axes[-1]] = 1
            elif free := [each for each in batches if each not in named and each not in spread]:
                axes.append(free[0])
                spread[free[0]] = 0
            else:
                raise BindingError(key, f"{text!r} has a `...` too many: it stands for B, as in `...,S`.")
        return axes, spread

    def _factors(self, key: str, text: str, axis: str) -> Axes:
        names = [name.strip() for name in axis.split("*") if name.strip() != "1"]
        known = self.signature.all_axes
        for name in names:
            if name not in known:
                raise BindingError(key, f"{text!r} has an unknown axis `{name}`. {nearest(name, known)}")
        return self.signature.factors(names)

    def _kind(self, axis: str) -> str:
        role = self.signature.roles.get(axis, "width")
        return "length" if role in ("queries", "source") else role

    def _matched(self, key: str, text: str, ours: Axes, theirs: list[Axes]) -> list[Axes]:
        """Their axes under our names. One that is ours in all but name is tied to it."""
        missing = list(self.signature.factors(ours))
        flat: list[str | None] = []
        written = [factor for axis in theirs for factor in axis]
        if written.count(SOURCE) == 2 and QUERIES in missing:  # a square matrix: its rows are the queries
            written[written.index(SOURCE)] = QUERIES
            self.tie(QUERIES, SOURCE)
        for factor in written:
            flat.append(missing.pop(missing.index(factor)) if factor in missing else None)
        wrong = BindingError(key, f"{text!r} does not have the axes [{', '.join(ours)}], in any order.")
        for at, factor in enumerate(written):
            if flat[at] is not None:
                continue
            if alike := [axis for axis in missing if self._kind(axis) == self._kind(factor)]:
                flat[at] = missing.pop(missing.index(alike[0]))
                self.tie(alike[0], factor)
            elif self._kind(factor) == "heads" and factor not in flat:
                missing.append(factor)
            else:
                raise wrong
        for axis in missing:
            if self.signature.roles.get(axis) in ("source", "width", None) and self.fixed.get(axis) != 1:
                raise wrong
            if self.fixed.setdefault(axis, 1) != 1 and self.fixed.get(self._root(axis)) != 1:
                raise wrong
        names = iter(flat)
        return [tuple(name for _ in axis if (name := next(names))) for axis in theirs]

    def _mask_axes(self, key: str, text: str, name: str, theirs: list[Axes]) -> tuple[Axes, list[Axes]]:
        if name == "lengths":
            if [factor for axis in theirs for factor in axis] != [BATCH]:
                raise BindingError(key, f"{text!r} should be lengths:B.")
            return (BATCH,), theirs
        # Self-attention writes T,T or B,T for what we call T,S and B,S.
        lengths = [at for at, axis in enumerate(theirs) if axis in ((QUERIES,), (SOURCE,))]
        if len({theirs[at] for at in lengths}) == 1:
            for at, axis in zip(reversed(lengths), (SOURCE, QUERIES), strict=False):
                theirs[at] = (axis,)
        ours = self.signature.axes(PAIR_MASK if PAIR_MASK in self.signature.constants else MASK)
        factors = [factor for axis in theirs for factor in axis]
        known = all(self._kind(factor) != "width" for factor in factors) and len(set(factors)) == len(factors)
        if not known or SOURCE not in factors or not {BATCH, QUERIES} & set(factors):
            raise BindingError(key, f"{text!r} should have S, with B or T or both, and no width.")
        return ours, theirs
