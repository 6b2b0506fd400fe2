"""What `run_autograder` runs. results.json is valid from the start, and is replaced as more is known."""

import json
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.base.saving import save
from harness.grading.grader import Grader, NothingToGrade
from harness.grading.gradescope.bundle import read_settings
from harness.grading.gradescope.results import Results, of_report, staff_notice, without_report
from harness.grading.settings import GradingSettings
from harness.reports.report import Report
from harness.sandbox import protections

ATTEMPTS = 2
KILLED = "The autograder was stopped, perhaps for lack of memory. Please tell your instructor."
OUT_OF_TIME = "Grading reached its limit of {:g} s. Look for slow code or tests, or tell your instructor."
OUR_FAULT = (
    "The autograder or its machine failed, through no fault of yours. Submit again, or tell your instructor."
)


class Autograder:
    """Grades the one submission, and keeps what it has graded if it cannot go on."""

    def __init__(self, root: Path) -> None:
        self._root, self._started = root, time.monotonic()
        self._code: tuple[Report, GradingSettings] | None = None  # once that part is graded
        self._lock = threading.RLock()
        self._is_finished = False
        self._said = {""}

    def run(self, seconds: float) -> None:
        """Gradescope gives 0 for a run that it has to stop, whatever results.json holds by then."""
        self._save_unfinished(KILLED)
        deadline = threading.Timer(seconds, self._stop, [OUT_OF_TIME.format(seconds)])
        deadline.daemon = True
        deadline.start()
        for _ in range(ATTEMPTS):
            try:
                results = self._graded(read_settings(self._root / "source"))
                with self._lock:
                    self._save(results)
                    self._is_finished = True
                return
            except Exception:
                traceback.print_exc()  # only the staff see it, and it may name what is private
                with suppress(UsageError):  # on a full disk, the earlier file stands
                    self._save_unfinished(OUR_FAULT)

    def _graded(self, settings: GradingSettings) -> Results:
        folder, weights = self._root / "submission", settings.assignment.weights
        with Grader(settings) as grader:
            if settings.require_confinement:
                protections.require(protections.probe(grader.server))
            try:
                with grader.open_parts(folder) as copies:
                    submission = min(copies.values(), key=lambda each: not each.entry)
                    has_tests = bool(submission.tests) and grader.has_tests_part(submission)
            except UsageError as error:
                return without_report(str(error), is_graded=True)
            try:
                if submission.entry and has_tests and not settings.only and weights.code and weights.tests:
                    report = self._in_two_parts(folder, settings, grader)
                else:
                    report = grader.grade(folder)
            except NothingToGrade as error:
                return without_report(str(error), is_graded=True)
        return of_report(report, settings)

    def _in_two_parts(self, folder: Path, settings: GradingSettings, grader: Grader) -> Report:
        """The code part is saved before the slower tests, and is not graded twice."""
        if not self._code:
            with Grader(replace(settings, only="code"), grader.server) as code_only:
                self._code = code_only.grade(folder), settings
            self._save_unfinished(KILLED)
        with Grader(replace(settings, only="tests"), grader.server) as tests_only:
            code, tests = self._code[0], tests_only.grade(folder)
        assert tests.mutation
        share = settings.assignment.weights.code_share
        return replace(
            code,
            score=round(share * code.score + (1 - share) * tests.mutation.score, 4),
            passed=code.passed and tests.passed,
            mutation=tests.mutation,
            weights={"code": share, "tests": 1 - share},
            notes=list(dict.fromkeys([*code.notes, *tests.notes])),
            review=code.review or tests.review,
            seconds=round(code.seconds + tests.seconds, 2),
        )

    def _stop(self, reason: str) -> None:
        """Workers end with this process."""
        with self._lock:
            try:
                if not self._is_finished:
                    self._save_unfinished(reason)
            finally:
                os._exit(0)

    def _save_unfinished(self, reason: str) -> None:
        with self._lock:
            self._save(of_report(*self._code, reason) if self._code else without_report(reason, False))

    def _save(self, results: Results) -> None:
        results["execution_time"] = round(time.monotonic() - self._started)
        save(self._root / "results" / "results.json", json.dumps(results, indent=1, allow_nan=False))
        if (notice := staff_notice(results)) not in self._said:
            self._said.add(notice)
            with suppress(OSError):
                print(ascii(notice)[1:-1], flush=True)


if __name__ == "__main__":
    Autograder(Path(sys.argv[1])).run(float(sys.argv[2]))
