"""What goes into an implementation, and how its results are named."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from harness.base.expressions import evaluate
from harness.spec.precision import Array

# An option's value. A table, such as `rope_scaling`, is never changed, and a copy of it goes to the code.
Scalar = bool | int | float | str | dict[str, Any] | None


def hashable(value: Scalar) -> Scalar:
    """For a set of values: a table stands there as its text."""
    return str(value) if isinstance(value, dict) else value


class Gradient(NamedTuple):
    """The name of a result that is the gradient of an input or a parameter."""

    of: str


Key = str | Gradient
# A gradient that never arrived has no entry, which is not the same as zeros.
Results = Mapping[Key, Array]


@dataclass(frozen=True, eq=False)
class Case:
    """One input. Float arrays are float64, holding numbers that `dtype` can represent."""

    sizes: Mapping[str, int]
    arrays: Mapping[str, Array]
    options: Mapping[str, Scalar] = field(default_factory=dict)
    dtype: str = "float32"
    seed: int = 0  # for whatever else is drawn: a permutation, parameters that have no map
    scenario: str = ""  # which of a check's several demands this case makes
    upstream: Mapping[str, Array] = field(default_factory=dict)  # the gradient fed into each output
    rows: Array | None = None  # the only queries for which the scores are computed; by default, all

    @property
    def settings(self) -> frozenset[tuple[str, Scalar]]:
        """The options, as a key by which cases can be counted."""
        return frozenset((name, hashable(value)) for name, value in self.options.items())

    def option(self, name: str, default: Scalar = None) -> Any:
        """An option may be an expression over the sizes, so that it follows them as they shrink."""
        value = self.options.get(name, default)
        return evaluate(value, self.sizes) if isinstance(value, str) else value

    def with_arrays(self, changed: Mapping[str, Array]) -> Case:
        return replace(self, arrays={**self.arrays, **changed})

    def with_options(self, **changed: Scalar) -> Case:
        return replace(self, options={**self.options, **changed})

    def without(self, *names: str) -> Case:
        return replace(self, arrays={name: array for name, array in self.arrays.items() if name not in names})

    def forward_only(self) -> Case:
        return replace(self, upstream={})
