"""Turns the outcomes of checks into what a report says of them."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from harness.calling.subject import CodeError
from harness.engine.causes import Locate, cause_of
from harness.engine.diagnosis import diagnose
from harness.engine.examples import example_of, smallest
from harness.engine.locating import blame_the_forward_pass, located
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner, repeats_of
from harness.mutants.mutant import Mutant
from harness.properties.checks.state import MANY_RUNS
from harness.properties.context import Violation
from harness.reports.model import CheckResult, Pitfall
from harness.reports.words import sentence
from harness.sandbox.ending import WorkerEnded
from harness.spec import QUERIES, SOURCE, Case
from harness.spec.large_case import LargeCase

NEEDS_HISTORY = "In a new process this input passes, so the result depends on earlier calls."
HISTORY_HINT = "Look for a cache or other state in a global, a class attribute or a default argument."
RACE_HINT = (
    "Look for a missing barrier, a buffer that two programs write, or a shared sum that is not atomic."
)
UNEQUAL_LENGTHS_HINT = (
    "It runs with as many queries as keys. Look for the length of one that is used for the other, as in a "
    "reshape of the keys or in a mask."
)


@dataclass
class Findings:
    """The code part of a report, and the cases to save."""

    checks: list[CheckResult] = field(default_factory=list)
    diagnosis: list[Pitfall] = field(default_factory=list)
    counterexamples: dict[str, Case] = field(default_factory=dict)  # by check
    fingerprint: str = ""


def findings_of(
    runner: Runner,
    references: ReferencePool | None,
    outcomes: Sequence[CheckOutcome],
    locate: Locate,
    restart: Callable[[], None] | None = None,
    name_more: Callable[[Runner, Sequence[CheckOutcome], list[Mutant]], list[Mutant]] | None = None,
) -> Findings:
    """Without references no pitfall is named. After `restart`, the subject runs in a new process."""
    if is_fuzzing := bool(references) and not runner.rules.graded:
        blame_the_forward_pass(runner, outcomes)
    small = [outcome for outcome in outcomes if not outcome.check.inputs.large]
    named = diagnose(runner, references, small) if references else []
    named = name_more(runner, small, named) if references and name_more else named
    findings = Findings(
        diagnosis=[Pitfall(mutant.id, mutant.title, mutant.symptom, mutant.hint) for mutant in named],
        fingerprint=_fingerprint(outcomes),
    )
    for outcome in outcomes:
        check = outcome.check
        result = CheckResult(check.id, outcome.status, outcome.trials, outcome.reason, check.claim)
        if outcome.blocked_by:
            result.blocked_by = outcome.blocked_by
            same_reason = f"it fails too, most likely for the same reason as `{outcome.blocked_by}`"
            result.message = outcome.reason or same_reason
        elif outcome.went_wrong:
            findings.counterexamples[check.id] = _describe(result, runner, outcome, locate, is_fuzzing)
        findings.checks.append(result)
    for result, outcome in zip(findings.checks, outcomes, strict=True):
        if restart and result.example and result.status != "hazard":
            restart()
            if not _fails_alone(runner, outcome, findings.counterexamples[result.id]):
                del findings.counterexamples[result.id]  # a replay would call it fixed
                result.message = f"{sentence(result.message)} {NEEDS_HISTORY}"
                result.hint = HISTORY_HINT
    return findings


def _fails_alone(runner: Runner, outcome: CheckOutcome, case: Case) -> bool:
    try:
        return any(runner.violation(outcome.check, case) for _ in range(repeats_of(case)))
    except WorkerEnded:
        return True


def describe_event(result: CheckResult, event: CodeError | WorkerEnded, locate: Locate) -> None:
    result.message, hint = cause_of(event)
    result.hint = hint or (result.hint if isinstance(event, CodeError) and event.kind == "misshapen" else "")
    result.location = locate(event.stack)


def _describe(
    result: CheckResult, runner: Runner, outcome: CheckOutcome, locate: Locate, is_fuzzing: bool
) -> Case:
    result.hint, result.pitfalls = outcome.check.hint, outcome.pitfalls
    if outcome.check.binding_hint and not runner.rules.graded:
        result.hint += f" {outcome.check.binding_hint}"
    if outcome.failures and outcome.violation.case.scenario == MANY_RUNS:
        result.hint = RACE_HINT
    if outcome.ended:
        case, ended = outcome.ended
        describe_event(result, ended, locate)
        settings = {**case.sizes, "dtype": case.dtype}
        result.message += f", on an input with {', '.join(f'{name}={n}' for name, n in settings.items())}"
        return case
    case, violation = smallest(runner, outcome)
    result.message, result.example = violation.message, example_of(runner, violation)
    result.hint = violation.hint or result.hint
    if violation.error:
        describe_event(result, violation.error, locate)
        result.message = violation.when + result.message
        result.hint = result.hint or violation.hint or _hint_for_unequal_lengths(runner, outcome, case)
    if is_fuzzing and not outcome.pitfalls and (more := located(runner, outcome, case, violation)):
        result.message = f"{sentence(result.message)} {more}"
    return case


def _hint_for_unequal_lengths(runner: Runner, outcome: CheckOutcome, case: Case) -> str:
    """If the code crashes only where the numbers of queries and of keys differ."""
    queries, source = (case.sizes.get(axis) for axis in (QUERIES, SOURCE))
    if not queries or not source or queries == source or isinstance(case, LargeCase):
        return ""
    axis, size = (QUERIES, source) if queries < source else (SOURCE, queries)
    square = runner.formula.resized(
        case, runner.capabilities, axis, [n % case.sizes[axis] for n in range(size)]
    )
    with suppress(WorkerEnded):
        if square and not ((violation := runner.violation(outcome.check, square)) and violation.error):
            return UNEQUAL_LENGTHS_HINT
    return ""


def _fingerprint(outcomes: Sequence[CheckOutcome]) -> str:
    """From the first failure that has no name, before it is shrunk: every grade sees the same cases."""
    for outcome in outcomes:
        if outcome.status == "failed" and outcome.failures and not outcome.pitfalls:
            behaviour = f"{outcome.check.id} {_behaviour(outcome.violation)}"
            return hashlib.sha256(behaviour.encode()).hexdigest()[:12]
    return ""


def _behaviour(violation: Violation) -> str:
    if violation.got is None:
        return violation.message
    start = np.round(violation.got.ravel()[:12].astype(float), 2) + 0.0
    return f"{violation.key} {violation.case.seed} {start.tolist()}"
