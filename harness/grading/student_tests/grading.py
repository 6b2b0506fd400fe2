"""Grades the tests of one submission."""

import re
from importlib.util import find_spec

from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.grading.student_tests import WORKER_MODULE
from harness.grading.student_tests.feedback import cause_of_loss, explain, result_of, summarise
from harness.grading.student_tests.graded_code import GradedCode
from harness.grading.student_tests.run_mutants import MutantVerdict, run_mutants
from harness.grading.student_tests.staging import Staging
from harness.grading.student_tests.validation import ValidatedSuite
from harness.grading.student_tests.versions import Version
from harness.reports.model import MutationResult
from harness.sandbox.server import Server

# Imported once in the server if the suite uses them, and not again by each worker.
LIBRARIES = {name: each.backend for name, each in FRAMEWORKS.items() if each.optional}
LIBRARIES["hypothesis"] = "hypothesis.extra.numpy"
TORCH_TESTING = "harness.grading.student_tests.worker.torch_testing"


def grade_suite(
    submission: Submission, assignment: Assignment, code: GradedCode, server: Server
) -> MutationResult:
    verdicts: dict[Version, MutantVerdict] = {}
    suite = None
    if submission.tests:
        server.preload([WORKER_MODULE, *_libraries(submission, code)])
        rounds = [
            [
                each
                for target in code.mutants
                for each in target.versions
                if (target.tier == "stretch") == later
            ]
            for later in (False, True)
        ]
        with Staging(submission, assignment, server, code) as staging:
            suite = ValidatedSuite(staging, code.reference, code.rewrites)
            verdicts = run_mutants(suite, suite.validate(), rounds)
    names, results = suite.names if suite else {}, []
    for target in code.mutants:
        found = [verdicts.get(version, MutantVerdict("survived")) for version in target.versions]
        results.append(result_of(target, found, names, code, assignment.feedback))
    cause = cause_of_loss(suite, submission)
    mutation = summarise(results, len(suite.valid) if suite else 0, assignment, cause)
    mutation.dropped = explain(suite.dropped, submission) if suite else []
    return mutation


def _libraries(submission: Submission, code: GradedCode) -> list[str]:
    used = (*submission.suite.tests, *submission.suite.support)
    files = [submission.root / path for path in used if path.suffix == ".py"]
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)

    def is_used(name: str) -> bool:
        return bool(re.search(rf"^\s*(from|import)\s.*\b{name}\b", text, re.MULTILINE) and find_spec(name))

    warmed = [warm for name, warm in LIBRARIES.items() if name in code.flavours or is_used(name)]
    return warmed + [TORCH_TESTING] * ("assert_close" in text and is_used("torch"))
