"""What goes into an implementation and what comes out of it, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from harness.base.expressions import evaluate
from harness.spec.precision import Array

Scalar = bool | int | float | str | None

# An array named "upstream:context" is the gradient fed into that output; "grad:keys" comes back.
UPSTREAM = "upstream:"
GRAD = "grad:"
BEFORE, AFTER = "before:", "after:"  # an argument that the call changed


@dataclass(frozen=True)
class Case:
    """One input. Float arrays are float64, holding numbers that `dtype` can represent."""

    sizes: Mapping[str, int]
    arrays: Mapping[str, Array]
    options: Mapping[str, Scalar] = field(default_factory=dict)
    dtype: str = "float32"
    seed: int = 0  # for whatever else is drawn: a permutation, parameters that have no map
    variant: str = ""  # which of a property's several demands this case makes

    @property
    def wants_gradients(self) -> bool:
        return UPSTREAM in " ".join(self.arrays)

    def option(self, name: str, default: Scalar = None) -> Any:
        """An option may be an expression over the sizes, so that it follows them as they shrink."""
        return evaluate(self.options.get(name, default), self.sizes)

    def with_arrays(self, changed: Mapping[str, Array]) -> Case:
        return replace(self, arrays={**self.arrays, **changed})

    def forward_only(self) -> Case:
        return replace(self, arrays={n: a for n, a in self.arrays.items() if not n.startswith(UPSTREAM)})


@dataclass(frozen=True)
class CallStyle:
    """How a case is run. The default is one call of a fresh module."""

    action: str = "forward"
    reuse: bool = False  # keep the last run's module and tensors, and write the new values into them
    interrupted: bool = False  # call the module on other inputs before the results are read
    inference: bool = False  # eval mode, no gradient recording
    strided: str = ""  # not contiguous: "rows" keeps the last axis dense, "all" does not
    watch: bool = False  # also say which arguments the call changed
    verbatim: bool = False  # pass arrays as they are, whatever their shape
    lists: bool = False  # pass masks and lengths as Python lists
    parameter_scale: float = 1.0  # for parameters that have no map


@dataclass(frozen=True)
class CodeError:
    """Why a run gave no usable result."""

    # It raised; it returned the wrong kind of thing, or the wrong shape; or the binding does not fit it.
    kind: Literal["raised", "returned", "misshapen", "binding"]
    message: str
    types: tuple[str, ...] = ()  # the exception's class, then its bases
    stack: tuple[tuple[str, int, str], ...] = ()  # file, line, function; outermost first


@dataclass(frozen=True)
class Observation:
    """A gradient that never arrived has no entry in `arrays`, which is not the same as zeros."""

    arrays: Mapping[str, Array] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    problem: CodeError | None = None


def base_name(name: str) -> str:
    """`keys` for `grad:keys`."""
    return name.rpartition(":")[2]
