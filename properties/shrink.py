"""Cuts a failing case down until it can be worked by hand. The same failure always shrinks the same way."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from harness.properties.inputs.recipe import InputSpace
from harness.spec import BIAS, MASK, PAIR_MASK, Array, Capabilities, Case, rounded
from harness.spec.formula import Formula

MAX_ATTEMPTS = 220
MAX_ELEMENTS_SNAPPED = 24  # in one array, one by one


class _OutOfAttempts(Exception):
    """Ends the search where it stands."""


@dataclass
class Shrinker:
    """Replaces `case` with smaller and simpler ones, for as long as they still fail."""

    formula: Formula
    capabilities: Capabilities
    space: InputSpace
    case: Case
    fails: Callable[[Case], bool]
    attempts: int = 0

    def smallest(self) -> Case:
        with suppress(_OutOfAttempts):
            if self.space.shrink != "nothing":
                self.cut()
            if self.space.shrink == "values":
                self.simplify()
                self.cut()
                self.snap_elements()
        return self.case

    def cut(self) -> None:
        before = None
        while before != self.case.sizes:
            before = self.case.sizes
            free = [axis for axis in self.formula.signature.roles if self.capabilities.is_free(axis)]
            for axis in sorted(free, key=lambda axis: -self.case.sizes[axis]):
                while any(
                    self._accept(self.formula.resized(self.case, self.capabilities, axis, at))
                    for at in _subsets(self.case.sizes[axis])
                ):
                    pass
            # Faults that need equal sizes only survive when those are cut together.
            for size in sorted({self.case.sizes[axis] for axis in free} - {1}):
                alike = [axis for axis in free if self.case.sizes[axis] == size]
                if len(alike) > 1:
                    any(self._accept(self._cut_together(alike, n)) for n in range(1, min(size, 4)))

    def simplify(self) -> None:
        if self.space.gradients == "also" and self.case.upstream:
            self._accept(self.case.forward_only())
        for name, choices in self.capabilities.options.items():
            usable = self.space.options.get(name, lambda _: True)
            if name in self.case.options and self.case.options[name] != choices[0] and usable(choices[0]):
                self._accept(self.case.with_options(**{name: choices[0]}))
        for name in (PAIR_MASK, BIAS):
            if name in self.case.arrays:
                self._accept(self.case.without(name))
        if MASK in self.case.arrays and not any(self.space.garbage):  # or the garbage would become real
            self._put(MASK, np.ones_like(self.case.arrays[MASK]))
        for name, array in self.case.arrays.items():
            if array.dtype.kind == "i":  # positions
                counting = np.indices(array.shape)[-1]
                any(self._put(name, candidate) for candidate in (counting, counting + 1))
        for name in self._floats():
            array = self._array(name)
            simpler = [np.zeros(array.shape), np.ones(array.shape), np.sign(array), array.round()]
            simpler += [_digits(array, 1), _digits(array, 2)]
            any(self._put(name, candidate) for candidate in simpler)

    def snap_elements(self) -> None:
        for name in self._floats():
            for at in range(size if (size := self._array(name).size) <= MAX_ELEMENTS_SNAPPED else 0):
                old = self._array(name).flat[at]
                for new in dict.fromkeys((0.0, 1.0, -1.0, np.round(old), _digits(old, 1).item())):
                    array = self._array(name).copy()
                    array.flat[at] = new
                    if self._put(name, array):
                        break

    def _floats(self) -> list[str]:
        floats = [name for name, array in self.case.arrays.items() if array.dtype.kind == "f"]
        return [*floats, *self.case.upstream]

    def _array(self, name: str) -> Array:
        """An output's name stands for the gradient that is fed into it."""
        return self.case.upstream[name] if name in self.case.upstream else self.case.arrays[name]

    def _cut_together(self, axes: list[str], size: int) -> Case | None:
        case: Case | None = self.case
        for axis in axes:
            if case and case.sizes[axis] >= size:
                case = self.formula.resized(case, self.capabilities, axis, list(range(size)))
        return case

    def _put(self, name: str, array: Array) -> bool:
        """True also if the array is that simple already."""
        if array.dtype.kind == "f":
            array = rounded(array, self.case.dtype) + 0.0
        if np.array_equal(array, self._array(name), equal_nan=True):
            return True
        if name in self.case.upstream:
            return self._accept(replace(self.case, upstream={**self.case.upstream, name: array}))
        return self._accept(self.case.with_arrays({name: array}))

    def _accept(self, case: Case | None) -> bool:
        if case is None or not self.formula.admits(case, self.capabilities):
            return False
        # An empty row would turn any failure into the failure to handle one.
        if not self.space.allows_empty_rows and self.formula.has_empty_row(case):
            return False
        self.attempts += 1
        if self.attempts > MAX_ATTEMPTS:
            raise _OutOfAttempts
        if failed := self.fails(case):
            self.case = case
        return failed


def _subsets(size: int) -> Iterator[list[int]]:
    """The indices to keep, boldest cut first."""
    every = list(range(size))
    counts = (1, 2, size // 2, size * 3 // 4, size * 7 // 8, size - 2, size - 1)
    ends = [part for n in counts for part in (every[:n], every[-n:])]
    holes = [every[:at] + every[at + 1 :] for at in every] if size <= 8 else []
    yield from (list(kept) for kept in dict.fromkeys(map(tuple, ends + holes)) if 0 < len(kept) < size)


def _digits(array: Array, count: int) -> Array:
    """Rounded to `count` significant digits."""
    with np.errstate(all="ignore"):
        step = 10.0 ** (np.floor(np.log10(np.abs(array))) + 1 - count)
        return np.where(np.isfinite(step) & (step > 0), np.round(array / step) * step, array)
