"""The built-in assignments that have a solution, which nothing checks when a student is graded."""

import shutil
import tomllib

import pytest
from support import FIXTURES, ROOT, harness, reported

from harness.assignments import BUILT_IN, built_in_names
from harness.grading.assignment import load_assignment
from harness.grading.cases import cases_of
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import grade_solution
from harness.grading.solution_mutants import solution_mutants

each_with_a_solution = pytest.mark.parametrize("name", [n for n in built_in_names() if n != "additive"])


@each_with_a_solution
@pytest.mark.sweep(keep=3)
def test_the_solution_gets_full_marks_on_stored_cases(name, warm):
    assignment = load_assignment(name)
    assert [part.name for part in assignment.folder.parts if not cases_of(part).stored] == []
    with Grader(GradingSettings(assignment, "code"), warm) as grader:
        report = grade_solution(grader, assignment.folder.solution)
    assert (report.passed, report.score) == (True, 1), report


@each_with_a_solution
def test_the_manual_gives_its_parts_and_the_number_of_its_mutants(name):
    assignment = load_assignment(name)
    parts = ", ".join(f"`{part.name}`" for part in assignment.folder.parts)
    rows = (ROOT / "docs" / "assignments.md").read_text().splitlines()
    (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
    assert row.endswith(f"| {parts} | {len(solution_mutants(assignment))} |")


@pytest.mark.parametrize("name", built_in_names())
def test_the_instructions_give_the_command_that_grades_it(name):
    assert f"harness grade . --assignment {name}\n" in load_assignment(name).folder.instructions.read_text()


def test_a_wheel_holds_every_kind_of_file():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [path for path in BUILT_IN.rglob("*.*") if path.suffix not in (".py", ".pyc")]
    assert len(files) > 80
    assert [path for path in files if not any(map(path.match, settings["package-data"]["*"]))] == []


def test_a_student_goes_from_the_starter_files_to_full_marks(tmp_path):
    assert harness("start", "hw", "--assignment", "rope", cwd=tmp_path).returncode == 0
    assert "apply_rope" in (tmp_path / "hw" / "instructions.md").read_text()
    shutil.copy(BUILT_IN / "rope" / "solution" / "rope.py", tmp_path / "hw")
    shutil.copy(FIXTURES / "built_in" / "test_rope.py", next((tmp_path / "hw").rglob("test_*.py")))
    done, report = reported("grade", ".", "--assignment", "rope", cwd=tmp_path / "hw")
    assert (done.returncode, report["score"], report["mutation"]["killed"]) == (0, 1, 9), done.stdout
