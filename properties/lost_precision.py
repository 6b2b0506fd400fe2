"""Tells a fault at real sizes from coarse rounding, such as a sum or a log-sum-exp in half precision."""

from dataclasses import replace

import numpy as np

from harness.properties.context import CheckContext
from harness.properties.expectations.calibrated import CalibratedFormula, RowAllowance
from harness.spec import HALF_DTYPES, Array, Gradient, Key, rounded
from harness.spec.large_case import LargeCase

COARSEST = 8.0  # times the allowance, beyond which no error is put down to rounding
_COARSE = 2.0  # times a right kernel's error, in the median row
# On the queries: enough to change every rounding, and little else. A few rows can repeat theirs by chance.
_NUDGES, _FOR_FEW_ROWS, _FEW = (1.07, 0.93, 1.13, 0.88), (1.03, 0.97, 1.05, 0.95), 8
_REPEATED = (0.5, 2.0)  # the share of a fault's error that comes again after a nudge


def is_only_rounding(
    ctx: CheckContext, case: LargeCase, key: Key, allowance: RowAllowance, got: Array
) -> bool:
    """For a result beyond its allowance. A fault's error comes again on almost the same input."""
    if case.dtype not in HALF_DTYPES or not np.isfinite(got).all():
        return False
    fits_the_shift = False
    if isinstance(key, Gradient) and isinstance(ctx.calibrated, CalibratedFormula):
        fits_the_shift = replace(ctx.calibrated, coarse_shift=True)(case)[key].share(got) <= 1
    if fits_the_shift and key == Gradient("keys"):  # which widened only the row of each query's top key
        return True
    is_widespread = allowance.is_exceeded_by_most(got) or (allowance.beside_a_kernel(got) or 0) > _COARSE
    # Under autograd, a tiled softmax sends each tile's rounding to the one key that held the maximum then.
    may_be_rounding = is_widespread or isinstance(key, Gradient)
    if not fits_the_shift and (allowance.share(got) > COARSEST or not may_be_rounding):
        return False
    # Only the rows that are beyond it count, or the noise in the others would hide a fault in a few.
    beyond = allowance.row_shares(got) > 1
    beyond |= not beyond.any()
    weights = (beyond / allowance.right_error)[..., None]
    first = _weighted_error(allowance, got, weights)
    name = "x" if "x" in case.compact else "query"
    for nudge in _NUDGES + _FOR_FEW_ROWS * int(beyond.sum() < _FEW):
        queries = case.compact[name]
        pool = rounded(queries.pool * nudge, case.dtype).astype(queries.pool.dtype)
        upstream = {output: rounded(fed / nudge, case.dtype) for output, fed in case.upstream.items()}
        nudged = replace(case.with_compact({name: replace(queries, pool=pool)}), upstream=upstream)
        if (again := ctx.subject.run(nudged).results.get(key)) is None:
            return False
        share = _weighted_error(ctx.calibrated(nudged)[key], again, weights) @ first / (first @ first)
        if share < _REPEATED[0] or share > _REPEATED[1]:
            return True
    return False


def _weighted_error(allowance: RowAllowance, got: Array, weights: Array) -> Array:
    error: Array = (got.reshape(allowance.truth.shape) - allowance.truth) * weights
    return error.ravel()
