"""A sample of what benchmarks/shapes.py grades in full."""

from math import prod

import pytest
from msgspec.structs import replace
from shapes import EXAMPLES, SHAPES, right_ones, save_wrong, toml_lines, wrong_ones
from support import edited, write

from harness.grading.assignment import load_assignment
from harness.grading.cases import cases_of
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings


def graded(shape, part, folder, server):
    assignment = load_assignment(EXAMPLES / shape)
    assignment = replace(assignment, parts=tuple(each for each in assignment.parts if each.name == part))
    with Grader(GradingSettings(assignment, "code"), server) as grader:
        return grader.grade(folder)


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.iterdir()))
def test_an_example_is_its_solution_and_a_few_lines_of_toml(name):
    folder = load_assignment(EXAMPLES / name).folder
    assert toml_lines(name) <= 30 * len(folder.parts)
    assert all(path.is_relative_to(folder.solution.path) for path in (EXAMPLES / name).rglob("*.py"))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_wrong_submission_can_be_made(shape, tmp_path):
    parts = {part.name for part in load_assignment(EXAMPLES / shape).folder.parts}
    assert {fault["part"] for fault in wrong_ones(shape).values()} == parts
    for name in wrong_ones(shape):
        for file in save_wrong(shape, name, tmp_path).rglob("*.py"):
            compile(file.read_text(), file, "exec")


def test_a_right_submission_needs_none_of_the_supplied_files(warm):
    report = graded("in_a_model", "attention", right_ones("in_a_model")["einsum"], warm)
    assert (report.passed, report.score) == (True, 1), report


@pytest.mark.parametrize(
    "shape, name, pitfall",
    [
        ("torch_class", "mask-inverted", "mask-inverted"),
        ("numpy_package", "bias-left-out", "bias-left-out"),
        ("adapters", "positions-broadcast-over-heads", "positions-along-heads"),
    ],
)
def test_a_fault_is_named_and_costs_one_deduction(shape, name, pitfall, warm, tmp_path):
    report = graded(shape, wrong_ones(shape)[name]["part"], save_wrong(shape, name, tmp_path), warm)
    assert [each.id for each in report.diagnosis] == [pitfall]
    assert report.score in (0.75, 0.85)


def test_a_finite_fill_is_named_where_the_course_asks_for_zeros_in_an_empty_row(warm, tmp_path):
    source = (EXAMPLES / "tinyllm_heads" / "solution" / "attention.py").read_text()
    write(tmp_path / "attention.py", edited(source, ("-np.inf", "-1e9")))
    report = graded("tinyllm_heads", "sdpa", tmp_path, warm)
    assert (report.passed, [each.id for each in report.diagnosis]) == (False, ["finite-fill"])


def test_a_backward_pass_that_is_written_by_hand_gets_no_case_too_big_for_python_loops():
    part = load_assignment(EXAMPLES / "numpy_package").folder.part("sdpa")
    backward = {check.id for check in part.checks if check.inputs.gradients != "no"}
    sizes = [recipe.sizes for check_id, recipe in cases_of(part).rows if check_id in backward]
    entries = [prod(each[axis] for axis in ("B", "Hkv", "G", "T", "S", "S")) for each in sizes]
    assert max(each["S"] for each in sizes) > 128
    assert max(entries) < 1e6
