"""The files that a student starts from: stubs of the solution, or else the assignment's templates."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

import jinja2

from harness.base.text import read_bytes
from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment
from harness.grading.intake.part_layout import folder_above, import_path
from harness.grading.part import Part
from harness.grading.solution import MAX_FILE_BYTES, Solution, files_in
from harness.grading.solution_mutants import solution_mutants
from harness.grading.stubs.files import stub_files
from harness.grading.students_copy import students_copy

COPY_FOLDER = PurePosixPath("assignment")
_TESTS = '''"""Run these with `pytest`. Replace each skip with a test, and add more of your own.

They are graded by how many faulty versions of the code they catch. A test counts only if it passes on
any right version, so seed your random numbers, compare floats with a tolerance, and use only the public
names that the starter files have.
"""

import pytest
'''
_TEST = """

def test_{name}():
    pytest.skip("to write: compare {target} with your own formula, on sizes that all differ")
"""


class Starter(NamedTuple):
    """By their paths in a student's folder."""

    files: dict[PurePosixPath, str | bytes]
    to_fill_in: list[PurePosixPath]
    has_tests: bool


def starter_from_templates(assignment: Assignment, flavour: str) -> Starter:
    layout = assignment.folder.parts[0].layout
    on_engine = flavour == layout.engine
    root = PurePosixPath("python" if on_engine else ".")
    module = root / (layout.course_folder if on_engine else "") / layout.file_name
    tests = root / "tests" / (layout.tests_folder if on_engine else "") / f"test_{layout.file_name}"
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(assignment.folder.starter or ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    name = layout.course_module if on_engine else layout.module
    facts = {"flavour": flavour, "module": name, "allowed_imports": assignment.importable}
    files: dict[PurePosixPath, str | bytes] = {
        module: templates.get_template("module.py.jinja").render(facts),
        tests: templates.get_template("tests.py.jinja").render(facts),
        PurePosixPath("pytest.ini"): f"[pytest]\npythonpath = {root}\n",
    }
    return Starter(files | _library(flavour, root), [module, tests], has_tests=True)


def starter_from_solution(assignment: Assignment, solution: Solution) -> Starter:
    parts = assignment.folder.parts
    supplied = {path: data for part in parts for path, data in part.supplied.items()}
    stubs = stub_files(solution, parts, supplied)
    files: dict[PurePosixPath, str | bytes] = {**stubs, **supplied}
    to_fill_in = [path for path, text in stubs.items() if "NotImplementedError" in text]
    if has_tests := bool(assignment.weights.tests and solution_mutants(assignment)):
        tests = PurePosixPath("tests", f"test_{parts[0].layout.module}.py")
        roots = " ".join(dict.fromkeys([*(str(_root_of(part)) for part in parts), "."]))
        files = {
            tests: _skeleton(parts),
            PurePosixPath("pytest.ini"): f"[pytest]\npythonpath = {roots}\n",
        } | files
        to_fill_in.append(tests)
    for part in parts:
        files |= _library(part.flavour or "", _root_of(part)) | files
    files |= {COPY_FOLDER / path: content for path, content in students_copy(assignment).items()}
    return Starter(_instructions(assignment) | files, to_fill_in, has_tests)


def _library(flavour: str, root: PurePosixPath) -> dict[PurePosixPath, str | bytes]:
    """A framework that comes with the harness, and that students could not install."""
    if not (home := BUNDLED.get(flavour)):
        return {}
    return {
        root / file.relative_to(home).as_posix(): file.read_bytes() for file in sorted(home.rglob("*.py"))
    }


def _instructions(assignment: Assignment) -> dict[PurePosixPath, str | bytes]:
    if not (page := assignment.folder.instructions):
        return {}
    top = PurePosixPath(page.name)
    pages = {top / name: file for name, file in files_in(page).items()} if page.is_dir() else {top: page}
    return {name: read_bytes(file, MAX_FILE_BYTES) for name, file in pages.items()}


def _root_of(part: Part) -> PurePosixPath:
    """The folder from which its module is imported."""
    return folder_above(part.file, import_path(part.file)) or PurePosixPath()


def _skeleton(parts: tuple[Part, ...]) -> str:
    targets: dict[str, dict[str, None]] = {}
    for part in parts:
        targets.setdefault(part.layout.course_module, {})[part.target] = None
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, names in targets.items())
    tests = (_TEST.format(name=re.sub(r"\W", "_", part.name), target=part.target) for part in parts)
    return f"{_TESTS}\n{imports}{''.join(tests)}"
