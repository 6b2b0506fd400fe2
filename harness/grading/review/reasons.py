"""Reads a report's errors for signs that the code would have run on its author's machine."""

import re
import sys
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.newer_syntax import needs_newer_python
from harness.grading.intake.submission import Submission
from harness.grading.part import Part
from harness.grading.review.guarded_imports import absent_packages
from harness.grading.review.missing import MissingNames
from harness.reports.model import FAILING, ReportData
from harness.sandbox.server import Server

PYTHON = "Python {}.{}".format(*sys.version_info)
MAX_ERRORS = 20
_IMPORT = re.compile(r"(import|from) [^;]+")
# An error's text, and what it says of the code.
_SIGNS = {
    r"InductorError|BackendCompilerFailed|CppCompileError|C\+\+ compiler|Ninja is required": (
        "needs a compiler, which the sandbox blocks"
    ),
    r"\[Errno (1|38)\]|name resolution|Name or service not known|URLError": (
        "starts a program, uses the network or makes another system call that the sandbox blocks"
    ),
    r"\[Errno 13\]": "uses a file outside its own folder, which the sandbox blocks",
    r"shared object|DLL load failed": "needs a compiled library that the grader cannot load",
    r"not compiled with \w+ enabled|no NVIDIA driver|No CUDA GPUs|not linked with support for": (
        "needs a GPU, which the grader does not give it"
    ),
    r"Numpy is not available|Could not infer dtype of numpy": (
        "passes arrays between numpy and torch, whose versions in the grader do not fit each other"
    ),
    r"was removed (in|from)|was a deprecated alias": "uses a name that the grader's libraries have dropped",
}


def why_review(report: ReportData, copies: Mapping[Part, Submission], server: Server) -> str:
    """Empty if the environment has no part in any lost mark, as far as can be told."""
    reasons = [
        reason
        for part, submission in copies.items()
        for checks in [[check for check in report.checks if check.part in ("", part.name)]]
        for reason in _of_part(replace(report, checks=checks), submission, part.layout, server)
    ]
    return " ".join(list(dict.fromkeys(reasons))[:3])


def _of_part(
    report: ReportData, submission: Submission, layout: SubmissionLayout, server: Server
) -> list[str]:
    errors = {"The code": [check.message for check in report.checks if check.status in FAILING]}
    if report.mutation and report.mutation.score < 1:
        errors["A test"] = [test.message for test in report.mutation.dropped if test.reason != "import"]
    missing = MissingNames(submission, layout, server)
    reasons = [
        f"{part} {reason}."
        for part, messages in errors.items()
        for message in list(dict.fromkeys(messages))[:MAX_ERRORS]
        for reason in _reasons(message, submission, missing)
    ]
    stops = (check.location for check in report.checks if check.status == "crashed")
    reasons += [
        f"The code {lack}."
        for line in dict.fromkeys(location.code for location in stops if location and location.code)
        for package in absent_packages(submission, line)
        if (lack := missing.explain(f"No module named '{package}'"))
    ]
    reasons += [
        f"The line `{check.location.code}` loads a library that needs more time or memory than is allowed."
        for check in report.checks
        if check.status in FAILING and check.location and _IMPORT.fullmatch(check.location.code)
        if re.search("ran past the limit|memory", check.message)
    ]
    return reasons


def _reasons(message: str, submission: Submission, missing: MissingNames) -> Iterator[str]:
    if sign := next((meaning for text, meaning in _SIGNS.items() if re.search(text, message)), ""):
        error = re.search(r"\w+(Error|Failed): .{0,120}", message)
        yield f"{sign} ({error[0].rstrip('. ')})" if error else sign
    elif "SyntaxError" in message:
        for path, (shown, _) in submission.origins.items():
            if path.suffix == ".py" and needs_newer_python(path.read_text("utf-8", "replace")):
                yield f"has syntax, in {shown}, that is newer than the grader's {PYTHON}"
    elif lack := missing.explain(message):
        yield lack
