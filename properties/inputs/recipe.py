"""The structure of a case, which Hypothesis draws, and the limits that a check puts on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from harness.spec import Capabilities, Scalar

Shape = Literal["different", "equal", "ones", "small", "long", "wide", "batch", "edges"]
Placement = Literal["right", "left", "holes"]  # where the padding goes
Rows = Literal["ragged", "padded", "single", "empty", "any"]

SMALL_SHAPES: tuple[Shape, ...] = ("different", "equal", "ones", "small")
# Error bounds are tightest on small cases, so those come up most.
_AFTER_THOSE: tuple[Shape, ...] = ("long", "different", "wide", "small", "ones", "batch", "edges")
ALL_SHAPES = SMALL_SHAPES + _AFTER_THOSE


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """A case without its numbers, which follow from `seed`. Stored cases are these, one to a line."""

    sizes: dict[str, int]
    lengths: list[int]
    seed: int
    placement: Placement = "right"
    regime: str = "unit"
    garbage: str = ""  # the magnitude of the padding's content, or "nan" or "inf"
    options: dict[str, Scalar] = {}
    dtype: str = "float32"
    scenario: str = msgspec.field(default="", name="variant")


@dataclass(frozen=True)
class InputSpace:
    """The recipes that a check is tried on."""

    shapes: tuple[Shape, ...] = ALL_SHAPES
    regimes: tuple[str, ...] = ()  # by default, the family's ordinary ones
    # ragged: no empty row. padded: and some padding. single: some row of length 1. empty: some of 0.
    rows: Rows = "ragged"
    placements: tuple[Placement, ...] = ("right", "holes", "left", "right", "holes")
    garbage: tuple[str, ...] = ("",)
    # "also": the check takes gradients too, unless the code's backward pass is known not to run.
    gradients: Literal["no", "also", "yes"] = "no"
    dtypes: tuple[str, ...] = ()  # by default, the subject's main one
    scenarios: tuple[str, ...] = ("",)
    least: Mapping[str, int] = field(default_factory=dict)  # sizes
    options: Mapping[str, Callable[[Scalar], bool]] = field(default_factory=dict)  # the values it can use
    sparse_pairs: bool = False  # most cases have a pair mask that hides whole tiles, if the code takes one
    shrink: Literal["nothing", "sizes", "values"] = "values"
    large: bool = False  # real sizes, whose recipes are of another kind. Only `gradients` applies to them

    @property
    def allows_empty_rows(self) -> bool:
        return self.rows in ("empty", "any")

    def options_for(self, capabilities: Capabilities) -> dict[str, tuple[Scalar, ...]]:
        return {
            name: tuple(filter(self.options[name], values)) if name in self.options else values
            for name, values in capabilities.options.items()
        }

    def dtypes_for(self, capabilities: Capabilities) -> tuple[str, ...]:
        return tuple(d for d in self.dtypes or capabilities.dtypes[:1] if d in capabilities.dtypes)


SMALL = InputSpace(shapes=SMALL_SHAPES, regimes=("unit",))
