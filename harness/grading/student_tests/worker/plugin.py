"""The pytest plugin that collects a suite once, and then runs whichever tests the judge names."""

import os
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from harness.grading.student_tests.messages import (
    MAX_FAILED_LINES,
    MAX_TESTS,
    MAX_TEXT,
    Collection,
    ErrorAt,
    PytestOutcome,
    SuiteSetup,
)
from harness.grading.student_tests.worker import internals
from harness.grading.student_tests.worker.concealment import CodeIsHidden
from harness.grading.student_tests.worker.facade import Facade
from harness.grading.student_tests.worker.imports import ForbiddenImport
from harness.grading.student_tests.worker.seeding import derandomize_hypothesis
from harness.grading.student_tests.worker.statements import StatementRunner
from harness.sandbox.clock import own_time


class PytestDriver:
    """A pytest plugin that takes over pytest's loop over the tests."""

    def __init__(
        self,
        facade: Facade,
        setup: SuiteSetup,
        runner: StatementRunner,
        serve: Callable[["PytestDriver", Collection], None],
    ) -> None:
        self._facade = facade
        self._setup = setup
        self._folder = setup.folder
        self._runner = runner
        self._serve = serve
        self._items: dict[str, pytest.Item] = {}
        self._broken: dict[str, ErrorAt] = {}
        self._skipped: dict[str, ErrorAt] = {}
        self._raised: list[BaseException] = []
        self.failure = ErrorAt("pytest stopped before it ran any test")

    def run(self, keys: list[str], until_failure: bool) -> Iterator[PytestOutcome]:
        items = [self._items[key] for key in keys]
        for item, following in zip(items, [*items[1:], None], strict=True):
            calls, start = self._facade.calls, own_time()
            status, error_at = self._verdict(item, internals.run_test(item, following))
            stop = until_failure and status == "failed"
            if stop:
                with suppress(Exception, pytest.fail.Exception):  # the test has failed already
                    internals.tear_down_fixtures(item.session)
            self._forget_exceptions()
            seconds = max(0, own_time() - start)
            calls = self._facade.calls - calls
            yield PytestOutcome(status, error_at, calls, seconds, self._facade.left_an_edit())
            if stop:
                return

    def error_at(self, error: BaseException) -> ErrorAt:
        wrappers = (pytest.Collector.CollectError, pytest.UsageError)
        while isinstance(error, wrappers) and error.__cause__:
            error = error.__cause__
        origin = self._runner.origin(error)
        error = origin or error
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, pytest.FixtureLookupError):
            text = f"there is no fixture named {error.argname!r}"
        elif isinstance(error, SyntaxError):
            text = f"{type(error).__name__}: {error.msg}"
            places.append((error.filename or "", error.lineno or 0))
        else:
            text = f"{type(error).__name__}: {str(error)[: 4 * MAX_TEXT]}".removesuffix(": ")
        file, line = next((at for at in reversed(places) if at[0].startswith(self._folder)), ("", 0))
        # Folder names and addresses differ from run to run, and a report must not.
        text = text.replace(self._setup.given, "{files}") if self._setup.given else text
        text = text.replace(self._folder, ".").replace(str(Path(self._folder).parent), "..")
        text = re.sub(r"0x[0-9a-f]{6,}", "0x...", " ".join(text.split()))
        reason: Any = "not collected" if origin else ""
        if isinstance(error, CodeIsHidden):
            reason = "reads the code"
        elif isinstance(error, ForbiddenImport):
            reason = "import"
        elif isinstance(error, ImportError) or (origin and isinstance(error, pytest.skip.Exception)):
            reason = "import failed"
        file = os.path.normpath(file)[len(self._folder) + 1 :]
        return ErrorAt(_short(text), _short(file), line or 0, reason)

    def _forget_exceptions(self) -> None:
        """Their tracebacks keep a test's arrays alive."""
        self._raised = []
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)

    def _verdict(self, item: pytest.Item, phases: list[pytest.TestReport]) -> tuple[Any, ErrorAt]:
        excused = (pytest.skip.Exception, pytest.xfail.Exception)
        failures = [error for error in self._raised if not isinstance(error, excused)]
        if any(mark.args[:1] != (False,) for mark in item.iter_markers("xfail")):
            return "skipped", ErrorAt("it is marked xfail")
        if self._raised:
            return "failed" if failures else "skipped", self.error_at((failures or self._raised)[0])
        ran = any(phase.when == "call" for phase in phases)
        return ("passed", ErrorAt()) if ran else ("skipped", ErrorAt("a hook kept it from running"))

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """Notes the exception itself, which a conftest.py that edits reports cannot change.

        pytest's own report would format a traceback, which takes longer than most tests.
        """
        if call.excinfo:
            self._raised.append(call.excinfo.value)
        outcome: Any = "failed" if call.excinfo else "passed"
        phase: Any = call.when
        return pytest.TestReport(item.nodeid, (item.nodeid, 0, item.name), {}, outcome, None, phase)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):  # two folders may each have a test file of this name
            earlier = getattr(sys.modules.get(collector.path.stem), "__file__", None)
            if earlier and earlier != str(collector.path):
                del sys.modules[collector.path.stem]

    def pytest_exception_interact(self, node: pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo:
            self._broken[_short(node.nodeid)] = self.error_at(call.excinfo.value)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped[_short(report.nodeid)] = ErrorAt("the whole file is skipped")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        seen: Counter[str] = Counter()
        for item in session.items[:MAX_TESTS]:
            name = _short(item.nodeid.partition("[")[0])
            seen[name] += 1
            self._items[f"{name}#{seen[name]}"] = item
            derandomize_hypothesis(getattr(item, "obj", None))
        names = {key: _short(item.nodeid) for key, item in self._items.items()}
        left_out = len(session.items) - len(names)
        failed_lines = self._note_failed_statements({str(item.path) for item in session.items})
        found = Collection(names, self._broken, self._skipped, failed_lines, left_out, self._facade.calls)
        self._serve(self, found)

    def _note_failed_statements(self, files_with_tests: set[str]) -> list[ErrorAt]:
        """Lists the tests and the files that were lost to them."""
        lines: dict[ErrorAt, None] = {}
        for file, error, test in self._runner.failed:
            lines[error_at := self.error_at(error)] = None
            name = Path(os.path.relpath(file, self._folder)).as_posix()
            if test:
                self._broken[_short(f"{name}::{test}")] = error_at
            elif name in self._setup.files and file not in files_with_tests and name not in self._skipped:
                self._broken.setdefault(_short(name), error_at)
        return list(lines)[:MAX_FAILED_LINES]

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Any:
        try:
            return (yield)
        except Exception as error:
            self.failure = self.error_at(error.__cause__ or error)
            raise

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.failure = self.error_at(excinfo.value)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.failure = self.error_at(excinfo.value)


def _short(text: str) -> str:
    return text[:MAX_TEXT].encode("utf-8", "replace").decode()
