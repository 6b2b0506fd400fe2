"""One trait of one layer, in a form that can be compared with another layer's."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import eq
from typing import Any

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.formula import LayerFormula


@dataclass(frozen=True)
class Reading:
    """One trait of one layer."""

    value: Any
    text: str  # completes "It has ..."
    usual: bool = True  # decides between as many layers on each side
    same: Callable[[Any, Any], bool] = eq
    among: Any = None  # only readings that have the same are compared


Read = Callable[[LayerFormula, LayerConfig], Reading | None]


def has(value: bool, text: str, usual: bool | None = True, among: Any = None) -> Reading:
    """Of something that a layer has or lacks. With `usual` None, neither is more usual."""
    return Reading(value, text if value else f"no {text}", usual in (None, value), among=among)
