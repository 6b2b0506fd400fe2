import shutil

from support import FIXTURES, reference, reported, write

from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings


def test_both_parts_are_graded_by_default(tmp_path):
    write(tmp_path / "additive.py", reference("tinyllm"))
    done, report = reported("grade", tmp_path)
    assert (done.returncode, report["score"]) == (1, 0.6)
    assert "No tests were found" in done.stdout

    shutil.copytree(FIXTURES / "suites" / "tinyllm", tmp_path / "tests")
    done, report = reported("grade", tmp_path)
    assert (done.returncode, report["mutation"]["passed"]) == (0, True)
    assert "tests/test_chapter.py::test_masking killed" in done.stdout


def test_the_rewrites_are_right(tmp_path):
    rewrites = sorted(Assignment().folder.rewrites[0].glob("*.py"))
    assert len(rewrites) >= 4
    with Grader(GradingSettings(Assignment(), "code")) as grader:
        for rewrite in rewrites:
            report = grader.grade(write(tmp_path / rewrite.stem / "additive.py", rewrite.read_text()))
            assert report.passed, (
                rewrite.name,
                [check for check in report.checks if check.status != "passed"],
            )
