"""Goes through combinations of guesses, the cheapest first."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from harness.fuzzing.drafting.roles import Choice

State = TypeVar("State")
Stage = Callable[[State], Iterable[tuple[float, State]]]  # what follows from a state, the cheapest first
_MOST_STEPS = 6000
_REPEAT = 0.7  # the cost of passing one size twice


def combinations(
    options: Sequence[Sequence[Choice]], needed: Sequence[str]
) -> Iterator[tuple[float, list[str]]]:
    """One entry for each slot. No array is passed twice, and each of `needed` is passed."""
    if not all(options):
        return
    floors = [sum(each[0].cost for each in options[at:]) for at in range(len(options) + 1)]
    order = count()
    # Each item holds the entries taken, their cost, and which choice for the next slot is to be tried.
    heap: list[tuple[float, int, tuple[str, ...], float, int]] = []

    def push(taken: tuple[str, ...], cost: float, rank: int) -> None:
        if len(taken) == len(options):
            heapq.heappush(heap, (cost, -next(order), taken, cost, 0))
        elif rank < len(options[len(taken)]):
            least = cost + options[len(taken)][rank].cost + floors[len(taken) + 1]
            heapq.heappush(heap, (least, -next(order), taken, cost, rank))

    push((), 0.0, 0)
    for _ in range(_MOST_STEPS):
        if not heap:
            return
        _, _, taken, cost, rank = heapq.heappop(heap)
        if len(taken) == len(options):
            yield cost, list(taken)
            continue
        push(taken, cost, rank + 1)
        choice, left = options[len(taken)][rank], len(options) - len(taken) - 1
        is_twice = (
            choice.array
            and "mask" not in choice.array
            and any(e.startswith(f"{choice.array}:") for e in taken)
        )
        if not is_twice and sum(each not in taken and each != choice.entry for each in needed) <= left:
            is_repeat = choice.entry in taken and choice.entry.isidentifier()
            push((*taken, choice.entry), cost + choice.cost + _REPEAT * is_repeat, 0)


def cheapest_first(
    starts: Iterable[tuple[float, State]], stages: Sequence[Stage[State]]
) -> Iterator[tuple[float, int, State]]:
    """Each state, with its cost and the number of stages behind it. Stages run only on demand."""
    order = count()
    heap: list[tuple[float, int, int, State, float, Iterator[tuple[float, State]]]] = []

    def advance(depth: int, base: float, states: Iterator[tuple[float, State]]) -> None:
        if found := next(states, None):
            heapq.heappush(heap, (base + found[0], next(order), depth, found[1], base, states))

    advance(0, 0.0, iter(starts))
    while heap:
        cost, _, depth, state, base, siblings = heapq.heappop(heap)
        yield cost, depth, state
        advance(depth, base, siblings)
        if depth < len(stages):
            advance(depth + 1, cost, iter(stages[depth](state)))
