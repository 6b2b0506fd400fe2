"""Tells a module or a name that the grader lacks from one that the student mistyped or left out."""

import re
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from os.path import commonprefix

from harness.calling.backends import BUNDLED, FRAMEWORKS
from harness.engine.references import LIMITS
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.submission import Submission
from harness.grading.review import library_names
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.server import Server

MISSING = (
    re.compile(r"No module named '(?:(?P<module>[\w.]+)\.)?(?P<name>\w+)'(?!; )"),
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"(?<!initialized )module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
)
# Not the short names, which are a letter away from real packages: `copy` from `cupy`, `time` from `timm`.
_OFTEN_IMPORTED = (
    "pytest",
    "hypothesis",
    "math",
    *(n for n in (*FRAMEWORKS, *sys.stdlib_module_names) if len(n) > 4),
)
_SOUNDS_OWN = re.compile(r"(^|_)(my|utils?|helpers?)(_|$)", re.IGNORECASE)


class MissingNames:
    """Explains one submission's errors about a module or a name that is not there."""

    def __init__(self, submission: Submission, layout: SubmissionLayout, server: Server) -> None:
        self._server = server
        paths = (
            path.relative_to(submission.root).with_suffix("")
            for path in (*submission.origins, *submission.supplied)
            if path.suffix == ".py"
        )
        self._files = {".".join(path.parts).removesuffix(".__init__") for path in paths}
        self._not_handed_in = (
            {*layout.modules} - {layout.module} - {name.rpartition(".")[2].lower() for name in self._files}
        )
        self._files |= {layout.module, layout.course_module, submission.module_name}
        self._own = {part for file in self._files for part in file.split(".")}

    def explain(self, message: str) -> str:
        """Completes the sentence "The code ...". Empty if the mistake is surely the student's."""
        if not (found := next(filter(None, (pattern.search(message) for pattern in MISSING)), None)):
            return ""
        module, name = found["module"], found["name"]
        return self._of_library(module, name) if module else self._of_package(name)

    def _of_package(self, name: str) -> str:
        if name in self._not_handed_in:
            return ""
        if name in self._own:
            return f"imports `{name}`, which is in the submission but not where the grader looks for it"
        is_typo = _is_slip(name, _OFTEN_IMPORTED) or get_close_matches(
            name, self._own - set(BUNDLED), cutoff=0.8
        )
        if name not in sys.stdlib_module_names and (is_typo or _SOUNDS_OWN.search(name)):
            return ""
        return f"imports `{name}`, which is neither installed on the grader nor handed in"

    def _of_library(self, module: str, name: str) -> str:
        top = module.partition(".")[0]
        is_own = any(f".{file}".endswith(f".{module}") for file in self._files)
        if (top in self._own and top not in BUNDLED) or (is_own and "." in module):
            return ""
        if _is_slip(name, [*self._names_in(module), *self._own]):
            return ""
        return f"uses `{module}.{name}`, which the grader's version of `{top}` does not have"

    def _names_in(self, module: str) -> list[str]:
        """Asked of a worker, since the judge imports nothing that a submission names."""
        with self._server.start(f"{library_names.__name__}:serve", LIMITS, [*BUNDLED.values()]) as worker:
            try:
                return list(worker.ask({"module": module, "path": [*map(str, BUNDLED.values())]})[0]["names"])
            except WorkerEnded:
                return []


def _is_slip(typed: str, names: Iterable[str]) -> bool:
    """Whether it is one of the names but for case, and one letter added, lost, changed or swapped."""

    def is_near(one: str, other: str) -> bool:
        same = len(commonprefix([one, other]))  # noqa: RUF071  (these are words, not paths)
        one, other = one[same:], other[same:]
        if one[:1].isdigit() or other[:1].isdigit():  # another version, as `pickle5` is
            return False
        swapped = one[:2][::-1] + one[2:]
        return other in (one[1:], swapped) or other[1:] in (one, one[1:])

    return any(is_near(typed.lower(), name.lower()) for name in names if name != typed)
