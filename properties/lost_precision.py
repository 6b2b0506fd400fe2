"""Tells a fault at real sizes from coarse rounding, such as a sum or a log-sum-exp in half precision."""

from dataclasses import replace

import numpy as np

from harness.properties.context import CheckContext
from harness.properties.expectations.calibrated import RowAllowance
from harness.spec import HALF_DTYPES, Array, Key, rounded
from harness.spec.large_case import LargeCase

COARSEST = 8.0  # times the allowance, beyond which no error is put down to rounding
_NUDGES = (1.07, 0.93, 1.13, 0.88)  # on the queries: enough to change every rounding, and little else
_REPEATED = (0.5, 2.0)  # the share of a fault's error that comes again after a nudge


def harmless_cause(ctx: CheckContext, case: LargeCase, key: Key, allowance: RowAllowance, got: Array) -> str:
    """For a result beyond its allowance: why that is only a hazard. Empty if it is a fault."""
    if case.dtype not in HALF_DTYPES or not np.isfinite(got).all():
        return ""
    if allowance.share(got) > COARSEST or not allowance.is_exceeded_by_most(got):
        return ""
    first = _scaled_error(allowance, got, allowance)
    name = "x" if "x" in case.compact else "query"
    for nudge in _NUDGES:
        queries = case.compact[name]
        pool = rounded(queries.pool * nudge, case.dtype).astype(queries.pool.dtype)
        nudged = case.with_compact({name: replace(queries, pool=pool)})
        if (again := ctx.subject.run(nudged).results.get(key)) is None:
            return ""
        share = _scaled_error(ctx.calibrated(nudged)[key], again, allowance) @ first / (first @ first)
        if share < _REPEATED[0] or share > _REPEATED[1]:
            times = allowance.beside_a_kernel(got)
            figure = f": about {times:.0f} times the error of a right kernel" if times else ""
            return f"The error changes with every rounding, so it is lost precision{figure}"
    return ""


def _scaled_error(allowance: RowAllowance, got: Array, unit: RowAllowance) -> Array:
    error: Array = (got.reshape(allowance.truth.shape) - allowance.truth) / unit.right_error[..., None]
    return error.ravel()
