"""The PCG32 generator (XSH RR): a 64-bit linear congruential state with a scrambled 32-bit output."""

from __future__ import annotations

import copy
import zlib
from collections.abc import MutableSequence, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MULTIPLIER = 6364136223846793005
_LOW_64 = 2**64 - 1
_LOW_32 = 2**32 - 1


@cache
def _jumps(log_size: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """After i steps the state is `powers[i] * state + sums[i] * increment`; uint64 wraps as needed."""
    factors = np.full(2**log_size, _MULTIPLIER, dtype=np.uint64)
    factors[0] = 1
    powers = np.cumprod(factors, dtype=np.uint64)
    return powers, np.cumsum(powers, dtype=np.uint64) - powers


@lru_cache(maxsize=256)  # modules are built again and again from the same default generator
def _block(state: int, increment: int, n: int) -> tuple[int, NDArray[np.float64]]:
    """The state after n draws, and the draws."""
    powers, sums = _jumps(n.bit_length())
    states = powers[: n + 1] * state + sums[: n + 1] * increment
    words, turns = ((states[:n] >> 18 ^ states[:n]) >> 27) & _LOW_32, states[:n] >> 59
    return int(states[n]), ((words >> turns | words << 32 - turns) & _LOW_32) / 2.0**32


class PCG32:
    def __init__(self, seed: int, seq: int = 54) -> None:
        self._seed = int(seed)
        self._increment = (2 * int(seq) + 1) & _LOW_64
        self._state = ((self._seed + self._increment) * _MULTIPLIER + self._increment) & _LOW_64

    def next_u32(self) -> int:
        state = self._state
        self._state = (state * _MULTIPLIER + self._increment) & _LOW_64
        word, turn = ((state >> 18 ^ state) >> 27) & _LOW_32, state >> 59
        return (word >> turn | word << 32 - turn) & _LOW_32

    def uniform(self) -> float:
        """A float in [0, 1)."""
        return self.next_u32() / 2**32

    def uniforms(self, n: int) -> NDArray[np.float64]:
        """What `n` calls of `uniform` would give, computed at once."""
        if n < 0:
            raise ValueError(f"cannot draw {n} numbers")
        self._state, draws = _block(self._state, self._increment, int(n))
        return draws.copy()

    def below(self, n: int) -> int:
        """An integer in [0, n), each equally likely."""
        if not 1 <= n <= 2**32:
            raise ValueError(f"n must be between 1 and 2**32, got {n}")
        uneven = 2**32 % n  # these few outputs would favour the small results
        while (word := self.next_u32()) < uneven:
            pass
        return word % n

    def substream(self, purpose: str) -> PCG32:
        """A separate generator for a named purpose, whatever this one has drawn so far."""
        return PCG32(self._seed, self._increment << 32 ^ zlib.crc32(purpose.encode()))

    def shuffle(self, xs: MutableSequence[Any] | NDArray[Any]) -> None:
        """Puts `xs` in a random order, in place (Fisher-Yates, from the end)."""
        order = list(range(len(xs)))
        for last in range(len(order) - 1, 0, -1):
            other = self.below(last + 1)
            order[last], order[other] = order[other], order[last]
        items = copy.copy(xs)  # an array's rows are views, so swapping them in place would repeat one
        for position, source in enumerate(order):
            xs[position] = items[source]

    def state(self) -> tuple[int, int]:
        """The state and the increment, from which `set_state` repeats the draws that follow."""
        return self._state, self._increment

    def set_state(self, s: Sequence[int]) -> None:
        state, increment = map(int, s)
        if not (0 <= state <= _LOW_64 and 0 <= increment <= _LOW_64 and increment % 2):
            raise ValueError(f"{s} is not a state: it has two 64-bit numbers, the second one odd")
        self._state, self._increment = state, increment
