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
from harness.grading.student_tests.versions import Version

REPEATS_IF_FLAKY = 4
KILLS_PER_CONTROL = 6


class MutantVerdict(NamedTuple):
    """How a suite did on one mutant, and which test decided it."""

    status: Literal["killed", "survived", "timeout", "error"]
    test: str = ""


def run_mutants(
    suite: ValidatedSuite, shared: PytestProcess | None, rounds: Sequence[Sequence[Version]]
) -> dict[Version, MutantVerdict]:
    """A verdict for each version. `rounds` says which come first if time runs out; each is shuffled."""
    if not suite.uses_module:  # whatever failed such a suite, it would not be the mutant's behaviour
        if shared:
            shared.close()
        return {}
    versions = [version for batch in rounds for version in suite.staging.random.sample(batch, len(batch))]
    versions = list(dict.fromkeys(versions))
    verdicts = _confirmed(suite, _search(suite, shared, versions)) if shared else {}
    wary = False
    while True:
        for version in versions:
            if version not in verdicts:
                verdicts[version] = _in_isolation(suite, version, wary or suite.flaky)
        # A flaky test makes the earlier kills suspect, and its own kills void.
        suspect = suite.flaky and not wary
        wary = suite.flaky
        kills = {version: verdict.test for version, verdict in verdicts.items() if verdict.test}
        void = [version for version, test in kills.items() if suspect or test not in suite.valid]
        if not void:
            return verdicts
        for version in void:
            del verdicts[version]


def _search(
    suite: ValidatedSuite, process: PytestProcess, versions: Sequence[Version]
) -> dict[Version, MutantVerdict]:
    """Decides only plain failures and clean passes. The order of the tests depends on past kills alone."""
    budget = suite.staging.budget
    seconds = min(suite.staging.limits.seconds, 1 + 10 * suite.slowest)
    kills: Counter[str] = Counter()
    verdicts = {}
    spoilt = False
    try:
        for version in versions:
            if budget.left < budget.total / 2:
                break
            if spoilt:
                process.close()
                process = suite.staging.open(suite.reference)
            order = sorted(suite.valid, key=lambda test: -kills[test])
            outcomes = process.run(version, order, until_failure=True, seconds=seconds)
            if spoilt := not process.alive or any(outcome.edited for outcome in outcomes.values()):
                continue
            if killer := next((test for test, outcome in outcomes.items() if outcome.status == "failed"), ""):
                kills[killer] += 1
                verdicts[version] = MutantVerdict("killed", killer)
            elif suite.all_pass(outcomes):
                verdicts[version] = MutantVerdict("survived")
    finally:
        process.close()
    return verdicts


def _confirmed(suite: ValidatedSuite, found: dict[Version, MutantVerdict]) -> dict[Version, MutantVerdict]:
    """Repeats each kill in another worker, among runs on right versions that the tests cannot tell apart."""
    random = suite.staging.random
    kills = [(version, verdict.test) for version, verdict in found.items() if verdict.test]
    if not kills:
        return found
    random.shuffle(kills)
    mixed = [*kills[1:], *((suite.reference, test) for _, test in kills[::KILLS_PER_CONTROL])]
    # A mutant goes first, or a suite could take what it first sees for the right answer.
    # Each killer ends on the reference, where it fails if an earlier run has left something broken.
    closing = [(suite.reference, test) for test in dict.fromkeys(test for _, test in kills)]
    runs = [kills[0], *random.sample(mixed, len(mixed)), *closing]
    with suite.staging.open(kills[0][0]) as process:
        statuses = [(version, process.run(version, [test])[test].status) for version, test in runs]
    if any(status != "passed" for version, status in statuses if version is suite.reference):
        suite.examine()
        return {}
    unrepeated = {version for version, status in statuses if status != "failed"}
    return {version: verdict for version, verdict in found.items() if version not in unrepeated}


def _in_isolation(suite: ValidatedSuite, version: Version, wary: bool) -> MutantVerdict:
    staging = suite.staging
    while suite.valid:
        outcomes = staging.run_fresh(version, suite.valid, until_failure=True)
        test = next((test for test, one in outcomes.items() if one.status in ("failed", "timeout")), "")
        if not test:
            ran = [outcome for outcome in outcomes.values() if outcome.status in ("passed", "skipped")]
            loaded = all(outcome.failed_lines <= len(suite.failed_lines) for outcome in ran)
            return MutantVerdict("survived" if loaded and len(ran) == len(suite.valid) else "error")
        status = outcomes[test].status
        if status == "timeout":
            again, trials = [test], [(version, "timeout"), (suite.reference, "passed")]
        else:
            again = [key for key in outcomes if key == test or outcomes[key].status == "passed"]
            repeated = [(version, "failed"), (suite.reference, "passed")] * REPEATS_IF_FLAKY
            trials = repeated if wary else repeated[:1]
        if all(_gives(suite, each, again, test) == wanted for each, wanted in trials):
            return MutantVerdict("timeout" if status == "timeout" else "killed", test)
        if staging.budget.left <= 0:
            return MutantVerdict("error")
        suite.drop(test, "flaky", ErrorAt("it gave two different results on the same code"))
        suite.examine()
        wary = True
    return MutantVerdict("survived")


def _gives(suite: ValidatedSuite, version: Version, tests: Sequence[str], test: str) -> str:
    outcome = suite.staging.run_fresh(version, tests).get(test)
    return outcome.status if outcome else "missing"
