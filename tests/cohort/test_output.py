"""The sheets and the store."""

import csv
import io
import re

import pytest
from handins import write
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import FIXTURES

from harness.base.errors import UsageError
from harness.grading.assignment import Assignment
from harness.grading.cohort.hand_in import HandIn
from harness.grading.cohort.sheets import GradeRow, canvas_csv, grades_csv
from harness.grading.cohort.store import ResultStore, file_stem, open_store
from harness.grading.cohort.submitters import Submitter

STORED = (FIXTURES / "formats" / "class-result-1.json").read_text()
seeded = settings(derandomize=True, deadline=None, database=None)


def cells(data, delimiter=","):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter))


@seeded
@given(st.text(st.sampled_from('=+-@;,"\t\r\n aé\0\ud800')))
@example("=1+1")
@example("a;=1+1")
def test_no_cell_can_become_a_formula(text):
    rows = [
        (HandIn(text, "canvas", [Submitter(text, text, text, text)]), GradeRow("graded", text, 0.5, False))
    ]
    for writer, length in ((grades_csv, 2), (canvas_csv, 3)):
        data = writer(rows, Assignment(title=text))
        assert len(cells(data)) == length
        for line in cells(data) + cells(data, ";"):
            assert not any(re.match(r"\s*[=+\-@]", cell) for cell in line)


def test_the_canvas_file_has_ids_only_from_canvas_and_only_final_grades():
    rows = [
        (HandIn("a_1", "canvas", [Submitter("a", "1")]), GradeRow("graded", "", 0.8333, False)),
        (HandIn("b_2", "moodle", [Submitter("b", "2")]), GradeRow("error", "", None, None)),
        (HandIn("e_3", "canvas", [Submitter("e", "3")]), GradeRow("needs review", "", 0.5, False)),
        (
            HandIn("c", "gradescope", [Submitter("c", sid="07"), Submitter("d")]),
            GradeRow("graded", "", 1.0, True),
        ),
    ]
    assert cells(canvas_csv(rows, Assignment(title="Lab 4", points=20.0, canvas_id=77))) == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Lab 4 (77)"],
        ["Points Possible", "", "", "", "", "20.0"],
        ["a", "1", "", "", "", "16.67"],
        ["b", "", "", "", "", ""],
        ["e", "3", "", "", "", ""],
        ["c", "", "07", "", "", "20.0"],
        ["d", "", "", "", "", "20.0"],
    ]


@seeded
@given(st.lists(st.text("aA./ é~", min_size=1), unique=True))
def test_submissions_never_share_a_file(names):
    stems = {file_stem(name).lower() for name in names}
    assert len(stems) == len(names)
    assert all(re.fullmatch(r"\w[\w.~-]*", stem, re.ASCII) for stem in stems)


def test_a_result_of_format_1_is_read(tmp_path):
    result = ResultStore(write(tmp_path, {"results/student-001.json": STORED})).load("student-001")
    assert (result.status, result.report.score, result.report.diagnosis[0].id) == ("graded", 0.9, "s02")


def test_a_damaged_result_is_graded_again_and_a_newer_one_is_not_overwritten(tmp_path):
    newer = STORED.replace('"format": 1', '"format": 2')
    store = ResultStore(write(tmp_path, {"results/a.json": STORED[:50], "results/b.json": newer}))
    assert store.load("a") is None
    with pytest.raises(UsageError, match="newer harness"):
        store.load("b")


def test_one_run_at_a_time(tmp_path):
    with open_store(tmp_path) as first:
        with pytest.raises(UsageError, match="Another run"), open_store(tmp_path):
            pass
        first.write("grades.csv", b"whole")
    with open_store(tmp_path):
        assert (tmp_path / "grades.csv").read_bytes() == b"whole"
