"""Cuts a failing large case down by its recipe, until the small shrinker can take it over."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

from msgspec.structs import replace

from harness.properties.inputs.choosing import MAX_ELEMENTS
from harness.properties.inputs.large_cases import build_large
from harness.properties.inputs.large_recipes import FEW_HEADS
from harness.spec import BATCH, QUERIES, SOURCE, Capabilities, Case
from harness.spec.formula import Formula
from harness.spec.large_case import LargeCase, LargeRecipe

MAX_ATTEMPTS = 70
MOST_WORK = 12  # times that of the first case, over all attempts
FREE_WORK = 200_000_000  # pairs of a query and a key
NARROWER = (8, 16, 32, 64, 128)


@dataclass
class RecipeShrinker:
    """Replaces `case` with smaller and plainer ones, for as long as they still fail."""

    formula: Formula
    capabilities: Capabilities
    case: LargeCase
    fails: Callable[[Case], bool]

    def __post_init__(self) -> None:
        self._attempts, self._work = MAX_ATTEMPTS, FREE_WORK + MOST_WORK * self._pairs(self.case)

    @property
    def recipe(self) -> LargeRecipe:
        assert self.case.recipe
        return self.case.recipe

    def smallest(self) -> Case:
        """Plain arrays, if those are few and fail too."""
        roles = self.formula.signature.roles
        lengths = [axis for axis in (QUERIES, SOURCE) if axis in roles]
        any(self._resize(dict.fromkeys(lengths, n)) for n in (4, 16, 130) if n < self._longest())
        heads = [axis for axis in roles if roles[axis] == "heads"]
        if not self._resize(dict.fromkeys([BATCH, *heads], 1)):
            for axis in (BATCH, *heads):
                any(self._resize({axis: n}) for n in (1, 2) if n < self.case.sizes[axis])
                if self.case.sizes[axis] > FEW_HEADS:
                    self._bisect([axis])
        if QUERIES in roles and QUERIES not in self.capabilities.tied_to(SOURCE):
            any(self._resize({QUERIES: n}) for n in (1, 16) if n < self.case.sizes[QUERIES])
        widths = [axis for axis in roles if roles[axis] == "width"]
        any(self._resize(dict.fromkeys(widths, n)) for n in NARROWER if n < self.case.sizes[widths[0]])
        self._simplify()
        if len({self.case.sizes[axis] for axis in lengths}) == 1:
            self._bisect(lengths)
        else:
            for axis in sorted(lengths, key=lambda axis: -self.case.sizes[axis]):
                self._bisect([axis])
        signature, sizes = self.formula.signature, self.case.sizes
        elements = [prod(signature.shape(name, sizes)) for name in self.case.compact]
        if max(self._pairs(self.case), *elements) <= MAX_ELEMENTS:
            whole = self.case.whole(signature)
            whole = whole.with_arrays(
                {n: a.astype(float) for n, a in whole.arrays.items() if a.dtype.kind == "f"}
            )
            if self.fails(whole):
                return whole
        return self.case

    def _simplify(self) -> None:
        plain: dict[str, Any] = {"strided": "", "padding": "", "pairs": (), "regime": "unit"}
        for name, value in plain.items():
            self._accept(replace(self.recipe, **{name: value}))
        for name, values in self.capabilities.options.items():
            if name != "max_positions":
                self._accept(replace(self.recipe, options=self.recipe.options | {name: values[0]}))

    def _bisect(self, axes: list[str]) -> None:
        """Most faults start just past a power of two, so those lengths are tried first."""
        passing, failing = 0, self.case.sizes[axes[0]]
        while failing - passing > 1:
            power = 1 << max(0, (failing - 2).bit_length() - 1)
            edges = [
                n
                for n in (power + 1, failing - 1 if failing == 2 * power + 1 else 0)
                if passing < n < failing
            ]
            length = max(edges) if edges and failing > 64 else (passing + failing) // 2
            if self._resize(dict.fromkeys(axes, length)):
                failing = length
            else:
                passing = length

    def _resize(self, changed: dict[str, int]) -> bool:
        tied = {other: n for axis, n in changed.items() for other in self.capabilities.tied_to(axis)}
        sizes = self.capabilities.resolve(self.recipe.sizes | tied)
        sizes = {axis: sizes[axis] for axis in self.recipe.sizes}
        is_smaller = all(size <= self.recipe.sizes[axis] for axis, size in sizes.items())
        return is_smaller and self._accept(replace(self.recipe, sizes=sizes))

    def _accept(self, recipe: LargeRecipe) -> bool:
        if recipe == self.recipe or min(self._attempts, self._work) <= 0:
            return False
        case = build_large(self.formula, self.capabilities, recipe)
        if not self.formula.is_ordinary(case.at_rows(inputs=False), self.capabilities):
            return False
        self._attempts, self._work = self._attempts - 1, self._work - self._pairs(case)
        if failed := self.fails(case):
            self.case = case
        return failed

    def _longest(self) -> int:
        return max(self.case.sizes.get(axis, 0) for axis in (QUERIES, SOURCE))

    def _pairs(self, case: Case) -> int:
        return prod(case.sizes[axis] for axis in self.formula.signature.largest)
