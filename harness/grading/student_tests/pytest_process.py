"""One worker that has collected the suite, as the judge sees it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness.base.closing import Closing
from harness.base.errors import HarnessError, UsageError
from harness.grading.student_tests.messages import Collection, ErrorAt, PytestOutcome, SuiteSetup
from harness.grading.student_tests.privacy import ENDINGS, Redactor
from harness.grading.student_tests.versions import Version
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.wire import GARBLED
from harness.sandbox.worker import Worker

Reply = TypeVar("Reply")


class TimeBudget:
    """Seconds of the suite's own time, so that a busy machine does not use them up."""

    def __init__(self, seconds: float) -> None:
        self.total = self.left = seconds


class PytestProcess(Closing):
    """Its first run is as clean as a new pytest process. Later runs inherit what earlier ones left behind."""

    def __init__(
        self,
        worker: Worker,
        setup: SuiteSetup,
        version: Version,
        pack: Callable[[Version], NDArray[np.uint8]],
        budget: TimeBudget,
        redactor: Redactor | None,
    ) -> None:
        self._worker = worker
        self._folder = setup.folder
        self._pack = pack
        self._version = version
        self._redactor = redactor
        self._budget = budget
        self.collection = Collection()
        self.alive = False
        self._charged = 0.0  # for the latest reply
        try:
            reply, _ = worker.ask(msgspec.to_builtins(setup), {"bytecode": pack(version)}, seconds=60)
        except WorkerEnded as ended:
            raise HarnessError(f"A version of the reference {ended} as it was loaded.") from None
        if reply:
            raise (UsageError if redactor else HarnessError)(  # what is public is ours
                f"Tests cannot be graded, since {version.label} raises {reply['error']} as it is imported. "
                "The instructor should run `harness assignment check`."
            )

    def collect(self, seconds: float) -> None:
        try:
            found = self._receive(Collection, seconds)
            self.collection = self._redactor.collection(found) if self._redactor else found
        except WorkerEnded as ended:
            self.collection = Collection(failure=self._error_at(ended, "importing the tests", blame=0))
        self.alive = self.collection.failure is None

    def run(
        self,
        version: Version,
        tests: Sequence[str],
        *,
        until_failure: bool = False,
        seconds: float | None = None,
        budget: TimeBudget | None = None,
    ) -> dict[str, PytestOutcome]:
        """Stops early at a test that ends the worker, when a budget is spent or, if asked, at a failure."""
        present = [test for test in tests if self.alive and test in self.collection.tests]
        outcomes = dict.fromkeys(set(tests).difference(present), PytestOutcome("missing"))
        if present:
            swap = {} if version is self._version else {"bytecode": self._pack(version)}
            self._version = version
            self._worker.send({"tests": present, "until_failure": until_failure}, swap)
        for test in present:
            outcomes[test] = outcome = self._outcome(seconds)
            if budget and outcome.status != "timeout":
                budget.left -= outcome.seconds
            spent = (budget or self._budget).left < 0 and test != present[-1]
            self.alive = outcome.status in ("passed", "failed", "skipped") and not spent
            if not self.alive or (until_failure and outcome.status == "failed"):
                break
        return {test: outcomes[test] for test in tests if test in outcomes}

    def close(self) -> None:
        self._worker.close()

    def _outcome(self, seconds: float | None) -> PytestOutcome:
        try:
            outcome = self._receive(PytestOutcome, seconds)
        except WorkerEnded as ended:
            error_at = self._error_at(ended, "it", blame=-1)
            return PytestOutcome("timeout" if ended.kind == "timeout" else "crashed", error_at)
        self._budget.left -= max(0, outcome.seconds - self._charged)
        seconds, failed_lines = max(outcome.seconds, self._charged), len(self.collection.failed_lines)
        error_at = self._redactor.error_at(outcome.error_at) if self._redactor else outcome.error_at
        return msgspec.structs.replace(outcome, seconds=seconds, failed_lines=failed_lines, error_at=error_at)

    def _receive(self, kind: type[Reply], seconds: float | None) -> Reply:
        before = self._worker.charged
        try:
            return msgspec.convert(self._worker.receive(seconds)[0], kind)
        except (msgspec.ValidationError, UnicodeError):
            raise WorkerEnded("protocol", GARBLED, []) from None
        except HarnessError:
            if not self._redactor:
                raise
            raise HarnessError("A worker failed as it ran the tests.") from None  # it may quote the tests
        finally:
            self._charged = self._worker.charged - before
            self._budget.left -= self._charged

    def _error_at(self, ended: WorkerEnded, subject: str, blame: int) -> ErrorAt:
        """`blame` picks among the suite's own frames, outermost first."""
        own = [(file, line) for file, line, _ in ended.stack if file.startswith(self._folder)] or [("", 0)]
        file, line = own[blame]
        file = file[len(self._folder) + 1 :]
        if self._redactor:
            return self._redactor.located(f"{subject} {ENDINGS[ended.kind]}", file, line)
        return ErrorAt(f"{subject} {ended.message}", file, line)
