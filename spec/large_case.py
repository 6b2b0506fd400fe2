"""A case at real sizes: its recipe, its arrays in a compact form, and the rows that are judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harness.spec.case import Case, Gradient, Key, Scalar
from harness.spec.precision import Array
from harness.spec.signature import BIAS, PAIR_MASK, QUERIES, SOURCE, Signature

Strides = Literal["", "rows", "all", "odd", "far"]
Padding = Literal["", "right", "left", "holes"]


class LargeRecipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a large case is made from. A counterexample stores it, so the same one must give the same."""

    sizes: dict[str, Annotated[int, msgspec.Meta(ge=1)]]
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    dtype: str = "float32"
    options: dict[str, Scalar] = {}
    regime: str = "unit"
    padding: Padding = ""
    pairs: tuple[str, ...] = ()  # which of the pair mask and the bias it has
    strided: Strides = ""
    gradients: bool = False
    scenario: str = ""
    rows: tuple[int, ...] = ()  # queries to sample besides the usual ones; negative ones count from the end


@dataclass(frozen=True)
class CompactArray:
    """An array in which each row is a slice of one pool of numbers, so it costs one integer a row."""

    pool: Array
    starts: Array  # of each row in the pool; it has every axis of the array but the last
    width: int

    @classmethod
    def of_rows(cls, table: Array, which: Array) -> Self:
        """`table[which]`, for a table of a few distinct rows."""
        return cls(table.ravel(), which * table.shape[-1], table.shape[-1])

    def dense(self) -> Array:
        dense: Array = sliding_window_view(self.pool, self.width)[self.starts]
        return dense


@dataclass(frozen=True, eq=False, kw_only=True)
class LargeCase(Case):
    """`arrays` holds only the small ones, and `upstream` only `rows`: no other row is fed a gradient."""

    rows: Array
    compact: Mapping[str, CompactArray] = field(default_factory=dict)
    positions: Array  # the keys whose gradients are judged
    recipe: LargeRecipe | None = None  # a worker is not told it
    seconds: float = 0.0  # that a call may take, if that is more than the usual limit

    def with_compact(self, changed: Mapping[str, CompactArray]) -> Self:
        return replace(self, compact={**self.compact, **changed})

    def whole(self, signature: Signature) -> Case:
        """As the code gets it. A pair mask or a bias makes this grow with the square of the length."""
        upstream = {}
        for name, fed in self.upstream.items():
            upstream[name] = np.zeros(signature.shape(name, self.sizes), fed.dtype)
            upstream[name][self._index(signature, name)] = fed
        arrays = {name: array.dense() for name, array in self.compact.items()}
        return replace(self._plain(arrays), upstream=upstream, rows=None)

    def at_rows(self, inputs: bool = True) -> Case:
        """As the formula needs it: the pair mask and the bias hold only `rows`."""
        arrays = {}
        for name, array in self.compact.items():
            if name in (PAIR_MASK, BIAS):
                arrays[name] = replace(array, starts=array.starts[..., self.rows]).dense()
            elif inputs:
                arrays[name] = array.dense()
        return self._plain(arrays)

    def judged_along(self, signature: Signature, key: Key) -> tuple[int, Array] | None:
        """The axis of a result of which only a sample is judged, and that sample."""
        axes = signature.axes(key) if key in signature else ()
        if (axis := next((axis for axis in (QUERIES, SOURCE) if axis in axes), None)) is None:
            return None
        by_key = isinstance(key, Gradient) and axis == SOURCE
        return axes.index(axis), self.positions if by_key else self.rows

    def sample(self, signature: Signature, key: Key, whole: Array) -> Array:
        """The part of a result that is judged."""
        return whole[self._index(signature, key)]

    def _index(self, signature: Signature, key: Key) -> tuple[slice | Array, ...]:
        along = self.judged_along(signature, key)
        return (*[slice(None)] * along[0], along[1]) if along else ()

    def _plain(self, arrays: Mapping[str, Array]) -> Case:
        return Case(**{each.name: getattr(self, each.name) for each in fields(Case)}).with_arrays(arrays)
