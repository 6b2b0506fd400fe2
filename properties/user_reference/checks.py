"""A family's checks, as they are run against the user's reference."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from harness.calling.subject import ONE_CALL
from harness.properties.check import Check
from harness.properties.checks import (
    cache,
    dot_product,
    dtypes,
    gradients,
    keys_read,
    real_sizes,
    state,
    values,
)
from harness.properties.context import CheckContext, Inconclusive, NotApplicable, Setup, Skipped, Violation
from harness.properties.inputs.large_cases import LARGE_SCORES
from harness.properties.user_reference.judge import ReferenceJudge, with_rows
from harness.sandbox.ending import WorkerEnded
from harness.spec import Case, Feature
from harness.spec.ball import RADII_ALLOWED
from harness.spec.large_case import LargeCase

# These ask only that results be the truth. Any other check is a law, which the reference may not have.
_COMPARISONS = {
    check.id
    for check in (
        values.shapes,
        values.formula,
        values.large_scores,
        gradients.gradients,
        cache.cached_gradients,
        dot_product.tile_edges,
        dtypes.float64,
        dtypes.half_precision,
        real_sizes.real_sizes,
        real_sizes.real_size_gradients,
    )
}
# On inputs that small, right code differs by its guards, such as an epsilon in a denominator.
_UNFAIR_REGIMES = ("tiny",)
VETTED_FIRST = 8  # trials of a law on which the reference goes first. Later it is run only on a failure


def against_reference(check: Check, ordinary: tuple[str, ...], knows_the_parameters: bool) -> Check:
    """`ordinary` are the family's regimes. A law that needs the formula is tried if that can be run."""
    regimes = tuple(each for each in check.inputs.regimes or ordinary if each not in _UNFAIR_REGIMES)
    compares = check.id in _COMPARISONS
    if not compares and check.id != dtypes.half_overflow.id:
        regimes = ("unit",)  # at which two runs are compared, for want of a bound
    needs = tuple(n for n in check.needs if n is not Feature.ORACLE or not (compares or knows_the_parameters))
    claim = check.claim.replace("float64 formula", "reference").replace("the formula", "the reference")
    return replace(
        check.drawing(regimes=regimes or ("unit",)),
        test=partial(_compare if compares else _law, check),
        claim=claim.replace("the analytic one", "the reference's"),
        needs=needs,
        interleaved=False,  # or one's time would count against the other
    )


def _compare(check: Check, ctx: CheckContext, case: Case) -> None:
    if not isinstance(judge := ctx.reference, ReferenceJudge):
        return check.test(ctx, case)
    if check.inputs.gradients == "yes" and not judge.runs.has_gradients:
        raise Skipped("the reference gives no gradients")
    if isinstance(case, LargeCase):
        return _at_real_sizes(judge, ctx, case)
    try:
        check.test(ctx, case)
    except (Violation, WorkerEnded) as failure:
        if isinstance(failure, WorkerEnded) or failure.error:
            judge.runs.truth(case)  # code may refuse what its reference does
        raise


def _at_real_sizes(judge: ReferenceJudge, ctx: CheckContext, case: LargeCase) -> None:
    measured, seen = judge.measure(ctx, case, ONE_CALL), real_sizes.observe_large(ctx, case)
    try:
        judge.judge(ctx, measured, seen.results, ctx.capabilities.result_keys(case))
        if rows := judge.look_at_every_row(ctx, measured, seen):
            measured = judge.measure(ctx, wider := with_rows(case, rows), ONE_CALL)
            judge.judge(ctx, measured, real_sizes.observe_large(ctx, wider).results, ctx.capabilities.outputs)
    except Violation as violation:
        overflowed = violation.got is not None and not np.isfinite(violation.got).all()
        violation.hazard |= overflowed and bool(case.recipe and case.recipe.regime in LARGE_SCORES)
        raise


def _law(check: Check, ctx: CheckContext, case: Case) -> None:
    if not isinstance(judge := ctx.reference, ReferenceJudge):
        return check.test(ctx, case)
    if check.test is keys_read.keys_read.test and not judge.runs.is_the_formula:
        raise Skipped("the reference does not meet this law")  # and the check could not read its mask out
    if is_vetted := judge.runs.vetted[check.id] < VETTED_FIRST:
        _vet(check, judge, ctx, case)
        judge.runs.vetted[check.id] += 1
    try:
        check.test(ctx, case)
    except (Violation, WorkerEnded) as failure:
        if not is_vetted:
            _vet(check, judge, ctx, case)
        if isinstance(failure, Violation) and judge.is_rounding(ctx, failure):
            raise NotApplicable("the reference is too ill-conditioned for it") from None
        raise


def _vet(check: Check, judge: ReferenceJudge, ctx: CheckContext, case: Case) -> None:
    """Raises Skipped if the reference breaks the law, and NotApplicable if it cannot tell on this case."""
    runs = judge.runs
    case = replace(case, scenario="") if case.scenario == state.MANY_RUNS else case  # it may be slow
    if not runs.has_gradients and check.inputs.gradients == "yes":
        runs.truth(case)
        return
    own = CheckContext(Setup(ctx.formula, ctx.capabilities, runs, ctx.expect, ctx.rules, reference=judge))
    try:
        with suppress(Inconclusive):
            check.test(own, case if runs.has_gradients else case.forward_only())
    except Violation as violation:
        if violation.error:
            runs.decline("gives no answer", violation.case, runs.explained(violation.error))
        if judge.is_rounding(own, violation):
            raise NotApplicable("the reference is too ill-conditioned for it") from None
        raise Skipped("the reference does not meet this law") from None
    if own.compare.worst > RADII_ALLOWED / 2:
        raise NotApplicable("the reference barely meets this law")
