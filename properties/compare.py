"""Compares results with what was expected, and words the first difference."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from harness.calling.subject import Observation
from harness.properties.conclusive import could_hide_a_fault, suspect_error
from harness.properties.labels import element, label
from harness.spec import Array, Capabilities, Gradient, Key, Results
from harness.spec.ball import RADII_ALLOWED
from harness.spec.formula import Balls

CHANGED_ARGUMENT = "the call changed its argument"


class Comparer:
    """Each method calls `fail` with a message, the array's key, and what was expected and got."""

    def __init__(
        self, capabilities: Capabilities, fail: Callable[[str, Key, Array | None, Array | None], NoReturn]
    ) -> None:
        self._capabilities, self._fail = capabilities, fail
        self.worst = 0.0  # the largest error that passed, in radii
        # At real sizes: a dtype, whether it is a gradient, and its error as a multiple of a right kernel's.
        self.precision: list[tuple[str, bool, float]] = []
        self.inconclusive = self.conclusive = 0  # comparisons, by whether the bound could hide a fault
        self.suspect = 0.0  # the largest error that passed and is more than rounding, relative to its row

    def close(self, expected: Balls, seen: Results, when: str = "") -> None:
        """Each array lies within its bound."""
        for key, ball in expected.items():
            got = seen.get(key)
            distance = ball.distance(np.zeros(()) if got is None else got)
            worst = float(distance.max(initial=0))
            if worst and could_hide_a_fault(ball):  # an exact match makes no use of the allowance
                self.inconclusive += 1
            else:
                self.conclusive += 1
            if worst <= RADII_ALLOWED:
                self.worst = max(self.worst, worst)
                peers = expected.values() if isinstance(key, Gradient) else [ball]
                error_share = suspect_error(ball, np.zeros(()) if got is None else got, peers)
                self.suspect = max(self.suspect, error_share)
            elif got is None:
                name = label(self._capabilities, key.of if isinstance(key, Gradient) else key)
                self._fail(f"{when}no gradient reaches {name}", key, ball.value, None)
            else:
                # Of the elements that are out of bounds, the one that a reader will see first.
                error = np.nan_to_num(np.abs(got - ball.value), nan=np.inf)
                at = int(np.where(distance > RADII_ALLOWED, error, -1).argmax())
                self._differs(key, ball.value, got, at, when)

    def equal(self, key: Key, expected: Array, got: Array, when: str = "") -> None:
        """Equal as numbers: zeros of either sign are the same, and NaN equals nothing."""
        if not (same := expected == got).all():
            expected = np.broadcast_to(expected, got.shape)
            self._differs(key, expected, got, int(same.argmin()), when, "exactly ")

    def zero(self, key: Key, got: Array, where: Array, when: str = "") -> None:
        if ((got != 0) & where).any():
            elsewhere = np.nan_to_num(got)
            self.equal(key, np.where(where, 0, elsewhere), np.where(where, got, elsewhere), when)

    def unchanged(self, seen: Observation) -> None:
        """A watched call left its arguments as they were."""
        for name, (before, after) in seen.changed.items():
            self._fail(f"{CHANGED_ARGUMENT} `{name}`", f"`{name}` after the call", before, after)

    def finite(self, seen: Results, when: str = "") -> None:
        for key, got in seen.items():
            if not (finite := np.isfinite(got)).all():
                at = int(finite.argmin())
                place = element(self._capabilities, key, got, at)
                self._fail(f"{when}{place} is {got.flat[at]}", key, None, got)

    def _differs(self, key: Key, expected: Array, got: Array, at: int, when: str, how: str = "") -> NoReturn:
        expected = expected != 0 if got.dtype == bool and np.isin(expected, (0, 1)).all() else expected
        pair = [array.flat[at].item() for array in (got, expected)]
        digits = next((n for n in range(4, 17) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 4)
        mine, wanted = (str(x) if isinstance(x, bool) else f"{x + 0.0:.{digits}g}" for x in pair)
        place = element(self._capabilities, key, got, at)
        self._fail(f"{when}{place} is {mine}, and should be {how}{wanted}", key, expected, got)
