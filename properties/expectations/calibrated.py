"""The allowance at real sizes, which is measured on right runs. docs/kernels.md explains it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.spec import JUDGED_AS, QUERIES, SOURCE, WEIGHTS, Array, Gradient, Key, Precision, Signature
from harness.spec.estimates import (
    CoarseShiftVariance,
    FusedRun,
    RecomputedVariance,
    StepwiseRun,
    Variance,
    stored,
)
from harness.spec.formula import Formula
from harness.spec.large_case import LargeCase
from harness.spec.precision import SINGLE

# An error that averages n independent ones may be STEADY + CHANCE / sqrt(n) times that of a right run.
STEADY, CHANCE = 1.5, 4.5


@dataclass(frozen=True)
class RowAllowance:
    """The truth of one result's sampled rows, and for each row the RMS error that right code may have."""

    truth: Array  # a row is its last axis
    right_error: Array  # of the least precise right run
    kernel_error: Array  # of a right fused kernel, to say how precise the code is
    draws: Array | float = 1.0  # the independent errors that each row's error averages
    queries: int = 1  # how many of one head's rows err independently. With 1, rows are judged only singly

    @classmethod
    def measured(
        cls,
        truth: Array,
        runs: Sequence[Array],
        variance: Array | float = 0.0,
        draws: Array | float = 1.0,
        queries: int = 1,
    ) -> "RowAllowance":
        """From right runs, a kernel's first. `variance`, of each element, guards against their luck."""
        errors = [rms(run - truth) for run in runs]
        expected = np.sqrt(np.broadcast_to(variance, truth.shape).mean(-1))
        # Right code may skip what float32 could not add to the rest, such as a weight of 1e-12.
        negligible = SINGLE.unit * rms(truth.ravel()) + SINGLE.tiny
        return cls(truth, np.maximum(np.max([*errors, expected], 0), negligible), errors[0], draws, queries)

    @property
    def limit(self) -> Array:
        """The RMS error that each row may have."""
        limit: Array = self.right_error * _factor(self.draws)
        return limit

    def errors(self, got: Array) -> Array:
        """Of each row. NaN is infinitely wrong."""
        return np.nan_to_num(rms(got.reshape(self.truth.shape) - self.truth), nan=np.inf, posinf=np.inf)

    def row_shares(self, got: Array) -> Array:
        """How much of its allowance each row uses. Above 1 it is wrong."""
        shares: Array = self.errors(got) / self.limit
        return shares

    def head_shares(self, got: Array) -> Array:
        """The same for each head's rows together, in which chance averages out and a small bias shows."""
        live = self._live
        count = np.maximum(live.sum(-1), 1)
        ratios = np.where(live, self.errors(got) / self.right_error, 0)
        shares: Array = np.sqrt((ratios**2).sum(-1) / count) / _factor(np.minimum(count, self.queries))
        return shares

    def share(self, got: Array) -> float:
        return float(max(self.row_shares(got).max(), self.head_shares(got).max()))

    def is_exceeded_by_most(self, got: Array) -> bool:
        """Whether the error is widespread: the median row's is more than a right run's."""
        return bool(self._live.any() and np.median((self.errors(got) / self.right_error)[self._live]) > 1)

    def beside_a_kernel(self, got: Array) -> float | None:
        """The median row's error, as a multiple of a right kernel's."""
        telling = self._live & (self.kernel_error > 0)
        return (
            float(np.median(self.errors(got)[telling] / self.kernel_error[telling]))
            if telling.any()
            else None
        )

    @cached_property
    def _live(self) -> Array:
        live: Array = self.right_error > 2 * SINGLE.unit * rms(self.truth.ravel()) + SINGLE.tiny
        return live


# The calibrated Expectation. Any source of truth will do that answers for each output and gradient.
Calibrated = Callable[[LargeCase], Mapping[Key, RowAllowance]]


@dataclass(frozen=True)
class CalibratedFormula:
    """Runs the family's blocks on the sampled rows: in float64, and in each way that right code rounds."""

    formula: Formula
    precision: Callable[[str], Precision] = JUDGED_AS.__getitem__  # of a dtype
    coarse_shift: bool = False  # also admit a softmax that is written out in half precision, under autograd

    def __call__(self, case: LargeCase) -> dict[Key, RowAllowance]:
        signature, precision = self.formula.signature, self.precision(case.dtype)
        sampled = case.at_rows()

        def answers(kind: type[FusedRun | Variance]) -> dict[Key, tuple[Array, Array]]:
            p = self.formula.run(sampled, precision, kind)
            if issubclass(kind, Variance):
                draws.append(_keys_that_count(p.values[WEIGHTS].value, p.values["v"].value))
            balls = self.formula.answers(p, signature.outputs)
            for key in (key for key in balls if isinstance(key, Gradient)):
                balls[key] = balls[key].moved(lambda whole, key=key: case.sample(signature, key, whole))  # type: ignore[misc]
            return {key: (as_rows(signature, key, b.value), b.radius) for key, b in balls.items()}

        draws: list[Array] = []
        backward = CoarseShiftVariance if self.coarse_shift else RecomputedVariance
        truths = answers(backward if case.upstream else Variance)
        runs = [answers(kind) for kind in (FusedRun, StepwiseRun)[: 2 if precision.storage else 1]]
        allowances = {}
        for key, (truth, variance) in truths.items():
            by_head = draws[0] if signature.axes(key)[:2] == ("B", "H") else draws[0].min(1)
            allowances[key] = RowAllowance.measured(
                truth,
                [stored(run[key][0], precision) for run in runs],
                as_rows(signature, key, variance) if variance.ndim else 0.0,
                np.minimum(by_head, truth.shape[-1]) if key in signature.outputs and key != WEIGHTS else 1.0,
                len(case.rows) if case.judged_along(signature, key) else 1,
            )
        return allowances


def as_rows(signature: Signature, key: Key, array: Array) -> Array:
    """With at least one axis of rows. A number for each query, such as a log-sum-exp, is a row by itself."""
    axes = signature.axes(key)
    if axes[-1] == QUERIES or (axes[-1] == SOURCE and QUERIES not in axes):
        return array[..., None]
    return np.atleast_2d(array)


def rms(array: Array) -> Array:
    """Along the last axis."""
    size: Array = np.sqrt(np.einsum("...i,...i->...", array, array, dtype=np.float64) / array.shape[-1])
    return size


def _factor(draws: Array | float) -> Array:
    factor: Array = STEADY + CHANCE / np.sqrt(draws)
    return factor


def _keys_that_count(weights: Array, values: Array) -> Array:
    """[B, H, rows]: how many keys share a row's error, each by its squared weight and value."""
    sizes = np.repeat(rms(values) ** 2, weights.shape[1] // values.shape[1], 1)
    terms = weights**2 * sizes[:, :, None]
    keys = terms.sum(-1) ** 2 / np.maximum((terms**2).sum(-1), 1e-300)
    draws: Array = 1 / (1 / np.maximum(keys, 1) + 1 / values.shape[-1])
    return np.maximum(draws, 1)
