"""Gathers failed checks into distinct causes, and scores the code by the assignment's rule."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.engine.runner import CheckOutcome
from harness.grading.assignment import Assignment
from harness.mutants.catalogue import Catalogue
from harness.properties.compare import CHANGED_ARGUMENT
from harness.properties.fault_stages import MASKING, FaultStage, stage_of
from harness.reports.model import FAILING, UNCOUNTED, Cause, CheckResult, CodeResult, share_passed
from harness.spec import Gradient

NO_ATTENTION = "the code computes no attention"
_NO_ATTENTION_DETAIL = (
    "On the inputs tried it gave no results, or none that depend on the keys and the query as attention's do."
)
NO_RESULT = "the code computes nothing"
_NO_RESULT_DETAIL = "On the inputs tried it gave no results, or only a constant, NaN or its own input."


def causes_of(outcomes: Sequence[CheckOutcome], catalogue: Catalogue, assignment: Assignment) -> list[Cause]:
    """One for each named pitfall, and one for each stage with other faults. The costliest come first."""
    causes: list[Cause] = []
    unnamed: dict[str, Cause] = {}  # by stage, and by sign
    for outcome in (o for o in outcomes if o.status in FAILING and not o.blocked_by):
        check, stage = outcome.check.id, _stage(outcome)
        following = [o for o in outcomes if o.blocked_by == check and o.status in FAILING]
        minor = stage.minor and all(_stage(other).minor for other in following)
        for mutant in (catalogue[mutant_id] for mutant_id in outcome.pitfalls):
            tier = assignment.tiers.of(mutant.id, mutant.tier)
            deduction = assignment.deduction(mutant.tier if tier == "off" else tier, mutant.id)
            if minor and tier != "required" and mutant.id not in assignment.deductions:
                deduction = min(deduction, assignment.deduction("validation"))
            causes.append(Cause(mutant.id, mutant.title, check, stage.name, deduction))
        if outcome.pitfalls:
            continue
        signs = {stage.name, *_signs(outcome), *(() if minor else _places_raised(outcome))}
        if cause := next((cause for sign, cause in unnamed.items() if sign in signs), None):
            cause.also.append(check)
        else:
            deduction = assignment.deduction("validation" if minor else "unexplained")
            cause = Cause(check, _title(outcome, stage), check, stage.name, deduction)
            causes.append(cause)
        unnamed = dict.fromkeys(signs, cause) | unnamed
        _charge_for_unjudged(cause, [other for other in following if _is_unjudged(other)], outcomes)
    return sorted(causes, key=lambda cause: -(cause.deduction or 0))


def no_attention(outcomes: Sequence[CheckOutcome], attention_is_asked: bool) -> Cause:
    """Shown by the failure that keeps the main call from working."""
    own = {outcome.check.id for outcome in outcomes if outcome.status in FAILING and not outcome.blocked_by}
    roots = [o.blocked_by or o.check.id for o in outcomes if grades_the_outputs(o.check.id)]
    check = next((root for root in roots if root in own), "")
    if not attention_is_asked:
        return Cause("no-result", NO_RESULT, check, deduction=1.0, detail=_NO_RESULT_DETAIL)
    return Cause("no-attention", NO_ATTENTION, check, deduction=1.0, detail=_NO_ATTENTION_DETAIL)


def grades_the_outputs(check_id: str) -> bool:
    return stage_of(check_id).name in ("outputs", "masking")


def scored(
    checks: Sequence[CheckResult], causes: list[Cause], assignment: Assignment, fatal: Cause | None = None
) -> CodeResult:
    """A `fatal` cause gives 0 under either rule, and stands for all the others."""
    rule = assignment.scoring_rule
    if fatal:
        return CodeResult(0.0, False, rule, [fatal])
    passed = not any(check.status in FAILING for check in checks)
    if rule == "checks":
        for cause in causes:
            cause.deduction, cause.detail = None, ""
        return CodeResult(share_passed(checks), passed, rule, causes)
    lost = sum(cause.deduction or 0 for cause in causes)
    return CodeResult(round(max(0.0, 1.0 - lost), 4), passed, rule, causes)


def _stage(outcome: CheckOutcome) -> FaultStage:
    """A wrong number is never a mere matter of validation, even on unusual input."""
    stage = stage_of(outcome.check.id)
    wrong_number = outcome.failures and outcome.violation.got is not None
    return MASKING if stage.name == "validation" and wrong_number else stage


def _signs(outcome: CheckOutcome) -> Iterator[str]:
    """What failures in different stages have in common when they come from one fault."""
    for _, violation in outcome.failures:
        if violation.got is not None and not np.isfinite(violation.got).all():
            yield "not finite"
        if isinstance(violation.key, Gradient):
            yield "a gradient"
        elif violation.message.startswith(CHANGED_ARGUMENT):
            yield violation.key


def _places_raised(outcome: CheckOutcome) -> Iterator[str]:
    """One line may raise with several messages, as `B, T, E = x.shape` does on two axes and on four."""
    for _, violation in outcome.failures:
        if violation.error and violation.error.stack:
            yield repr(violation.error.stack)


def _title(outcome: CheckOutcome, stage: FaultStage) -> str:
    if outcome.status == "timeout":
        return "the code does not finish in time"
    if outcome.status == "crashed" and not stage.minor:
        return "the code stops with an error"
    return stage.fault


def _is_unjudged(outcome: CheckOutcome) -> bool:
    """It was not run, or the code answered on none of its inputs."""
    return not outcome.passes and all(violation.error for _, violation in outcome.failures)


def _charge_for_unjudged(
    cause: Cause, unjudged: list[CheckOutcome], outcomes: Sequence[CheckOutcome]
) -> None:
    """Otherwise a crash would be a cheap way to hide other faults."""
    counted = sum(outcome.status not in UNCOUNTED for outcome in outcomes)
    if (share := round(len(unjudged) / counted, 2)) > (cause.deduction or 0) > 0:
        cause.deduction = share
        cause.detail = f"It prevents {len(unjudged)} of the {counted} checks, and costs their share."
