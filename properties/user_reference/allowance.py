"""Measures how far right code may lie from a reference whose formula nobody has told us."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from harness.calling.subject import Request
from harness.properties.expectations.calibrated import RowAllowance, as_rows, rms
from harness.properties.user_reference.runs import ReferenceRuns, in_dtype
from harness.spec import HALF_DTYPES, JUDGED_AS, QUERIES, SOURCE, Array, Capabilities, Case, Gradient, Key
from harness.spec.block import Random
from harness.spec.large_case import CompactArray, LargeCase

# Inputs move by this many roundings, and the change in a result is divided by it. A smooth result changes as
# by one rounding, and a jump that a rounding could reach, as in a top-k or at a ReLU's kink, is sure to show.
STRETCH = 4.0
OPERATIONS = 16  # float32 roundings, for an exp, a division and the like. A sum adds the root of its length
PAIRS, LARGE_PAIRS = (1, 2, 3), (1, 1, 2)  # of opposite perturbations, in each further round
MOST_OWN_ERROR = 8.0  # times what perturbations give. Beyond it the reference's own rounding proves nothing
# One row may hang on the rounding of a large intermediate, such as a score less log(S). No input shows that,
# nor does a reference that widens its inputs. Many rows together get no such margin.
ONE_ROW_IN_HALF = 3.0
_ROW_GAINS = 4  # of a compact array
_NEAR_ZERO = 2.0**-12  # times a step, by which a zero moves


class Measurement:
    """The reference's answer to one case, and an allowance that grows with each run that is added."""

    def __init__(self, runs: ReferenceRuns, capabilities: Capabilities, case: Case, request: Request) -> None:
        self._runs, self._signature, self._request = runs, capabilities.signature, request
        self.case, self.seen = case, runs.truth(case, request)
        self.precision = precision = capabilities.precision(case.dtype)
        self._root = max(case.sizes.values()) ** 0.5
        self.step = precision.storage + precision.unit * (OPERATIONS + self._root)
        whole = {key: self.rows(key, array) for key, array in self.seen.results.items()}
        self.judged = {key: np.isfinite(rows) for key, rows in whole.items()}  # elements
        self.truth = {key: np.where(self.judged[key], rows, 0.0) for key, rows in whole.items()}
        self._floor = {key: self._one_rounding(key) for key in whole}
        self.spread: dict[Key, Array] = {}  # of each row, over the perturbed runs
        self.own: dict[Key, Array] = {}  # each row's error in the reference's run in the case's dtype
        self._random = Random(case.seed)

    def rows(self, key: Key, array: Array) -> Array:
        array = np.asarray(array, np.float64)
        return as_rows(self._signature, key, array) if self._axes(key) else np.atleast_2d(array)

    def rounds(self) -> Iterator[int]:
        """Adds runs between its items. The first comes with none, since most right results need none."""
        yield 0
        for number, pairs in enumerate(LARGE_PAIRS if isinstance(self.case, LargeCase) else PAIRS, 1):
            if number == 1:
                self.run_in_own_dtype()
            for _ in range(pairs):
                self._perturb()
            yield number

    def run_in_own_dtype(self) -> None:
        dtype = "float32" if self.case.dtype == "float64" else self.case.dtype
        if not self.own and dtype in self._runs.dtypes[1:]:
            self.own = self._errors(in_dtype(self.case, dtype))

    def allowance(self, key: Key, trusting: bool = False) -> RowAllowance:
        """`trusting` admits all of the reference's own error, however much precision it loses."""
        truth = self.truth[key]
        error = np.maximum(self._floor[key], self.spread.get(key, 0.0))
        own = self.own.get(key, np.zeros(error.shape))
        error = np.maximum(error, own if trusting else np.minimum(own, MOST_OWN_ERROR * error))
        # In a small case the rows share their few roundings.
        is_sampled = isinstance(self.case, LargeCase) and self._along(key)
        is_half = self.case.dtype in HALF_DTYPES
        if not is_sampled:
            return RowAllowance(truth, error * (ONE_ROW_IN_HALF if is_half else 1), own)
        return RowAllowance(truth, error, own, ONE_ROW_IN_HALF**-2 if is_half else 1.0, truth.shape[-2])

    def _perturb(self) -> None:
        """float32 is exact beside half precision, and quicker."""
        is_half = self.case.dtype in HALF_DTYPES
        case = in_dtype(self.case, "float32" if is_half else self._runs.dtypes[0])
        seed = self._random.randint(2**31)
        for sign in (1, -1):
            moved = perturbed(case, sign * STRETCH * self.step, Random(seed))
            for key, error in self._errors(moved).items():
                self.spread[key] = np.maximum(self.spread.get(key, 0.0), error / STRETCH)

    def _errors(self, case: Case) -> dict[Key, Array]:
        """Of each row. One that is not finite is infinitely wrong."""
        errors = {}
        for key, array in self._runs.run(case, self._request).results.items():
            if key in self.truth:
                difference = np.where(self.judged[key], self.rows(key, array) - self.truth[key], 0)
                errors[key] = np.nan_to_num(rms(difference), nan=np.inf, posinf=np.inf)
        return errors

    def _one_rounding(self, key: Key) -> Array:
        size = rms(self.truth[key])
        if isinstance(key, Gradient):
            size = np.maximum(size, self._cancelled(key) * self._largest_input())
        negligible = JUDGED_AS["float32"].unit * rms(self.truth[key].ravel())
        floor: Array = self.step * size + negligible + self.precision.tiny * self._root
        return floor

    def _cancelled(self, key: Gradient) -> Array | float:
        """How large the terms of a gradient may be. With one key they cancel, whatever the inputs are.

        No perturbation shows that, so the other results stand for them: in a large case, the same row's.
        """
        along, shape = self._along(key), self.truth[key].shape[:-1]
        sizes = {other: rms(rows) for other, rows in self.truth.items() if rows.shape[-1] > 1 or not along}
        if along and isinstance(self.case, LargeCase):
            alike = [size for k, size in sizes.items() if self._along(k) == along and size.shape == shape]
            largest: Array = np.max([np.zeros(shape), *alike], 0)
            return largest
        peers = (k for k in self.truth if isinstance(k, Gradient) and (self._along(k) or not along))
        return max(float(rms(self.truth[k]).max()) for k in peers)

    def _largest_input(self) -> float:
        compact = self.case.compact if isinstance(self.case, LargeCase) else {}
        arrays = {**self.case.arrays, **{name: array.pool for name, array in compact.items()}}
        inputs = (np.nan_to_num(a) for name, a in arrays.items() if name in self._signature.inputs)
        return max([1.0, *(float(rms(array.ravel())) for array in inputs)])

    def _axes(self, key: Key) -> tuple[str, ...]:
        return self._signature.axes(key) if key in self._signature else ()

    def _along(self, key: Key) -> str:
        return next((axis for axis in (QUERIES, SOURCE) if axis in self._axes(key)), "")


def perturbed(case: Case, step: float, random: Random) -> Case:
    """Each number moves by up to `step` of itself, as if it were rounded, and each row does as a whole.

    The rows' moves stand for the rounding of what is made of whole rows: a score, a weight, a norm.
    """

    def gains(shape: tuple[int, ...]) -> Array:
        return np.asarray(1 + step * random.uniform(-1, 1, shape))

    def moved(array: Array) -> Array:
        rows = gains((*array.shape[:-1], 1)[: array.ndim])
        each = gains(array.shape)
        result: Array = np.where(array == 0, (each - 1) * _NEAR_ZERO, array * each * rows)
        return result

    def moved_compact(array: CompactArray) -> CompactArray:
        pools = np.outer(
            1 + step * np.linspace(-0.75, 0.75, _ROW_GAINS), array.pool * gains(array.pool.shape)
        )
        starts = array.starts + len(array.pool) * random.randint(_ROW_GAINS, size=array.starts.shape)
        return CompactArray(pools.ravel(), starts, array.width)

    case = case.with_arrays({name: moved(a) for name, a in case.arrays.items() if a.dtype.kind == "f"})
    case = replace(case, upstream={name: a * gains(a.shape) for name, a in case.upstream.items()})
    if isinstance(case, LargeCase):
        floats = {name: a for name, a in case.compact.items() if a.pool.dtype.kind == "f"}
        return case.with_compact({name: moved_compact(array) for name, array in floats.items()})
    return case
