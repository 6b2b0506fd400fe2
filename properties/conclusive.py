"""Whether a comparison that passed shows anything. In a narrow format the allowance can cover a fault."""

from collections.abc import Iterable

import numpy as np

from harness.spec import Array
from harness.spec.ball import RADII_ALLOWED, Ball

WIDE = 0.25  # an allowance, as a share of its row's size
SUSPECT = 8  # roundings of a row's size. Right code seldom errs by as much
_ENOUGH = 16  # elements, for an array's size to be more than chance


def could_hide_a_fault(ball: Ball) -> bool:
    """Whether the allowance is wide in most rows. Each is measured by its own size, not the largest one's."""
    if not ball.precision.storage:
        return False
    allowance = RADII_ALLOWED * _row_sizes(np.broadcast_to(ball.radius, ball.value.shape))
    wide = allowance > WIDE * _row_sizes(ball.value)
    return bool(2 * wide.sum() > (allowance > 0).sum())


def suspect_error(ball: Ball, got: Array, peers: Iterable[Ball]) -> float:
    """The largest error of a row, as a share of its size, if that is more than rounding usually gives.

    A row that cancels is measured by the largest of `peers`.
    """
    if not ball.precision.storage or ball.value.size < _ENOUGH:
        return 0.0
    least = max(float(_row_sizes(peer.value.ravel())) for peer in peers)
    size = np.maximum(_row_sizes(ball.value), max(least, ball.precision.tiny / ball.precision.storage))
    share = float((_row_sizes(got - ball.value) / size).max())
    return share if share > SUSPECT * ball.precision.storage else 0.0


def _row_sizes(array: Array) -> Array:
    """Root mean squares along the last axis."""
    rows = np.atleast_1d(np.nan_to_num(array, posinf=0, neginf=0))
    sizes: Array = np.sqrt(np.square(rows).sum(-1) / max(1, rows.shape[-1]))
    return sizes
