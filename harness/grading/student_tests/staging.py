"""Stages a student's tests beside a version of our module, in a worker of their own."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from random import Random

import msgspec

from harness.base.closing import Closing
from harness.base.errors import HarnessError
from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.grading.student_tests import WORKER_MODULE
from harness.grading.student_tests.contents import own_sources, suite_contents, suite_setup
from harness.grading.student_tests.given import GivenFiles
from harness.grading.student_tests.graded_code import GradedCode
from harness.grading.student_tests.messages import PytestOutcome
from harness.grading.student_tests.privacy import Redactor
from harness.grading.student_tests.pytest_process import PytestProcess, TimeBudget
from harness.grading.student_tests.versions import Version, Versions
from harness.sandbox.server import Server

# In multiples of the assignment's limit for one test.
IMPORT_TIME, SUITE_TIME, GRADE_TIME = 2, 4, 100
START_SECONDS = 0.05  # charged for each worker, since its clock misses its first moments


class Staging(Closing):
    """Starts pytest processes, each with a copy of a student's tests."""

    def __init__(
        self, submission: Submission, assignment: Assignment, server: Server, code: GradedCode
    ) -> None:
        self.limits = assignment.worker_limits
        self.budget = TimeBudget(GRADE_TIME * self.limits.seconds)
        self._server = server
        with _as_our_fault():
            self._setup = suite_setup(submission, assignment, code)
            self._contents = suite_contents(submission, self._setup)
            self._own_sources = own_sources(submission, self._setup)
            self._given = GivenFiles(assignment.tests)
        self.files = list(self._setup.files)
        written = self._contents | self._own_sources
        self.sources = {
            str(at): data.decode(errors="replace") for at, data in written.items() if at.suffix == ".py"
        }
        self.redactor = Redactor(self.sources) if code.private else None
        # The order of the mutants: the same for the same suite, and unknown without the assignment's seed.
        content = hashlib.sha256(b"".join(self._contents.values()))
        seed = f"{assignment.seed} {content.hexdigest()}"
        self.random = Random(seed)
        self._versions = Versions(code.reference, code.mutated, str(assignment.seed), seed)

    def close(self) -> None:
        self._given.close()

    def open(self, version: Version, seed: int = 0, files: Sequence[str] | None = None) -> PytestProcess:
        self.budget.left -= START_SECONDS
        with ExitStack() as on_failure:
            readable = [*BUNDLED.values(), *filter(None, [self._given.folder])]
            worker = on_failure.enter_context(
                self._server.start(f"{WORKER_MODULE}:serve", self.limits, readable)
            )
            setup = msgspec.structs.replace(
                self._setup,
                folder=str(worker.scratch / "suite"),
                files=list(files or self.files),
                given=str(self._given.folder or ""),
                environment=self._given.environment,
                seed=seed,
            )
            with _as_our_fault():
                _write(Path(setup.folder), self._contents)
                _write(Path(setup.own_folder), self._own_sources)
                self._given.show_in(Path(setup.folder, setup.start_in))
            pack = partial(self._versions.packed, salt=Random(self.random.random()))
            process = PytestProcess(worker, setup, version, pack, self.budget, self.redactor)
            process.collect(IMPORT_TIME * self.limits.seconds)
            on_failure.pop_all()
        return process

    def run_fresh(
        self, version: Version, tests: Sequence[str], seed: int = 0, *, until_failure: bool = False
    ) -> dict[str, PytestOutcome]:
        """What a new pytest process would say. After a test that ends its worker, another takes over."""
        outcomes: dict[str, PytestOutcome] = {}
        while (rest := [test for test in tests if test not in outcomes]) and self.budget.left > 0:
            with self.open(version, seed) as process:
                outcomes |= process.run(version, rest, until_failure=until_failure)
            if until_failure and any(one.status in ("failed", "timeout") for one in outcomes.values()):
                break
        return outcomes


@contextmanager
def _as_our_fault() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HarnessError(
            f"Cannot make a working copy of the tests: {error}. Check the temporary folder's disk."
        ) from error


def _write(folder: Path, contents: Mapping[PurePosixPath, bytes]) -> None:
    for parent in {path.parent for path in contents}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for path, data in contents.items():
        (folder / path).write_bytes(data)
