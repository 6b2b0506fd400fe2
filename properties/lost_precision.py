"""Tells a fault at real sizes from coarse rounding, such as a sum or a log-sum-exp in half precision."""

from dataclasses import replace

import numpy as np

from harness.properties.context import CheckContext
from harness.properties.expectations.calibrated import CalibratedFormula, RowAllowance
from harness.spec import HALF_DTYPES, Array, Gradient, Key, rounded
from harness.spec.large_case import LargeCase

COARSEST = 8.0  # times the allowance, beyond which no error is put down to rounding
_NUDGES = (1.07, 0.93, 1.13, 0.88)  # on the queries: enough to change every rounding, and little else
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
    if not fits_the_shift and (allowance.share(got) > COARSEST or not allowance.is_exceeded_by_most(got)):
        return False
    first = _scaled_error(allowance, got, allowance)
    name = "x" if "x" in case.compact else "query"
    for nudge in _NUDGES:
        queries = case.compact[name]
        pool = rounded(queries.pool * nudge, case.dtype).astype(queries.pool.dtype)
        upstream = {output: rounded(fed / nudge, case.dtype) for output, fed in case.upstream.items()}
        nudged = replace(case.with_compact({name: replace(queries, pool=pool)}), upstream=upstream)
        if (again := ctx.subject.run(nudged).results.get(key)) is None:
            return False
        share = _scaled_error(ctx.calibrated(nudged)[key], again, allowance) @ first / (first @ first)
        if share < _REPEATED[0] or share > _REPEATED[1]:
            return True
    return False


def _scaled_error(allowance: RowAllowance, got: Array, unit: RowAllowance) -> Array:
    error: Array = (got.reshape(allowance.truth.shape) - allowance.truth) / unit.right_error[..., None]
    return error.ravel()
