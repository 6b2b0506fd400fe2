"""Seeks a result that is wrong in one run of a hundred, by running a few inputs many times."""

import math
import time
from dataclasses import replace
from itertools import cycle, islice

from harness.engine.runner import Attempt, CheckOutcome, Runner, run_checks
from harness.properties.checks.state import MANY_RUNS, RERUNS, deterministic
from harness.properties.inputs.cases import CaseBuilder
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Case
from harness.spec.large_case import LargeCase

RUNS = 600  # at the default number of examples. They miss one run in a hundred 0.2% of the time
SECONDS = 30.0  # after which slow code has had fewer
_RUNS_OF_A_FAILURE = 30
_SIZES = {"width": 16, "queries": 260, "source": 260}  # several tiles, at any usual size of tile


def seek_races(
    runner: Runner,
    builder: CaseBuilder,
    capabilities: Capabilities,
    outcomes: list[CheckOutcome],
    runs: int,
    seconds: float,
) -> int:
    """Adds to the outcome of `deterministic`, and says how many runs there were."""
    own = next((o for o in outcomes if o.check.id == deterministic.id), None)
    if not own or own.status not in ("passed", "inconclusive") or any(o.ended for o in outcomes):
        return 0
    wrong = [o for o in outcomes if o.status == "failed" and not isinstance(o.violation.case, LargeCase)]
    if wrong and _always_fails(runner, wrong[0], _RUNS_OF_A_FAILURE):
        return 0  # a fault that shows every time comes first
    cases = [o.violation.case for o in wrong[:2]] or _tiled_cases(builder, capabilities)
    deadline = time.monotonic() + seconds

    def search(_: object, attempt: Attempt) -> None:
        for case in islice(cycle(cases), math.ceil(runs / RERUNS)):
            if attempt(replace(case, scenario=MANY_RUNS)) == math.inf or time.monotonic() > deadline:
                return

    [found] = run_checks(runner, [own.check], search)
    own.trials, own.worst = own.trials + found.trials, max(own.worst, found.worst)
    if found.went_wrong:
        own.status, own.failures, own.ended, own.reason = found.status, found.failures, found.ended, ""
        for outcome in outcomes:
            if outcome.status == "failed" and outcome is not own and not _always_fails(runner, outcome, 3):
                outcome.block(own)
        for outcome in outcomes:
            if any(o.check.id == outcome.blocked_by and o.blocked_by == own.check.id for o in outcomes):
                outcome.blocked_by = own.check.id
    return found.trials * RERUNS


def _tiled_cases(builder: CaseBuilder, capabilities: Capabilities) -> list[Case]:
    roles = capabilities.signature.roles
    sizes = {axis: _SIZES.get(role, 1) for axis, role in roles.items()}
    sizes |= dict.fromkeys([axis for axis in roles if roles[axis] == "heads"][-1:], 2)
    settings = [{"causal": value} for value in capabilities.options.get("causal", ())] or [{}]
    return [builder.plain(capabilities, sizes, 0, True, **options) for options in settings]


def _always_fails(runner: Runner, outcome: CheckOutcome, runs: int) -> bool:
    try:
        return all(runner.violation(outcome.check, outcome.failures[0][0]) for _ in range(runs))
    except WorkerEnded:
        return True
