"""Libraries that are imported before a worker's limits apply, since importing them would use those up."""

import re
from importlib.util import find_spec

from harness.calling.backends import FRAMEWORKS
from harness.grading.intake.submission import Submission


def slow_imports(submission: Submission, with_tests: bool) -> list[str]:
    """Also a framework that is not the submission's flavour: work often checks itself against another."""
    left_out = () if with_tests else [path for path in submission.tests if path != submission.entry]
    files = [
        path
        for path in (*submission.origins, *submission.supplied)
        if path.suffix == ".py" and path not in left_out
    ]
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)
    modules = []
    for framework in (each for each in FRAMEWORKS.values() if each.optional):
        name = f"({'|'.join(framework.packages)})"
        if re.search(rf"(?m)^[ \t]*(from {name}|import [\w., ]*\b{name})\b", text) and framework.installed:
            parts = (part for part, sign in framework.slow_parts if re.search(sign, text))
            modules += [framework.backend, *(part for part in parts if find_spec(part.partition(".")[0]))]
    return modules
