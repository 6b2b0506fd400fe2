"""The states of linear attention, and how far rounding moves them in a recurrent or a chunked form.

Ball arithmetic on the recurrence would grow exponentially under the delta rule, since |I - beta k k^T| is no
contraction though I - beta k k^T is. So the steps' errors are added in squares, and fade with the state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.spec.ball import Ball
from harness.spec.precision import Array

_UNITS_A_STEP = 16  # enough for the worst case of a running sum of a thousand terms
_ROUNDINGS_A_STEP = 3  # the decay, its product with the state, and the sum


@dataclass(frozen=True)
class Recurrence:
    """state[i] = (I - beta k k^T) exp(gate) state[i - 1] + write[i], with the i-th token's beta, k and gate.

    States and writes are [B, H, 1 + S, D, Dv]. The first write is the initial state.
    """

    gates: Array  # [B, H, S, D or 1]
    keys: Ball  # [B, H, S, D]
    beta: Array | None  # [B, H, S, Dv]

    def states(self, writes: Ball) -> Ball:
        decay = np.exp(self.gates)[..., None]
        tokens = range(decay.shape[2])
        return self._scan(writes, tokens, lambda t, state: self._erased(t, decay[:, :, t] * state))

    def gradients(self, fed: Ball) -> Ball:
        """Of every state, from what reaches each one directly."""
        decay, backwards = np.exp(self.gates)[..., None], np.s_[:, :, ::-1]
        tokens = range(decay.shape[2])[::-1]
        return self._scan(fed[backwards], tokens, lambda t, d: decay[:, :, t] * self._erased(t, d))[backwards]

    def _erased(self, token: int, state: Array) -> Array:
        if self.beta is None:
            return state
        key = self.keys.value[:, :, token, :, None]
        erased: Array = state - self.beta[:, :, token, None] * key * (key.mT @ state)
        return erased

    def _scan(self, writes: Ball, tokens: Sequence[int], carried: Callable[[int, Array], Array]) -> Ball:
        value = writes.value.copy()
        for at, token in enumerate(tokens):
            value[:, :, at + 1] += carried(token, value[:, :, at])
        fading, relative = (
            np.exp(2 * self.gates[:, :, tokens, :, None]),
            self._relative_errors()[:, :, tokens],
        )
        if self.beta is not None:  # the delta rule moves errors from channel to channel
            fading = fading.max(3, keepdims=True)
        variance = writes.radius**2 + writes.precision.tiny**2
        squares = fading * value[:, :, :-1] ** 2 + writes.value[:, :, 1:] ** 2
        variance[:, :, 1:] += relative[..., None] ** 2 * squares
        if self.beta is not None:
            variance += variance.mean(3, keepdims=True)
        for at in range(len(tokens)):
            variance[:, :, at + 1] += fading[:, :, at] * variance[:, :, at]
        return Ball(value, np.sqrt(variance), writes.precision)

    def _relative_errors(self) -> Array:
        """Of each step. A chunked form gets a decay from the difference of two running sums of the gates."""
        precision, keys = self.keys.precision, self.keys
        step = _UNITS_A_STEP * precision.unit + precision.storage
        relative: Array = step * np.hypot(_ROUNDINGS_A_STEP, np.abs(self.gates).cumsum(2))
        if self.beta is not None:
            moved = (np.abs(keys.value) * keys.radius).sum(-1, keepdims=True)
            relative = relative + 2 * self.beta.max(-1, keepdims=True) * moved
        return relative
