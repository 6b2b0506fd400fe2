"""Decides which tests count: those that pass, repeatably, on the reference and on right rewrites of it."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from harness.grading.student_tests.messages import MAX_TESTS, ErrorAt, PytestOutcome
from harness.grading.student_tests.pytest_process import PytestProcess, TimeBudget
from harness.grading.student_tests.staging import SUITE_TIME, Staging
from harness.grading.student_tests.tolerances import has_tolerance
from harness.grading.student_tests.versions import Version

SEEDS = 6  # tried before a suspect test is called wrong, or is trusted
MAX_CRASHES = 5
REASONS = {"failed": "wrong", "skipped": "skipped", "timeout": "timeout", "crashed": "crashed"}


class DroppedEntry(NamedTuple):
    """A test or a file that does not count, and why."""

    test: str
    reason: str
    error_at: ErrorAt


class ValidatedSuite:
    """`valid` holds the keys of the tests that still count, in pytest's order."""

    def __init__(self, staging: Staging, reference: Version, rewrites: Sequence[Version]) -> None:
        self.staging = staging
        self.reference = reference
        self.rewrites = rewrites
        self.names: dict[str, str] = {}
        self.valid: list[str] = []
        self.dropped: list[DroppedEntry] = []
        self.failed_lines: list[ErrorAt] = []  # at the top level of a file
        self.flaky = False
        self.calls = 0  # of the module, in a clean run of the valid tests
        self.slowest = 0.0
        self._uses_module_on_import = False

    def validate(self) -> PytestProcess | None:
        """Returns a worker in which versions can take turns, if the suite behaves the same there."""
        if (process := self._collect()) is None:
            return None
        try:
            outcomes = self._first_run(process)
            if not self.dropped and self._can_share(process, outcomes):
                shared, process = process, None
                return shared
        finally:
            if process:
                process.close()
        if self.dropped and (shared_again := self.share()):
            return shared_again
        before = len(self.valid)
        self.examine()
        return self.share() if len(self.valid) < before else None

    def share(self) -> PytestProcess | None:
        if self.flaky or self._uses_module_on_import or not self.valid:
            return None
        process = self.staging.open(self.reference)
        if self._can_share(process, process.run(self.reference, self.valid, until_failure=True)):
            return process
        process.close()
        return None

    def examine(self) -> None:
        """Tries each right version in a new worker, until no more tests fall: one may have needed another."""
        trials = [(self.reference, seed) for seed in range(SEEDS)] + [(each, 0) for each in self.rewrites]
        before = None
        while self.valid and before != len(self.valid):
            before = len(self.valid)
            for version, seed in trials:
                outcomes = self.staging.run_fresh(version, self.valid, seed)
                for test in [test for test in self.valid if test in outcomes]:
                    if not self._holds(outcomes[test], version):
                        reason = "flaky" if version is self.reference else "too tight"
                        self.drop(test, reason, outcomes[test].error_at)
                if version is self.reference and seed == 0:
                    self._measure(outcomes)
        if self.staging.budget.left <= 0:
            self._drop_as_slow(self.valid)

    def drop(self, test: str, reason: str, error_at: ErrorAt) -> None:
        self.valid.remove(test)
        self._note_drop(self.names[test], reason, error_at)
        self.flaky |= reason == "flaky"

    def _collect(self) -> PytestProcess | None:
        """Leaves out, one cause at a time, the files that stop pytest from starting."""
        staging = self.staging
        while staging.files and staging.budget.left > 0:
            process = staging.open(self.reference)
            if (failure := process.collection.failure) is None:
                self._note(process)
                return process
            process.close()
            culprits = [file for file in staging.files if _is_behind(file, failure)]
            culprits = culprits or [file for file in staging.files if self._fails_alone(file)]
            for file in culprits or staging.files[:]:
                staging.files.remove(file)
                self._note_drop(file, "not collected", failure)
        return None

    def _fails_alone(self, file: str) -> bool:
        if self.staging.budget.left <= 0:
            return True
        with self.staging.open(self.reference, files=[file]) as process:
            return not process.alive

    def _note(self, process: PytestProcess) -> None:
        found = process.collection
        redactor = self.staging.redactor
        self.names = redactor.test_names(found.tests) if redactor else dict(found.tests)
        self.valid = list(found.tests)
        self.failed_lines = found.failed_lines
        self._uses_module_on_import = found.calls > 0
        for reason, files in (("not collected", found.broken), ("skipped", found.skipped)):
            for file, error_at in files.items():
                self._note_drop(file, reason, error_at)
        if found.left_out:
            why = ErrorAt(f"only the first {MAX_TESTS} tests are run")
            name = "the other tests" if redactor else f"{found.left_out} more tests"  # a number can hold text
            self.dropped.append(DroppedEntry(name, "over the limit", why))

    def _note_drop(self, name: str, reason: str, error_at: ErrorAt) -> None:
        self.dropped.append(DroppedEntry(name, error_at.reason or reason, error_at))

    def _first_run(self, process: PytestProcess) -> dict[str, PytestOutcome]:
        budget = TimeBudget(SUITE_TIME * self.staging.limits.seconds)
        outcomes = process.run(self.reference, self.valid, budget=budget)
        for _ in range(MAX_CRASHES):
            if (rest := [test for test in self.valid if test not in outcomes]) and budget.left > 0:
                with self.staging.open(self.reference) as successor:
                    outcomes |= successor.run(self.reference, rest, budget=budget)
        self._drop_as_slow([test for test in self.valid if test not in outcomes])
        failed = [test for test in self.valid if outcomes[test].status == "failed"]
        sometimes_pass = self._sometimes_pass([test for test in failed if not outcomes[test].error_at.reason])
        for test, outcome in outcomes.items():
            if outcome.status != "passed":
                reason = "flaky" if test in sometimes_pass else REASONS.get(outcome.status, "flaky")
                self.drop(test, reason, outcome.error_at)
        return outcomes

    def _sometimes_pass(self, failed: list[str]) -> set[str]:
        """One worker is enough: the random numbers move on from one run to the next."""
        if not failed:
            return set()
        budget = TimeBudget(SUITE_TIME * self.staging.limits.seconds)
        with self.staging.open(self.reference, seed=1) as process:
            runs = [process.run(self.reference, failed, budget=budget) for _ in range(SEEDS)]
        return {test for run in runs for test, outcome in run.items() if outcome.status == "passed"}

    def _drop_as_slow(self, tests: Sequence[str]) -> None:
        why = ErrorAt("it was not run, because the tests before it took too long or kept crashing")
        for test in list(tests):
            self.drop(test, "over the limit", why)

    def _can_share(self, process: PytestProcess, first: dict[str, PytestOutcome]) -> bool:
        """`first` is the process's clean run. Fewer calls after it mean that results are being cached."""
        self._measure(first)
        if self._uses_module_on_import or not self.valid or not self.all_pass(first):
            return False
        return all(self._passes(process, right) for right in (self.reference, *self.rewrites))

    def _passes(self, process: PytestProcess, right: Version) -> bool:
        outcomes = process.run(right, self.valid, until_failure=not right.rounded)
        if right.rounded:
            return sum(self._holds(outcome, right) for outcome in outcomes.values()) == len(self.valid)
        return self.all_pass(outcomes)

    def _holds(self, outcome: PytestOutcome, right: Version) -> bool:
        """A test that allows for rounding is not blamed where one last bit happens to pass its tolerance."""
        at = outcome.error_at
        if right.rounded and outcome.status == "failed" and at.text.startswith("AssertionError"):
            return has_tolerance(self.staging.sources.get(PurePath(at.file).as_posix(), ""), at.line)
        return outcome.status == "passed"

    def all_pass(self, outcomes: dict[str, PytestOutcome]) -> bool:
        """Every valid test passed, and together they used the module as much as in a clean run."""
        passed = [outcome for outcome in outcomes.values() if outcome.status == "passed"]
        return len(passed) == len(self.valid) and sum(outcome.calls for outcome in passed) == self.calls

    def _measure(self, clean: dict[str, PytestOutcome]) -> None:
        self.calls = sum(outcome.calls for outcome in clean.values())
        self.slowest = max((outcome.seconds for outcome in clean.values()), default=0)

    @property
    def uses_module(self) -> bool:
        return self._uses_module_on_import or self.calls > 0


def _is_behind(file: str, failure: ErrorAt) -> bool:
    """Whether the failure was in this test file, or in a conftest.py above it."""
    where = PurePath(failure.file)
    return where == PurePath(file) or (where.name == "conftest.py" and where.parent in PurePath(file).parents)
