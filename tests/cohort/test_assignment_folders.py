"""A class, and Gradescope, for an assignment with parts and a private solution."""

import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import courses
import pytest
from courses import FIRST, SECOND, SECRET, WORK
from handins import write
from support import edited, harness

from harness.grading.assignment import load_assignment
from harness.grading.cohort.exports import open_export
from harness.grading.cohort.hand_in import HandIn
from harness.grading.cohort.result import StoredResult
from harness.grading.cohort.sheets import GradeRow, grades_csv
from harness.grading.gradescope.bundle import autograder_zip, read_settings
from harness.grading.gradescope.results import of_report
from harness.grading.settings import GradingSettings
from harness.reports.model import CodeResult, PartResult
from harness.reports.report import Report
from harness.sandbox.hiding import is_hidden
from harness.sandbox.protections import probe

UNSCALED = edited(FIRST, (" / q.shape[-1] ** 0.5", ""))
STUB = "def again(q, k, v):\n    raise NotImplementedError\n"
confined = pytest.mark.skipif(not probe()["files"], reason="needs Landlock")


def reading(path):
    """Work whose report shows the file, if it can be read."""
    return WORK | {"hw/second.py": f"raise ValueError(open({str(path)!r}).read()[-40:])\n{SECOND}"}


def each(**students):
    return {f"{name}/{path}": text for name, files in students.items() for path, text in files.items()}


def test_a_class_has_a_column_a_part_and_resumes(tmp_path):
    students = each(al=WORK, bo={"first.py": UNSCALED, "second.py": SECOND}, cy=WORK | {"hw/second.py": STUB})
    folder = write(tmp_path / "class", students | {"di/notes.txt": "none"})
    courses.two_parts(folder / "course")
    (folder / "eve.py").symlink_to(folder / "course/solution/hw/first.py")

    def graded(course):
        done = harness("grade-class", folder, "--out", tmp_path / "out", "--assignment", course, "--jobs", 1)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Left out course, eve.py" in graded(folder / "course/assignment.toml")
    rows = list(csv.DictReader((tmp_path / "out/grades.csv").read_text().splitlines()))
    assert {row["submission"]: (row["attend"], row["again"]) for row in rows} == {
        "al": ("1.0", "1.0"),
        "bo": ("0.75", "1.0"),
        "cy": ("1.0", "0.0"),
        "di": ("0.0", "0.0"),
    }
    assert rows[2]["cause"].startswith("again: ") and "NotImplementedError" in rows[2]["cause"]
    page = (tmp_path / "out/class.html").read_text()
    assert rows[1]["pitfalls"] in page.partition('id="pitfalls-1"')[2].partition('id="pitfalls-2"')[0]
    assert "0.92" in page.partition('id="parts"')[2].partition("Pitfalls")[0]
    assert not any(SECRET in path.read_text() for path in (tmp_path / "out").rglob("*.*"))
    (folder / "eve.py").unlink()
    assert "3 were unchanged" in graded((folder / "course").rename(tmp_path / "moved"))


@pytest.mark.parametrize(
    "file", ["solution/hw/first.py", "solution/hw/helpers.py", "again.toml", "cases/again.jsonl"]
)
def test_a_changed_file_of_the_assignment_regrades(file, tmp_path):
    course = courses.two_parts(tmp_path)
    before = GradingSettings(load_assignment(course)).digest()
    write(course, {file: ((course / file).read_text() if (course / file).exists() else "") + "\n"})
    assert GradingSettings(load_assignment(course)).digest() != before


TWO_FILES = {"first.py": FIRST, "second.py": SECOND}
OWN_NAMES = {"q1.py": FIRST, "q2.py": SECOND}
CANVAS = {
    f"{who}_50{n}_900{n}{at}_{name}": text
    for n, who in enumerate(["al", "bo"])
    for at, (name, text) in enumerate(TWO_FILES.items())
}


@pytest.mark.parametrize(
    ("files", "sizes"),
    [
        (each(al=TWO_FILES, bo=TWO_FILES), [1, 1]),
        (each(al=OWN_NAMES, bo=OWN_NAMES), [1, 1]),
        (each(al=TWO_FILES), [1]),
        (each(al=OWN_NAMES), [1]),
        (each(al=WORK | {"assignment/assignment.toml": "", "hw.ipynb": "def again"}), [1]),
        (each(wrapper=each(al=WORK, bo=WORK, cy={"second.py": SECOND})), [1, 1, 1]),
        (each(wrapper={"al.py": FIRST + SECOND, "bo.py": FIRST}), [1, 1]),
        ({f"{who}_{name}": text for who in ("al", "bo") for name, text in TWO_FILES.items()}, [2, 2]),
        (CANVAS, [2, 2]),
    ],
)
def test_the_files_of_several_parts_are_one_students(files, sizes, tmp_path):
    layout = load_assignment(courses.two_parts(tmp_path / "course")).folder.parts[0].layout
    with open_export(write(tmp_path / "class", files), layout) as export:
        assert [len(hand_in.items) for hand_in in export.hand_ins] == sizes


def test_a_part_named_as_a_column_is_told_apart(tmp_path):
    course = courses.assignment(tmp_path, {"m.py": "def score(): 1\ndef other(): 1"}, ["score", "other"])
    row = GradeRow.of(StoredResult.zero("al", "no code", "none"), "")
    header = grades_csv([(HandIn("al"), row)], load_assignment(course)).decode().splitlines()[0].split(",")
    assert (header.count("score"), header[6:8]) == (1, ["score (part)", "other"])


@confined
@pytest.mark.parametrize("on_path", ["", "course/solution"])
def test_the_solution_cannot_be_read_on_the_search_path(on_path, tmp_path):
    file = courses.two_parts(tmp_path / "course") / "solution/hw/first.py"
    write(tmp_path / "al", reading(file))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / on_path)}
    done = harness("grade", "../al", "--assignment", ".", cwd=tmp_path / "course", env=environment)
    assert "PermissionError" in done.stdout and SECRET not in done.stdout


@pytest.mark.parametrize("command", ["grade al", "diff al", "grade-class al --out out", "export gradescope"])
def test_without_confinement_the_instructor_is_warned(command, tmp_path):
    courses.two_parts(tmp_path / "course")
    program = (
        "from harness.sandbox import protections; protections._found.update(files=False)\n"
        "from harness.cli import main; main()"
    )
    arguments = [sys.executable, "-c", program, *command.split(), "--assignment", "course"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert "can read your solution" in done.stderr


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The unpacked zip of an assignment whose files lay in several places, and are gone."""
    top = tmp_path_factory.mktemp("gradescope")
    course = courses.two_parts(top / "own/course", 'points = 10\nrewrites = ["../others"]')
    write(top / "own/others", WORK)
    code = (course / "solution").rename(top / "own/code")
    write(code, {"hw/plots.py": "import jinja2, hw.first"})
    write(
        course,
        {"assignment.toml": (course / "assignment.toml").read_text().replace('"solution"', '"../code"')},
    )
    write(course, {"again.toml": edited((course / "again.toml").read_text(), ('"hw/s', f'"{code}/hw/s'))})
    done = harness("export", "gradescope", "--assignment", course, cwd=top)
    assert "It holds your solution" in done.stdout, done.stderr
    assert not (course / "cases").exists()
    shutil.rmtree(top / "own")
    zipfile.ZipFile(top / "autograder.zip").extractall(top / "source")
    return top


def run(root, files):
    shutil.rmtree(root / "submission", ignore_errors=True)
    write(root / "submission", files)
    write(root, {"venv/bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"'})
    (root / "venv/bin/python").chmod(0o755)
    subprocess.run(["bash", root / "source/run_autograder"], timeout=300)
    text = (root / "results/results.json").read_text()
    assert SECRET not in text
    return json.loads(text)


def test_gradescope_has_an_entry_a_part(root):
    results = run(root, {"first.py": FIRST})
    entries = [(entry["name"], entry["score"], entry["max_score"]) for entry in results["tests"]]
    assert (results["score"], entries) == (5, [("attend", 5, 5), ("again", 0, 5)])


@confined
def test_the_unpacked_solution_cannot_be_read(root):
    [file] = (root / "source/assignment/private").rglob("first.py")
    assert "PermissionError" in run(root, reading(file))["output"]


def test_the_zip_has_cases_and_installs_what_the_solution_needs(root):
    folder = read_settings(root / "source").assignment.folder
    assert all(path.exists() for path in (*folder.rewrites, *(part.cases for part in folder.parts)))
    assert "torch" not in (root / "source/setup.sh").read_text().partition("install()")[2]
    assert "\njinja2==" in (root / "source/requirements.txt").read_text().lower()
    assert "/own/" not in (root / "source/settings.json").read_text()


def test_a_built_in_assignment_goes_by_name(tmp_path):
    (tmp_path / "a.zip").write_bytes(autograder_zip(GradingSettings(load_assignment("additive")), 10))
    zipfile.ZipFile(tmp_path / "a.zip").extractall(tmp_path)
    assert (
        read_settings(tmp_path).assignment.folder.file
        == tmp_path / "lib/harness/assignments/additive/assignment.toml"
    )
    assert not (tmp_path / "assignment").exists()


@pytest.mark.parametrize("scores", [(1, 1, 1), (1, 0, 1), (0.85, 1, 0.6), (0, 0, 0), (0, 1, 0)])
@pytest.mark.parametrize("points", [1.0, 10.0, 12.35, 100.0])
def test_the_parts_points_add_up(scores, points, tmp_path):
    assignment = load_assignment(courses.two_parts(tmp_path, f"points = {points}"))
    parts = [PartResult(str(at), score, score == 1) for at, score in enumerate(scores)]
    mean = round(sum(scores) / 3, 4)
    report = Report(passed=False, score=mean, code=CodeResult(mean, False, "causes"), parts=parts)
    results = of_report(report, GradingSettings(assignment))
    entries = results["tests"]
    assert sum(entry["score"] for entry in entries) == pytest.approx(results["score"])
    assert sum(entry["max_score"] for entry in entries) == pytest.approx(points)
    for entry, score in zip(entries, scores, strict=True):
        assert 0 <= entry["score"] <= entry["max_score"]
        assert entry["score"] == pytest.approx(score * points / 3, abs=0.021)


def test_a_hidden_folder_keeps_the_python_that_lies_in_it():
    prefix = Path(sys.prefix).resolve()
    assert not is_hidden(prefix / "lib", [str(prefix.parent)])
    assert is_hidden(prefix.parent / "src", [str(prefix.parent)])
    assert is_hidden(prefix / "lib/solution", [str(prefix / "lib/solution")])
