"""Layouts in which several students could be taken for one."""

import pytest
from handins import write

from harness.grading.assignment import Assignment
from harness.grading.cohort.exports import open_export


@pytest.mark.parametrize(
    "files",
    [
        ["README.txt", *(f"submissions/student{n}_10{n}_55_additive.py" for n in range(3))],
        [f"wrap/{name}/additive.py" for name in ("student-1", "student-2", "test")],
        [f"lab_1_100{n}_student.py" for n in range(3)],
    ],
)
def test_each_of_three_students_is_found(tmp_path, files):
    with open_export(write(tmp_path, dict.fromkeys(files, "")), Assignment().folder.layout) as hand_ins:
        assert len(hand_ins) == 3
