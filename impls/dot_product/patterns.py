"""The masks that go by where a query and a key stand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False, repr=False, kw_only=True)
class Patterns:
    """Their options. Queries stand at `rows`, [T, 1], and keys at `columns`, [S]."""

    window_left: int | None = None
    window_right: int | None = None

    def patterned(self, seen: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
        """Narrows what causality lets be `seen`."""
        narrowed: NDArray[Any] = seen & self.between_the_sides(columns - rows)
        return narrowed

    def between_the_sides(self, ahead: NDArray[Any]) -> Any:
        left, right = reach_of(self.window_left), reach_of(self.window_right)
        return (-left <= ahead) & (ahead <= right)


def reach_of(side: int | None) -> float:
    return np.inf if side is None or side < 0 else side
