"""Lets the judge work on one trial while the worker answers another, with checks that read as plain code.

Two lanes take strict turns, so the worker gets the same calls in the same order in every run.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")


class _Lane(greenlet):
    """One of the two interleaved series of trials."""

    number = 0


def in_lanes(work: Callable[[T], object], items: Iterable[T], interleaved: bool = True) -> None:
    waiting = iter(items)

    def drain() -> None:
        for item in waiting:
            work(item)

    lanes = [_Lane(drain), _Lane(drain)]
    lanes[1].number = 1
    lanes = lanes if interleaved else lanes[:1]
    while lanes := [lane for lane in lanes if not lane.dead]:
        for lane in lanes:
            lane.switch()


def lane_number() -> int:
    return lane.number if isinstance(lane := getcurrent(), _Lane) else 0


def give_way() -> None:
    """Call it between sending a request and reading the reply."""
    if isinstance(lane := getcurrent(), _Lane) and lane.parent is not None:
        lane.parent.switch()
