"""A family's arrays and their named axes. Slicing, layouts and shared checks are all derived from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal

import numpy as np

from harness.spec.case import Case, Gradient, Key, Results, Scalar
from harness.spec.mod import Mod
from harness.spec.precision import Array

Axes = tuple[str, ...]
Role = Literal["batch", "queries", "source", "heads", "width"]

# The same in every family that has them. Masks are True where a position may be read.
BATCH, QUERIES, SOURCE = "B", "T", "S"
MASK = "mask"  # padding, [B, S]
PAIR_MASK = "pair_mask"  # which query may read which position; an axis may have length 1
BIAS = "bias"  # added to the scores, in the families that have it; it broadcasts as the pair mask does
WEIGHTS = "weights"


@dataclass(frozen=True)
class Signature:
    """The names, axes and options that a family offers to bindings and checks."""

    roles: dict[str, Role]  # the independent axes
    inputs: dict[str, Axes]  # have gradients
    parameters: dict[str, Axes]
    constants: dict[str, Axes]  # masks, positions: no gradients
    outputs: dict[str, Axes]
    largest: Axes  # the axes of the biggest intermediate, for the memory budget
    products: dict[str, Axes] = field(default_factory=dict)  # an axis that is several, slowest first
    options: dict[str, tuple[Scalar, ...]] = field(default_factory=dict)  # the values tried, default first
    # Inputs and parameters that a binding may leave out, each with the input that then takes its place.
    optional: dict[str, str | None] = field(default_factory=dict)
    steps: dict[str, Axes] = field(default_factory=dict)  # intermediate results that get compared
    stands_for: dict[str, tuple[str, ...]] = field(default_factory=dict)  # what an input makes needless
    # Optional arrays that some bindings must give: an expression over the options, inputs and outputs.
    needed_if: dict[str, str] = field(default_factory=dict)
    opt_in: tuple[str, ...] = ()  # the options that a binding has only if it declares or passes them
    comes_with: dict[str, str] = field(default_factory=dict)  # opt-in options, with what brings each along
    # The options, arrays and outputs that declare each variant. A reference has them all, and is tested on
    # a few at a time, as a user's code is.
    variants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The values that options then take, for a variant that is only some values of an option.
    variant_values: dict[str, dict[str, tuple[Scalar, ...]]] = field(default_factory=dict)
    mods: dict[str, Mod] = field(default_factory=dict)  # the functions that these options turn on
    without_gradient: tuple[str, ...] = ()  # outputs, such as a mask, that depend on no input's values
    variables: tuple[str, ...] = ()  # further names that get a value at each call
    drawn: tuple[str, ...] = ()  # small parameters that a block draws itself, with any axis of their own
    further: tuple[str, ...] = ()  # the inputs and options that only the user's reference knows

    def __contains__(self, key: Key) -> bool:
        """False for the gradient of a parameter that has no map."""
        name = key.of if isinstance(key, Gradient) else key
        groups = (self.inputs, self.parameters, self.constants, self.outputs, self.steps)
        return any(name in group for group in groups)

    def axes(self, key: Key) -> Axes:
        name = key.of if isinstance(key, Gradient) else key
        for group in (self.inputs, self.parameters, self.constants, self.outputs, self.steps):
            if name in group:
                return group[name]
        raise KeyError(name)

    @property
    def layers(self) -> set[str]:
        """The parameters of the layers around attention."""
        return self.parameters.keys() - self.drawn

    @property
    def all_axes(self) -> list[str]:
        own = (axis for name in (*self.drawn, *self.constants) for axis in self.axes(name))
        return [*dict.fromkeys([*self.roles, *self.products, *own])]

    def factors(self, axes: Iterable[str]) -> Axes:
        """`axes` with each product spelt out in independent axes."""
        return tuple(
            factor
            for axis in axes
            for factor in (self.factors(self.products[axis]) if axis in self.products else (axis,))
        )

    def with_products(self, sizes: Mapping[str, int]) -> dict[str, int]:
        derived = {axis: prod(sizes[f] for f in self.factors([axis])) for axis in self.products}
        return {**sizes, **derived}

    def shape(self, name: Key, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([sizes[axis] for axis in self.axes(name)])

    def take_array(self, name: Key, array: Array, sizes: Mapping[str, int], axis: str, at: Array) -> Array:
        """Index one independent axis of an array, wherever it occurs and is not broadcast."""
        for position, outer in enumerate(self.axes(name)):
            factors = self.factors([outer])
            broadcast = name in (PAIR_MASK, BIAS) and outer != SOURCE and array.shape[position] == 1
            if axis in factors and array.shape[position] == sizes[outer] and not broadcast:
                before, after = array.shape[:position], array.shape[position + 1 :]
                split = array.reshape(*before, *(sizes[factor] for factor in factors), *after)
                kept = np.take(split, at, position + factors.index(axis))
                array = kept.reshape(*before, sizes[outer] // sizes[axis] * len(at), *after)
        return array

    def take(self, case: Case, axis: str, at: Iterable[int]) -> Case:
        """The case with `axis` reordered, cut or repeated."""
        indices = np.fromiter(at, int)
        arrays, upstream = (
            {name: self.take_array(name, array, case.sizes, axis, indices) for name, array in group.items()}
            for group in (case.arrays, case.upstream)
        )
        sizes = self.with_products({**case.sizes, axis: len(indices)})
        return replace(case, sizes=sizes, arrays=arrays, upstream=upstream)

    def spread(self, array: Array, axes: Axes, onto: Axes) -> Array:
        """Give `array`, whose `axes` all occur in `onto` in order, unit axes for the rest."""
        return array[tuple(slice(None) if axis in axes else None for axis in onto)]

    def filled(self, case: Case, key: Key, seen: Results) -> Array:
        """A result, with zeros for a gradient that never arrived."""
        return seen[key] if key in seen else np.zeros(self.shape(key, case.sizes))
