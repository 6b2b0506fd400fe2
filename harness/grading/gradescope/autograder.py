"""What `run_autograder` runs. results.json is valid from the start, and is replaced as more is known."""

import json
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import msgspec

from harness.base.errors import UsageError
from harness.base.saving import save
from harness.grading.grader import Grader, NothingToGrade
from harness.grading.gradescope.bundle import read_settings
from harness.grading.gradescope.results import Results, of_report, without_report
from harness.grading.settings import GradingSettings
from harness.sandbox import protections

ATTEMPTS = 2


def main(root: Path) -> None:
    def save_results(results: Results) -> None:
        save(root / "results" / "results.json", json.dumps(results, indent=1, allow_nan=False))

    latest = without_report("Grading ran out of time or memory. Please tell your instructor.", False)
    save_results(latest)
    for _ in range(ATTEMPTS):
        try:
            for latest in _stages(root / "submission", read_settings(root / "source")):
                save_results(latest)
            return
        except Exception:
            traceback.print_exc()  # only the staff see it, and it may name what is private
            if not latest["tests"]:
                latest = without_report("The autograder itself failed. Please tell your instructor.", False)
                save_results(latest)


def _stages(folder: Path, settings: GradingSettings) -> Iterator[Results]:
    """Gradescope gives nothing for a run that it stops, so the code part is saved before the slower tests."""
    assignment = settings.assignment
    with Grader(settings) as grader:
        if settings.require_confinement:
            protections.require(protections.probe(grader.server))
        try:
            with grader.open(folder) as submission:
                has_tests = bool(submission.tests) and grader.has_tests_part(submission)
        except UsageError as error:
            yield without_report(str(error), is_graded=True)
            return
        if submission.entry and has_tests and not settings.only and assignment.weights.code:
            with Grader(msgspec.structs.replace(settings, only="code"), grader.server) as code_only:
                yield of_report(code_only.grade(folder), settings, is_final=False)
        try:
            yield of_report(grader.grade(folder), settings)
        except NothingToGrade as error:
            yield without_report(str(error), is_graded=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
