"""Narrows down a failure that has no name: forward or backward, which keys or parameter, and when."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np

from harness.engine.runner import CheckOutcome, Runner
from harness.properties.check import Check
from harness.properties.checks.dot_product import has_dot_product
from harness.properties.checks.keys_read import keys_read, readout_of
from harness.properties.context import CheckContext, Inconclusive, NotApplicable, Violation
from harness.properties.locating.conditions import Conditions
from harness.properties.locating.fitting import ParameterFit
from harness.properties.locating.readout import Misread, can_be_read_out
from harness.properties.padded_queries import fed_at_real_queries
from harness.reports.words import sentence
from harness.sandbox.ending import WorkerEnded
from harness.spec import SOURCE, Case, Gradient, Scalar
from harness.spec.ball import RADII_ALLOWED
from harness.spec.large_case import LargeCase

CLEAR = 0.6  # of the allowance, below which a case is taken to be free of the fault
_NO_ANSWER = (Violation, Inconclusive, NotApplicable, WorkerEnded)


def blame_the_forward_pass(runner: Runner, outcomes: Sequence[CheckOutcome]) -> None:
    """Wrong gradients on an input whose outputs are wrong too are a failure of the check of the outputs."""
    by_id = {outcome.check.id: outcome for outcome in outcomes}
    for outcome in (o for o in outcomes if o.status == "failed" and o.check.inputs.gradients == "yes"):
        forward = by_id.get(next(iter(outcome.check.explained_by), ""))
        if not forward or forward.status != "passed" or forward.check.inputs.gradients != "no":
            continue
        with suppress(WorkerEnded):
            for case in (case.forward_only() for case, _ in outcome.failures):
                if (found := runner.violation(forward.check, case)) and not (found.error or found.hazard):
                    forward.failures.append((case, found))
        if forward.failures:
            forward.status = "failed"
            for other in (outcome, *(o for o in outcomes if o.blocked_by == outcome.check.id)):
                other.block(forward)


def located(runner: Runner, outcome: CheckOutcome, smallest: Case, violation: Violation) -> str:
    """Sentences to add to the failure's message."""
    if not outcome.check.locates or violation.hazard or not has_dot_product(runner.formula):
        return ""
    found: list[str] = []
    with np.errstate(all="ignore"):
        if not violation.error and not runner.reference:  # these go by the formula
            with suppress(*_NO_ANSWER):
                found += _what(runner, outcome, smallest, violation)
        is_clear = partial(_is_clear, runner, outcome.check)
        fails_unshrunk = partial(_fails_with, runner, outcome)
        conditions = Conditions(runner.formula, runner.capabilities, smallest, is_clear, fails_unshrunk)
        found += [conditions.onset(), conditions.path()]
    return " ".join(sentence(each) for each in found if each)


def _what(runner: Runner, outcome: CheckOutcome, smallest: Case, violation: Violation) -> Iterator[str]:
    ctx, is_backward = CheckContext(runner), isinstance(violation.key, Gradient)
    misread = None
    if can_be_read_out(runner.capabilities):
        readout = readout_of(ctx, smallest)
        misread = readout.forward() or (readout.backward() if is_backward else None)
        yield str(misread) if misread and outcome.check.test is not keys_read.test else ""
    if is_backward and not misread:
        yield "the outputs pass on this input, so look in the backward pass"
    # A case that was shrunk has too few numbers to tell one parameter from another.
    case, first = max(outcome.failures, key=lambda failure: _evidence(failure[0]))
    seen, key = ctx.run(case), first.key
    if key in seen:
        yield ParameterFit(ctx, case, key, seen).explanation(_windows(misread))


def _evidence(case: Case) -> tuple[int, int]:
    """Enough numbers, and then many keys: on few, a wider window looks like none."""
    return min(prod(case.sizes.values()), 4096), case.sizes[SOURCE]


def _windows(misread: Misread | None) -> list[int]:
    """Those that would end where the row's reading does."""
    if not misread:
        return []
    distances = np.abs(misread.position - misread.keys)
    return [int(distances.max() + 1 if misread.times else distances.min())]


def _fails_with(runner: Runner, outcome: CheckOutcome, name: str, value: Scalar) -> bool:
    """Of a large case only its own options are known, since it would take long to run again."""
    found = [case for case, _ in outcome.failures]
    if any(case.options.get(name) == value for case in found):
        return True
    case = max(found, key=_evidence).with_options(**{name: value})
    if not isinstance(case, LargeCase) and runner.formula.is_ordinary(case, runner.capabilities):
        with suppress(WorkerEnded):
            return bool((violation := runner.violation(outcome.check, case)) and not violation.error)
    return False


def _is_clear(runner: Runner, check: Check, case: Case) -> bool:
    ctx = CheckContext(runner)
    with suppress(*_NO_ANSWER):
        check.test(ctx, fed_at_real_queries(runner.capabilities, case))
        return not ctx.compare.suspect and ctx.compare.worst < CLEAR * RADII_ALLOWED
    return False
