"""Stages a student's tests beside a version of our module, in a worker of their own."""

import hashlib
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from os.path import commonpath
from pathlib import Path
from random import Random

import msgspec

from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.grading.student_tests import WORKER_MODULE
from harness.grading.student_tests.messages import PytestOutcome, SuiteSetup
from harness.grading.student_tests.pytest_process import PytestProcess, TimeBudget
from harness.sandbox.server import Server

# In multiples of the assignment's limit for one test.
IMPORT_TIME, SUITE_TIME, GRADE_TIME = 2, 4, 100
START_SECONDS = 0.05  # charged for each worker, since its clock misses its first moments


class Staging:
    """Starts pytest processes, each with a copy of a student's tests."""

    def __init__(
        self, submission: Submission, setup: SuiteSetup, assignment: Assignment, server: Server
    ) -> None:
        self.limits = assignment.limits
        self.budget = TimeBudget(GRADE_TIME * self.limits.seconds)
        self.files = list(setup.files)
        self._submission = submission
        self._setup = setup
        self._server = server
        # The order of the mutants: the same for the same suite, and unknown without the assignment's seed.
        content = hashlib.sha256(b"".join(test.read_bytes() for test in submission.tests))
        self.random = Random(f"{assignment.seed} {content.hexdigest()}")

    def open(self, source: str, seed: int = 0, files: Sequence[str] | None = None) -> PytestProcess:
        self.budget.left -= START_SECONDS
        with ExitStack() as on_failure:
            worker = on_failure.enter_context(
                self._server.start(f"{WORKER_MODULE}:serve", self.limits, [*BUNDLED.values()])
            )
            folder = worker.scratch / "suite"
            for path in (*self._submission.tests, *self._submission.test_support):
                copy = folder / path.relative_to(self._submission.root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
            setup = msgspec.structs.replace(
                self._setup, folder=str(folder), files=list(files or self.files), seed=seed
            )
            process = PytestProcess(worker, setup, source, Random(self.random.random()), self.budget)
            process.collect(IMPORT_TIME * self.limits.seconds)
            on_failure.pop_all()
        return process

    def run_fresh(
        self, source: str, tests: Sequence[str], seed: int = 0, *, until_failure: bool = False
    ) -> dict[str, PytestOutcome]:
        """What a new pytest process would say. After a test that ends its worker, another takes over."""
        outcomes: dict[str, PytestOutcome] = {}
        while (rest := [test for test in tests if test not in outcomes]) and self.budget.left > 0:
            with self.open(source, seed) as process:
                outcomes |= process.run(source, rest, until_failure=until_failure)
            if until_failure and any(one.status in ("failed", "timeout") for one in outcomes.values()):
                break
        return outcomes


def home_folder(submission: Submission) -> Path:
    """Where the student most likely runs pytest from: the folder that holds the tests and the module."""
    files = [*submission.tests, *submission.test_support, *filter(None, [submission.entry])]
    return Path(commonpath([file.parent for file in files]))
