"""Keeps what a suite learns of a private solution out of its report.

A test shares a process with the solution, and so can put anything into any text that its worker sends.
None of that text is passed on. It only chooses among fixed words and words of the student's own files.
"""

import builtins
import re
from collections import Counter
from collections.abc import Collection as Names
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePath

from msgspec.structs import replace

from harness.base.syntax import parse_or_raise
from harness.grading.intake.imports import bare_code, imports_of
from harness.grading.review.missing import MISSING
from harness.grading.student_tests.messages import Collection, ErrorAt
from harness.sandbox.ending import Kind

UNNAMED = "(a test that is made at run time)"
ENDINGS: dict[Kind, str] = {
    "timeout": "ran past the time limit",
    "exit": "ended the process",
    "signal": "crashed",
    "memory": "used too much memory",
    "output": "printed too much",
    "protocol": "broke the connection to the grader",
}
_EXCEPTIONS = {name for name in dir(builtins) if name.endswith(("Error", "Warning", "Exception"))}
_OUR_WORDS = (
    *("it is marked xfail", "a hook kept it from running", "the whole file is skipped"),
    *("pytest stopped before it ran any test", "there is no fixture", "Failed: DID NOT RAISE"),
)
_DEEPEST = 4  # names in a row, lest a suite spell a message with its own words
_DEFINED = re.compile(r"^[ \t]*(?:async[ \t]+)?(?:def|class)[ \t]+(\w+)", re.MULTILINE)


class Redactor:
    """`sources` are the suite's Python files, by their paths."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources

    def collection(self, found: Collection) -> Collection:
        """Its `tests` are left, for the worker to know them by. `test_names` gives the names to show."""

        def files(errors: dict[str, ErrorAt]) -> dict[str, ErrorAt]:
            names = self.test_names(errors)
            return {names[name]: self.error_at(error_at) for name, error_at in errors.items()}

        return replace(
            found,
            broken=files(found.broken),
            skipped=files(found.skipped),
            failed_lines=list(map(self.error_at, found.failed_lines)),
            failure=found.failure and self.error_at(found.failure),
        )

    def test_names(self, keys: Names[str]) -> dict[str, str]:
        """A file and a function, with a number where several tests have the same."""
        plain = {key: self._name(re.sub(r"#\d+$", "", key)) for key in keys}
        totals, seen, names = Counter(plain.values()), Counter[str](), {}
        for key, name in plain.items():
            seen[name] += 1
            names[key] = f"{name}[case {seen[name]}]" if totals[name] > 1 else name
        return names

    def error_at(self, told: ErrorAt) -> ErrorAt:
        place = self.located("", told.file, told.line)
        text = next((words for words in _OUR_WORDS if told.text.startswith(words)), "")
        if (kind := told.text.partition(":")[0]) in _EXCEPTIONS:
            text = ": ".join(filter(None, [kind, self._detail(kind, told.text, place)]))
        return replace(place, text=text, reason=told.reason)

    def located(self, text: str, file: str, line: int) -> ErrorAt:
        """With the place, if the suite has such a line."""
        file = PurePath(file).as_posix()
        is_there = file in self._sources and 0 <= line <= self._sources[file].count("\n") + 1
        return ErrorAt(text, file, line) if is_there else ErrorAt(text)

    def _name(self, told: str) -> str:
        file, *inner = told.split("::")
        if file not in self._sources:
            return UNNAMED
        is_written = len(inner) <= _DEEPEST and self._defined.issuperset(inner)
        return "::".join([file, *(inner if is_written else [UNNAMED])])

    def _detail(self, kind: str, told: str, place: ErrorAt) -> str:
        """What says that the grader may lack something, where the line itself shows as much."""
        if not place.line:
            return ""
        source = self._sources[place.file]
        if kind in ("SyntaxError", "IndentationError"):
            try:
                parse_or_raise(source)
            except SyntaxError as error:
                return error.msg
        imported = {part for each in imports_of(source) for part in each.parts}
        attributes = re.findall(r"\.(\w+)", bare_code(source.split("\n")[place.line - 1]))
        for found in filter(None, (pattern.search(told) for pattern in MISSING)):
            packages = found["module"].split(".") if found["module"] else []
            is_short = len(set(packages)) == len(packages) <= _DEEPEST
            if is_short and imported.issuperset(packages) and found["name"] in {*imported, *attributes}:
                return found[0]
        return ""

    @cached_property
    def _defined(self) -> set[str]:
        return {name for source in self._sources.values() for name in _DEFINED.findall(source)}
