"""Each platform's export, split into students and unpacked."""

import pytest
from handins import tarred, write, zipped

from harness.base.errors import UsageError
from harness.grading.assignment import Assignment
from harness.grading.cohort.exports import open_export
from harness.grading.cohort.submitters import Submitter
from harness.grading.cohort.unpacking import unpack

CANVAS = {
    "student_é_101_9001_additive-2.py": "a",
    "student_é_LATE_101_9002_test_additive.py": "b",
    "student_é_102_9003_1_2_work.zip": "c",
    "LATE_anon_103_9004_additive.py": "d",
    "student_104_9005_additive.py": "e",
    "student_104_9006_additive.py": "f",
    "student_105_text.html": "g",
}
MOODLE = {
    "Student 001_11_assignsubmission_file/additive.py": "a",
    "Student 001_11_assignsubmission_onlinetext_/onlinetext.html": "b",
    "Student 002_12_assignsubmission_file_/hw/additive.py": "c",
    "Student 003_13_assignsubmission_file_additive.py": "d",
    "Student 003_13_assignsubmission_file_test_additive.py": "e",
}
GRADESCOPE = {
    "submission_1/additive.py": "a",
    "submission_2/additive.py": "b",
    "submission_metadata.yml": """---
submission_1:
  :results: {tests: [{":name": other}, []], note: &text x}
  :submitters:
  - :name: Student 001
    :sid: 0012
    :email: student-001@example.org
  - :name: !binary w6k=
    :sid: ~
  :history:
  - :submitters: [{":name": earlier}]
    :note: *text
submission_2:
  :submitters:
submission_3:
  :submitters:
  - :name: Student 003
""",
}
PACKINGS = {
    "folder": lambda files: (files, ""),
    "zip": lambda files: ({"e.zip": zipped({**files, "__MACOSX/._x": "", ".DS_Store": ""})}, "e.zip"),
    "wrapped": lambda files: ({"e.zip": zipped({"in.zip": zipped(under("export/", files))})}, ""),
    "tar": lambda files: ({"e.tgz": tarred(under("./export/", files))}, "e.tgz"),
}


def under(folder, files):
    return {folder + name: content for name, content in files.items()}


@pytest.fixture
def read(tmp_path):
    """The hand-ins by name, and each one's files or refusal."""

    def both(files, path=""):
        found = {}
        with open_export(write(tmp_path / "in", files) / path, Assignment().folder.parts[0].layout) as export:
            hand_ins = export.hand_ins
            for number, hand_in in enumerate(hand_ins):
                try:
                    work = unpack(hand_in, tmp_path / str(number))
                except UsageError as error:
                    found[hand_in.name] = str(error)
                else:
                    paths = [work] if work.is_file() else work.rglob("*.*")
                    found[hand_in.name] = {path.name: path.read_text("latin-1") for path in paths}
        return {hand_in.name: hand_in for hand_in in hand_ins}, found

    return both


@pytest.mark.parametrize("packing", PACKINGS)
def test_canvas(packing, read):
    hand_ins, files = read(*PACKINGS[packing](CANVAS))
    assert files == {
        "anon_103": {"additive.py": "d"},
        "student_104": {"additive.py": "e", "additive (1).py": "f"},
        "student_105": {"student_105_text.html": "g"},
        "student_é_101": {"additive-2.py": "a", "test_additive.py": "b"},
        "student_é_102": {"1_2_work.zip": "c"},
    }
    assert [name for name, hand_in in hand_ins.items() if hand_in.late] == ["anon_103", "student_é_101"]
    assert hand_ins["student_é_102"].submitters == [Submitter("student_é", "102")]


@pytest.mark.parametrize("packing", PACKINGS)
def test_moodle(packing, read):
    assert read(*PACKINGS[packing](MOODLE))[1] == {
        "Student 001_11": {"additive.py": "a", "onlinetext.html": "b"},
        "Student 002_12": {"additive.py": "c"},
        "Student 003_13": {"additive.py": "d", "test_additive.py": "e"},
    }


@pytest.mark.parametrize("packing", PACKINGS)
def test_gradescope(packing, read):
    hand_ins, files = read(*PACKINGS[packing](GRADESCOPE))
    assert list(files.values()) == [{"additive.py": "a"}, {"additive.py": "b"}, {}]
    assert {name: hand_in.submitters for name, hand_in in hand_ins.items()} == {
        "submission_1": [
            Submitter("Student 001", sid="0012", email="student-001@example.org"),
            Submitter("é"),
        ],
        "submission_2": [],
        "submission_3": [Submitter("Student 003")],
    }


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_plain_class(packing, read):
    files = {"a/additive.py": "a", "b.py": "b", "hw_2024_01_c.py": "c"}
    assert list(read(*PACKINGS[packing](files))[1]) == ["a", "b.py", "hw_2024_01_c.py"]


@pytest.mark.parametrize(
    "files", [{"additive.py": "", "helpers.py": ""}, {"python/x.py": "", "docs/y.md": ""}, {"hw/work.py": ""}]
)
def test_a_class_of_one_is_not_taken_apart(files, read):
    assert list(read(under("student-001/", files))[1]) == ["student-001"]


def test_a_bad_member_costs_only_its_own_submission(read):
    files = {"a/additive.py": "a", "b/../../x.py": "", "c/link.py": "../a/additive.py", "/d.py": ""}
    found = read({"e.zip": zipped(files, links=["c/link.py"])}, "e.zip")[1]
    assert found["a"] == {"additive.py": "a"}
    assert "outside its folder" in found["b"]
    assert "outside its folder" in found["/d.py"]
    assert "is a link" in found["c"]


def test_a_link_out_of_the_class_is_refused(read, tmp_path):
    write(tmp_path, {"answer/additive.py": "", "in/a.py": ""})
    (tmp_path / "in/b").symlink_to(tmp_path / "answer")
    assert "is a link" in read({})[1]["b"]


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        ({}, "", "holds no submissions"),
        ({}, "absent", "does not exist"),
        ({"a.py": ""}, "a.py", "harness grade"),
        ({"e.zip": zipped(CANVAS)[:99]}, "e.zip", "damaged"),
        ({**GRADESCOPE, "submission_metadata.yml": "a: [b"}, "", "submission_metadata.yml is damaged"),
    ],
)
def test_an_unusable_export_is_a_usage_error(files, path, cause, read):
    with pytest.raises(UsageError, match=cause):
        read(files, path)
