"""Compares the results of the code with those of the user's reference."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from harness.calling.subject import Forward, Observation, Request
from harness.properties.checks.real_sizes import match_rows, row_name
from harness.properties.conclusive import WIDE
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.expectations.calibrated import RowAllowance, rms
from harness.properties.labels import label
from harness.properties.lost_precision import COARSEST
from harness.properties.user_reference.allowance import Measurement, perturbed
from harness.properties.user_reference.runs import ReferenceRuns
from harness.spec import QUERIES, SOURCE, Array, Case, Gradient, Key, Results, rounded
from harness.spec.ball import RADII_ALLOWED, Ball
from harness.spec.block import Random
from harness.spec.large_case import LargeCase
from harness.spec.precision import LARGEST

CLEAR = 0.6  # of the allowance. Below it, no further run of the reference is needed
ILL_CONDITIONED = 32  # roundings of a result, for one rounding of the inputs
FEW_PAIRS = 1 << 20  # of a query and a key: a run in half precision is then cheap on any CPU
_NUDGE, _NUDGES = 2.0**-6, 3  # enough to change every rounding, and little else
_REPEATED = (0.4, 2.5)  # the share of a fault's error that comes again after a nudge
_JUMP = 8  # roundings of a row, for one of the inputs
_SUSPECT_ROWS = 4


@dataclass(frozen=True)
class ReferenceJudge:
    """Takes the place of the formula."""

    runs: ReferenceRuns

    def match(
        self, ctx: CheckContext, case: Case, seen: Results, keys: Iterable[Key], when: str = ""
    ) -> None:
        """`seen` is what the context's latest run gave."""
        self.judge(ctx, self.measure(ctx, case, ctx.last_request), seen, keys, when)

    def measure(self, ctx: CheckContext, case: Case, request: Request) -> Measurement:
        """How the arrays lie in memory is no part of the truth."""
        if type(request) is Forward:
            request = Forward(
                parameter_scale=request.parameter_scale, absent=request.absent, leave_out=request.leave_out
            )
        return Measurement(self.runs, ctx.capabilities, case, request)

    def judge(
        self, ctx: CheckContext, measured: Measurement, seen: Results, keys: Iterable[Key], when: str = ""
    ) -> None:
        case, keys = measured.case, self._answered(ctx, measured, list(keys))
        got = {key: _rows_of(measured, key, seen) for key in keys}
        is_large = isinstance(case, LargeCase)
        if is_large and prod(case.sizes[axis] for axis in ctx.signature.largest) <= FEW_PAIRS:
            measured.run_in_own_dtype()  # to say how precise the code is
        for number in measured.rounds():
            allowances = {key: measured.allowance(key) for key in keys}
            share = max(allowances[key].share(got[key]) for key in keys)
            is_plainly_wrong = any(np.median(allowances[k].row_shares(got[k])) > COARSEST for k in keys)
            if share <= CLEAR or (number and is_large and (is_plainly_wrong or not self.runs.searching)):
                break
        # A gradient that is only missing is a hazard, which must hide no fault.
        for key in sorted(keys, key=lambda key: key not in seen):
            if (share := allowances[key].share(got[key])) <= 1:
                self._count(ctx, measured, key, allowances[key], got[key])
                ctx.compare.worst = max(ctx.compare.worst, share * RADII_ALLOWED)
            elif self._is_as_coarse(measured, key, got[key]) or (
                key in seen and self._is_noise(ctx, measured, key, got[key])
            ):
                ctx.compare.inconclusive += 1
            else:
                self._fail(ctx, measured, key, seen, when)

    def look_at_every_row(self, ctx: CheckContext, measured: Measurement, seen: Observation) -> list[int]:
        """Each row is finite where the reference's is. Gives the unsampled ones whose peaks differ most."""
        case, suspects = measured.case, []
        assert isinstance(case, LargeCase)
        for key in (key for key in seen.peaks if key in measured.seen.peaks and key in ctx.signature):
            got, truth = seen.peaks[key], measured.seen.peaks[key]
            if not (truth < LARGEST[case.dtype] / 2).all():
                continue
            if (wrong := ~np.isfinite(got)).any():
                measured.run_in_own_dtype()
                if all(np.isfinite(errors).all() for errors in measured.own.values()):
                    at = [int(n) for n in np.unravel_index(wrong.argmax(), wrong.shape)]
                    name, extent = row_name(ctx, key, got[..., None], at), f"{wrong.sum()} of {wrong.size}"
                    ctx.fail(f"{name} is not finite, as {extent} rows are", key, got=got[wrong][:1])
            along = case.judged_along(ctx.signature, key)
            if isinstance(key, str) and along and along[0] < got.ndim:
                change = np.nan_to_num(np.abs(got - truth) / (truth + np.median(truth)), nan=0)
                by_row = np.moveaxis(change, along[0], 0).reshape(got.shape[along[0]], -1).max(1)
                usual = 4 * max(by_row[case.rows].max(), measured.step)
                suspects += [int(row) for row in by_row.argsort()[-_SUSPECT_ROWS:] if by_row[row] > usual]
        return suspects

    def is_rounding(self, ctx: CheckContext, violation: Violation) -> bool:
        """Whether two runs that should agree differ by no more than this input's conditioning allows."""
        key, expected, got = violation.key, violation.expected, violation.got
        if expected is None or got is None or expected.shape != got.shape:
            return False
        measured = self.measure(ctx, violation.case, ctx.last_request)
        if key not in measured.truth or measured.truth[key].size != got.size:
            return False
        list(measured.rounds())
        return bool(
            (rms(measured.rows(key, got - expected)) <= 2 * measured.allowance(key, True).limit).all()
        )

    def _answered(self, ctx: CheckContext, measured: Measurement, keys: list[Key]) -> list[Key]:
        """Those for which there is a truth, with the gradients of parameters that have no map."""
        case = measured.case
        if any(isinstance(key, Gradient) for key in keys):
            keys = keys + [key for key in measured.truth if key not in ctx.signature]
        for key in keys:
            name = label(ctx.capabilities, key)
            if key not in measured.truth:
                if self.runs.has_gradients and isinstance(key, Gradient) and key.of in case.arrays:
                    self.runs.record(f"does not give {name}", case, "none reaches it")
                continue
            measured.judged[key] &= np.abs(measured.truth[key]) <= LARGEST[case.dtype]
            if not measured.judged[key].all():
                measured.truth[key] *= measured.judged[key]
                self.runs.record("is not finite", case, f"{name} holds NaN, or is too large for {case.dtype}")
        if not (keys := [key for key in keys if key in measured.truth and measured.judged[key].any()]):
            raise NotApplicable("the reference gives nothing finite to compare with")
        return keys

    def _count(
        self, ctx: CheckContext, measured: Measurement, key: Key, allowance: RowAllowance, got: Array
    ) -> None:
        """A pass shows nothing if the allowance is wide in most rows."""
        case, size = measured.case, rms(allowance.truth)
        wide = (allowance.limit > WIDE * size) & (size > 0)
        if 2 * wide.sum() <= (size > 0).sum() or not allowance.errors(got).any():
            ctx.compare.conclusive += 1
            if isinstance(case, LargeCase) and (figure := allowance.beside_a_kernel(got)):
                ctx.compare.precision.append((case.dtype, isinstance(key, Gradient), figure))
            return
        ctx.compare.inconclusive += 1
        moved = float(np.median((measured.spread.get(key, 0.0) / size)[size > 0]))
        if isinstance(key, str) and moved > ILL_CONDITIONED * measured.step:
            how = f"{min(moved, 1):.0%}{' or more' * (moved > 1)}"
            self.runs.record("is ill-conditioned", case, f"a rounding to {case.dtype} moves `{key}` by {how}")

    def _is_as_coarse(self, measured: Measurement, key: Key, got: Array) -> bool:
        """Whether the reference is as far off, or overflows too, when it is run in the case's dtype."""
        allowance, case = measured.allowance(key, trusting=True), measured.case
        if allowance.share(np.where(np.isinf(allowance.right_error)[..., None], allowance.truth, got)) > 1:
            return False
        how = f"in {case.dtype} it is as far from its own {self.runs.dtypes[0]} result as the subject is"
        self.runs.record("loses its precision", case, how)
        return True

    def _is_noise(self, ctx: CheckContext, measured: Measurement, key: Key, got: Array) -> bool:
        """Lost precision, or a jump that no perturbation reached in this row, though one did in others."""
        allowance, size = measured.allowance(key), rms(measured.truth[key])
        jumps = measured.spread.get(key, 0.0) > _JUMP * measured.step * np.maximum(size, np.median(size))
        shares = allowance.row_shares(got)
        may_jump = np.isfinite(shares).all() and (shares > COARSEST).sum() <= jumps.sum()
        is_slight = allowance.share(got) <= COARSEST
        if not (is_slight or (may_jump and jumps.any())) or self._repeats(ctx, measured, key, got):
            return False
        if not is_slight:
            how = f"a rounding to {measured.case.dtype} makes rows of {label(ctx.capabilities, key)} jump"
            self.runs.record("is ill-conditioned", measured.case, how)
        return True

    def _fail(self, ctx: CheckContext, measured: Measurement, key: Key, seen: Results, when: str) -> None:
        case, allowance, got = measured.case, measured.allowance(key), _rows_of(measured, key, seen)
        try:
            if isinstance(case, LargeCase):
                shown = got.reshape(seen[key].shape) if key in seen else None
                match_rows(ctx, case, key, allowance, shown)
            else:
                truth = measured.seen.results[key].astype(np.float64)
                # A row that is beyond its limit has an element that is.
                radius = np.where(measured.judged[key], allowance.limit[..., None] / RADII_ALLOWED, np.inf)
                judged = measured.judged[key].reshape(truth.shape)
                ball = Ball(np.where(judged, truth, 0), radius.reshape(truth.shape), measured.precision)
                shown_too = {key: np.where(judged, seen[key], 0)} if key in seen else {}
                ctx.compare.close({key: ball}, shown_too, when)
        except Violation as violation:
            if key not in seen and isinstance(key, Gradient) and key.of in ctx.signature.further:
                violation.hazard = True
                violation.message += ". If it is meant to be a constant, list the others under `gradients`"
            raise

    def _repeats(self, ctx: CheckContext, measured: Measurement, key: Key, got: Array) -> bool:
        """A wrong formula gives much the same error on inputs close by, and rounding does not."""
        allowance, request = measured.allowance(key), ctx.last_request
        shares = allowance.row_shares(got)
        weight = ((shares > 1) | (shares.max() <= 1))[..., None] / allowance.right_error[..., None]
        first = ((got - allowance.truth) * weight).ravel()
        for seed in range(_NUDGES if self.runs.searching or not isinstance(measured.case, LargeCase) else 1):
            nudged = _stored(perturbed(measured.case, _NUDGE, Random(seed)), measured.case)
            seen, again = ctx.subject.run(nudged, request), self.measure(ctx, nudged, request)
            if seen.error or key not in again.truth:
                return True
            error = ((_rows_of(again, key, seen.results) - again.truth[key]) * weight).ravel()
            if not _REPEATED[0] <= error @ first / (first @ first) <= _REPEATED[1]:
                return False
        return True


def with_rows(case: LargeCase, rows: list[int]) -> LargeCase:
    """Forward only, with these queries sampled too."""
    length = case.sizes.get(QUERIES, case.sizes[SOURCE])
    return replace(case, upstream={}, rows=np.unique([*case.rows, *(row for row in rows if row < length)]))


def _rows_of(measured: Measurement, key: Key, seen: Results) -> Array:
    """Zeros stand for a gradient that never arrived, and for what is not judged."""
    rows = measured.rows(key, seen[key]).reshape(measured.truth[key].shape) if key in seen else 0.0
    return np.where(measured.judged[key], rows, 0.0)


def _stored(case: Case, like: Case) -> Case:
    """With numbers that its dtype can hold, and the gradients that `like` is fed."""
    floats = {name: rounded(a, case.dtype) for name, a in case.arrays.items() if a.dtype.kind == "f"}
    case = replace(case.with_arrays(floats), upstream=like.upstream)
    if isinstance(case, LargeCase):
        pools = {name: a for name, a in case.compact.items() if a.pool.dtype.kind == "f"}
        return case.with_compact({n: replace(a, pool=rounded(a.pool, case.dtype)) for n, a in pools.items()})
    return case
