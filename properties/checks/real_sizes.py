"""The code computes the formula at the lengths and widths of real models. See docs/kernels.md."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward, Observation
from harness.properties.check import check
from harness.properties.context import CheckContext, Violation
from harness.properties.expectations.calibrated import RowAllowance, rms
from harness.properties.inputs.large_cases import LARGE_SCORES, MOST_ROWS
from harness.properties.inputs.recipe import InputSpace
from harness.properties.labels import label, shown_axes
from harness.properties.lost_precision import is_only_rounding
from harness.spec import HALF_DTYPES, Array, Case, Feature, Gradient, Key, Results
from harness.spec.ball import RADII_ALLOWED
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.blocks.rotary import ROUNDED_FREQUENCIES
from harness.spec.blocks.sinks import SINKS
from harness.spec.large_case import LargeCase

NEVER_ALL_ZERO = 16  # a row of this many random numbers


@check(
    "real-sizes",
    claim="At real lengths and widths, each sampled row is about as close to the formula as right code's.",
    why="Kernels take other paths on long inputs, and a worst-case bound hides faults in half precision.",
    hint="Look at what changes at this size: the last tile, a split of the keys, a shortcut, an index type.",
    inputs=InputSpace(large=True),
    needs=(Feature.ORACLE,),
    explained_by=("formula", "keys-read", "tile-edges", "half-precision", "deterministic", "stale-slots"),
    interleaved=False,
    locates=True,
    grading="off",
)
def real_sizes(ctx: CheckContext, case: Case) -> None:
    """A case that was shrunk to plain arrays is held to the worst-case bound."""
    if not isinstance(case, LargeCase):
        ctx.match_oracle(case, ctx.run(case), ctx.capabilities.result_keys(case))
        return
    seen = observe_large(ctx, case)
    case, allowances = _as_cast(ctx, case, seen.results)
    for key in ctx.capabilities.result_keys(case):
        got = seen.results.get(key)
        try:
            match_rows(ctx, case, key, allowances[key], got)
            _look_at_every_row(ctx, case, key, seen.peaks)
        except Violation as violation:
            # Overflow at large scores is a hazard, as it is at small sizes.
            overflowed = violation.got is not None and not np.isfinite(violation.got).all()
            violation.hazard |= overflowed and bool(case.recipe and case.recipe.regime in LARGE_SCORES)
            raise


real_size_gradients = replace(
    real_sizes,
    id="real-size-gradients",
    claim="At real lengths and widths, the gradients are about as close to the formula's as right code's.",
    why="A fused backward pass computes the scores again, with tiles and masks of its own.",
    hint="Compare the backward pass with the forward pass: its mask, its scale, and the bounds of its loops.",
    inputs=InputSpace(large=True, gradients="yes"),
    needs=(Feature.ORACLE, Feature.GRADIENTS),
    explained_by=("real-sizes", "real-size-keys", "gradients"),
)
REAL_SIZES = (real_sizes, real_size_gradients)


def observe_large(ctx: CheckContext, case: LargeCase) -> Observation:
    """Runs it with its recipe's strides. Refusing those is for `non-contiguous` to report."""
    strided = case.recipe.strided if case.recipe else ""
    if strided and not (seen := ctx.attempt(case, Forward(strided=strided))).error:
        return seen
    return ctx.observe(case)


def _as_cast(
    ctx: CheckContext, case: LargeCase, seen: Results
) -> tuple[LargeCase, Mapping[Key, RowAllowance]]:
    """The case and its allowances. Our cast of a module to half precision may round its RoPE frequencies."""
    allowances, first = ctx.calibrated(case), ctx.capabilities.outputs[0]
    if case.dtype not in HALF_DTYPES or case.option("rope", "none") == "none":
        return case, allowances
    cast = replace(case, options={**case.options, ROUNDED_FREQUENCIES: True})
    readings = [(case, allowances), (cast, ctx.calibrated(cast))]
    return min(readings, key=lambda reading: reading[1][first].share(seen[first]))


def match_rows(
    ctx: CheckContext, case: LargeCase, key: Key, allowance: RowAllowance, got: Array | None
) -> None:
    """Each sampled row is within its allowance, and so are each head's. Lost precision is only a figure."""
    truth, name = allowance.truth, label(ctx.capabilities, key)
    rows = np.zeros(truth.shape) if got is None else got.reshape(truth.shape)
    by_row, by_head = allowance.row_shares(rows), allowance.head_shares(rows)
    share = float(max(by_row.max(), by_head.max()))
    by_formula = got is not None and not ctx.reference
    if share <= 1 or (by_formula and is_only_rounding(ctx, case, key, allowance, rows)):
        ctx.compare.worst = max(ctx.compare.worst, min(share, 1) * RADII_ALLOWED)
        if key != LSE and (figure := allowance.beside_a_kernel(rows)):  # a kernel's is float32
            ctx.compare.precision.append((case.dtype, isinstance(key, Gradient), figure))
        return
    if got is None:
        ctx.fail(
            f"no gradient reaches {label(ctx.capabilities, key.of) if isinstance(key, Gradient) else name}",
            key,
        )
    at = np.unravel_index(by_row.argmax(), by_row.shape)
    if by_row[at] <= 1:
        head = np.unravel_index(by_head.argmax(), by_head.shape)
        at = (*head, by_row[head].argmax())
    index = [int(n) for n in at]
    if along := case.judged_along(ctx.signature, key):
        index[along[0]] = int(along[1][index[along[0]]])
    error, right, size = allowance.errors(rows)[at], allowance.right_error[at], rms(truth[at])
    if not np.isfinite(error):
        how = f"holds {rows[at][~np.isfinite(rows[at])][0]}"
    elif size > right:
        how = f"is off by {_percent(error / size)}, and right {case.dtype} code by {_percent(right / size)}"
    else:
        how = f"is off by {error:.2g}, and should be {'about ' * bool(size)}0"
    wrong = int((by_row > 1).sum())
    extent = f"{wrong} of {by_row.size} sampled rows are wrong"
    extent = extent if wrong else "No row proves it alone, but this head's rows are off together"
    ctx.fail(f"{row_name(ctx, key, got, index)} {how}. {extent}", key, truth[at], rows[at])


def _look_at_every_row(ctx: CheckContext, case: LargeCase, key: Key, peaks: Mapping[Key, Array]) -> None:
    """Each is finite. An average of the values is no larger than they are, and was written."""
    if (peak := peaks.get(key)) is None:
        return
    wrong, why = ~np.isfinite(peak), "is not finite"
    if not wrong.any() and key == "context" and "values" in case.compact and "x" not in case.compact:
        values = case.compact["values"]
        is_projected = bool(ctx.signature.parameters.keys() & case.compact.keys())
        most = np.abs(values.pool).max() * (1.01 + 16 * ctx.capabilities.precision(case.dtype).storage)
        if not is_projected and (wrong := peak > most).any():
            why = "is larger than any of the values that it averages"
        elif values.width >= NEVER_ALL_ZERO and values.pool.all() and SINKS not in case.arrays:
            wrong, why = peak == 0, "is all zeros, though it has keys to read"
            if (real := ctx.formula.real_queries(replace(case.at_rows(inputs=False), rows=None))) is not None:
                wrong &= real[:, None]
            wrong = _less_empty_rows(ctx, case, wrong) if wrong.any() else wrong
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        name = row_name(ctx, key, peak[..., None], [int(n) for n in at])
        ctx.fail(
            f"{name} {why}, as {int(wrong.sum())} of {wrong.size} rows are", key, got=peak[at].reshape(1)
        )


def _less_empty_rows(ctx: CheckContext, case: LargeCase, rows: Array) -> Array:
    """A user's `mask_mod` may leave some nothing to read. Then only the first are told apart."""
    first = np.flatnonzero(rows.any((0, 1)))[:MOST_ROWS]
    if (reads := ctx.formula.readable(replace(case, rows=first)).any(-1)).all():
        return rows
    kept = np.zeros_like(rows)
    kept[..., first] = rows[..., first] & reads
    return kept


def row_name(ctx: CheckContext, key: Key, array: Array, index: list[int]) -> str:
    shown = shown_axes(ctx.capabilities, key, array)
    place = ", ".join(f"{axis}={index[at]}" for at, axis in shown if at < len(index) and array.ndim > 1)
    return label(ctx.capabilities, key) + f" at {place}" * bool(place)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
