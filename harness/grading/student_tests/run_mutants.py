"""Runs the valid tests on each mutant, up to the first kill, and confirms every kill.

A new worker for each run is the definition of the result. Most suites behave the same when versions take
turns in one worker. That is several times cheaper, so it is tried first, and checked on right versions.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from harness.grading.student_tests.messages import ErrorAt
from harness.grading.student_tests.pytest_process import PytestProcess
from harness.grading.student_tests.validation import ValidatedSuite

REPEATS_IF_FLAKY = 4
KILLS_PER_CONTROL = 6


class MutantVerdict(NamedTuple):
    """How a suite did on one mutant, and which test decided it."""

    status: Literal["killed", "survived", "timeout", "error"]
    test: str = ""


def run_mutants(
    suite: ValidatedSuite, shared: PytestProcess | None, rounds: Sequence[Sequence[str]]
) -> dict[str, MutantVerdict]:
    """A verdict for each source. `rounds` says which come first if time runs out; each is shuffled."""
    if not suite.uses_module:  # whatever failed such a suite, it would not be the mutant's behaviour
        if shared:
            shared.close()
        return {}
    sources = [source for batch in rounds for source in suite.staging.random.sample(batch, len(batch))]
    sources = list(dict.fromkeys(sources))
    verdicts = _confirmed(suite, _search(suite, shared, sources)) if shared else {}
    wary = False
    while True:
        for source in sources:
            if source not in verdicts:
                verdicts[source] = _in_isolation(suite, source, wary or suite.flaky)
        # A flaky test makes the earlier kills suspect, and its own kills void.
        suspect = suite.flaky and not wary
        wary = suite.flaky
        kills = {source: verdict.test for source, verdict in verdicts.items() if verdict.test}
        void = [source for source, test in kills.items() if suspect or test not in suite.valid]
        if not void:
            return verdicts
        for source in void:
            del verdicts[source]


def _search(
    suite: ValidatedSuite, process: PytestProcess, sources: Sequence[str]
) -> dict[str, MutantVerdict]:
    """Decides only plain failures and clean passes. The order of the tests depends on past kills alone."""
    budget = suite.staging.budget
    seconds = min(suite.staging.limits.seconds, 1 + 10 * suite.slowest)
    kills: Counter[str] = Counter()
    verdicts = {}
    spoilt = False
    try:
        for source in sources:
            if budget.left < budget.total / 2:
                break
            if spoilt:
                process.close()
                process = suite.staging.open(suite.reference)
            order = sorted(suite.valid, key=lambda test: -kills[test])
            outcomes = process.run(source, order, until_failure=True, seconds=seconds)
            if spoilt := not process.alive or any(outcome.edited for outcome in outcomes.values()):
                continue
            if killer := next((test for test, outcome in outcomes.items() if outcome.status == "failed"), ""):
                kills[killer] += 1
                verdicts[source] = MutantVerdict("killed", killer)
            elif suite.all_pass(outcomes):
                verdicts[source] = MutantVerdict("survived")
    finally:
        process.close()
    return verdicts


def _confirmed(suite: ValidatedSuite, found: dict[str, MutantVerdict]) -> dict[str, MutantVerdict]:
    """Repeats each kill in another worker, among runs on right versions that the tests cannot tell apart."""
    random = suite.staging.random
    kills = [(source, verdict.test) for source, verdict in found.items() if verdict.test]
    if not kills:
        return found
    random.shuffle(kills)
    mixed = [*kills[1:], *((suite.reference, test) for _, test in kills[::KILLS_PER_CONTROL])]
    # A mutant goes first, or a suite could take what it first sees for the right answer.
    # Each killer ends on the reference, where it fails if an earlier run has left something broken.
    closing = [(suite.reference, test) for test in dict.fromkeys(test for _, test in kills)]
    runs = [kills[0], *random.sample(mixed, len(mixed)), *closing]
    with suite.staging.open(kills[0][0]) as process:
        statuses = [(source, process.run(source, [test])[test].status) for source, test in runs]
    if any(status != "passed" for source, status in statuses if source is suite.reference):
        suite.examine()
        return {}
    unrepeated = {source for source, status in statuses if status != "failed"}
    return {source: verdict for source, verdict in found.items() if source not in unrepeated}


def _in_isolation(suite: ValidatedSuite, source: str, wary: bool) -> MutantVerdict:
    staging = suite.staging
    while suite.valid:
        outcomes = staging.run_fresh(source, suite.valid, until_failure=True)
        test = next((test for test, one in outcomes.items() if one.status in ("failed", "timeout")), "")
        if not test:
            ran = [outcome for outcome in outcomes.values() if outcome.status in ("passed", "skipped")]
            loaded = all(outcome.failed_lines <= len(suite.failed_lines) for outcome in ran)
            return MutantVerdict("survived" if loaded and len(ran) == len(suite.valid) else "error")
        status = outcomes[test].status
        if status == "timeout":
            again, trials = [test], [(source, "timeout"), (suite.reference, "passed")]
        else:
            again = [key for key in outcomes if key == test or outcomes[key].status == "passed"]
            repeated = [(source, "failed"), (suite.reference, "passed")] * REPEATS_IF_FLAKY
            trials = repeated if wary else repeated[:1]
        if all(_gives(suite, version, again, test) == wanted for version, wanted in trials):
            return MutantVerdict("timeout" if status == "timeout" else "killed", test)
        if staging.budget.left <= 0:
            return MutantVerdict("error")
        suite.drop(test, "flaky", ErrorAt("it gave two different results on the same code"))
        suite.examine()
        wary = True
    return MutantVerdict("survived")


def _gives(suite: ValidatedSuite, source: str, tests: Sequence[str], test: str) -> str:
    outcome = suite.staging.run_fresh(source, tests).get(test)
    return outcome.status if outcome else "missing"
