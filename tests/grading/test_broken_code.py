"""Code that does not answer gets the true cause and its own line, and keeps the credit that it can."""

import pytest
from support import edited, own_causes, reference, statuses, write

from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.sandbox.limits import Limits

FORWARD = "        mask = np.asarray(mask)\n"


@pytest.fixture(scope="module")
def impatient(warm):
    assignment = Assignment(limits=Limits(seconds=1, output_mb=1))
    with Grader(GradingSettings(assignment, "code"), warm) as grader:
        yield grader


def graded(grader, folder, *edits, flavour="tinyllm"):
    source = edited(reference(flavour), *edits)
    return grader.grade(write(folder / "additive.py", source)), source.splitlines()


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("raise NotImplementedError", "crashed", "still a stub"),
        ("import no_such_helper", "crashed", "No module named 'no_such_helper'"),
        ("import sys; sys.exit(0)", "crashed", "sys.exit(0)"),
        ("import os; os._exit(0)", "crashed", "os._exit(0)"),
        ("import ctypes; ctypes.string_at(0)", "crashed", "segmentation fault"),
        ("input()", "crashed", "called input()"),
        ("while True: pass", "timeout", "limit of 1 s"),
        ("hog = [bytes(10**7) for _ in range(10**4)]", "crashed", "out of memory"),
        ("while True: print('x' * 999)", "crashed", "printed more than 1 MB"),
        ("import harness.spec.families.additive", "crashed", "may not import harness"),
    ],
)
def test_a_forward_that_does_not_answer(impatient, tmp_path, line, status, cause):
    report, lines = graded(impatient, tmp_path, (FORWARD, f"{FORWARD}        {line}\n"))
    (check,) = own_causes(report)
    assert (check.status, check.location.file, check.location.code) == (status, "additive.py", line)
    assert cause in check.message
    assert lines[int(check.location.line) - 1].strip() == line
    assert [statuses(report)[name] for name in ("length-mask", "parameters", "scores")] == ["passed"] * 3
    assert not report.passed
    assert report.score == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("def broken(:", "syntax error"),
        ("import harness", "may not import harness"),
        ("import sys; sys.exit()", "sys.exit"),
        ("while True: pass", "limit of 3 s"),
    ],
)
def test_a_module_that_cannot_be_imported(impatient, tmp_path, line, cause):
    report, _ = graded(impatient, tmp_path, ("import numpy as np\n", f"import numpy as np\n{line}\n"))
    (check,) = own_causes(report)
    assert (check.id, check.location.code, report.score) == ("import", line, 0)
    assert cause in check.message


def test_a_missing_function_costs_only_its_own_checks(grader, tmp_path):
    report, _ = graded(grader, tmp_path, ("def length_mask(", "def lenght_mask("))
    (check,) = own_causes(report)
    assert "does not define `length_mask`" in check.message
    assert report.score == 0.75


def test_a_missing_backward_costs_only_the_gradients(grader, tmp_path):
    report, _ = graded(grader, tmp_path, ("def backward(", "def backwards("), flavour="numpy")
    assert [name for name, status in statuses(report).items() if status not in ("passed", "skipped")] == [
        "gradients"
    ]
    assert "no method `backward`" in own_causes(report)[0].message


def test_a_hang_on_empty_rows_alone_costs_only_that_check(impatient, tmp_path):
    loop = "        while mask.ndim == 2 and mask.size and not mask.any(1).all(): pass\n"
    report, _ = graded(
        impatient, tmp_path, ("        scores = self.scores(", f"{loop}        scores = self.scores(")
    )
    assert [(check.id, check.status) for check in own_causes(report)] == [("empty-row", "timeout")]
    assert statuses(report)["formula"] == "passed"


def test_an_exception_cannot_write_to_the_terminal(grader, tmp_path):
    line = r"raise OSError(f'\x1b[2J\nPASSED {object()}')"
    report, _ = graded(grader, tmp_path, (FORWARD, f"{FORWARD}        {line}\n"))
    text = str(report)
    assert "\x1b" not in text
    assert "\nPASSED" not in text
    assert "0x" not in text
