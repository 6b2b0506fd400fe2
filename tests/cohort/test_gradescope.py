"""The autograder zip, run in a local copy of Gradescope's folders."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from generated_class import right_submission
from handins import write
from support import edited, harness, reference, with_pitfalls

from harness.grading.assignment import Assignment
from harness.grading.disclosure import HIDDEN_TITLE
from harness.grading.gradescope.results import of_report, staff_notice
from harness.grading.settings import GradingSettings
from harness.reports.model import Cause, CodeResult, MutationResult
from harness.reports.report import Report

ASSIGNMENT = """
points = 20
seed = "x"
mutants = ["extra"]
tests = { files = ["data"], environment = { DATA = "{files}/data" } }
limits = { seconds = 200 }
"""
USES_DATA = """
def test_given_data():
    import os, pathlib
    assert length_mask([1], int(pathlib.Path(os.environ["DATA"], "sizes.txt").read_text())).shape == (1, 3)
"""
MUTANT = """
id = "private-sigmoid"
tier = "required"
title = "a sigmoid stands for tanh"
[[edits]]
find = ".tanh("
replace = ".sigmoid("
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The zip unpacked. The package in it wins over this checkout."""
    folder = tmp_path_factory.mktemp("gradescope")
    write(
        folder,
        {"own/a.toml": ASSIGNMENT, "own/extra/sigmoid.toml": MUTANT, "own/data/sizes.txt": "3"},
    )
    done = harness("export", "gradescope", "--assignment", "own/a.toml", cwd=folder)
    assert "private seed or mutants" in done.stdout, done.stderr
    shutil.rmtree(folder / "own")
    with zipfile.ZipFile(folder / "autograder.zip") as archive:
        for info in archive.infolist():
            Path(archive.extract(info, folder / "source")).chmod(info.external_attr >> 16)
    shutil.copy(folder / "source/run_autograder", folder)
    return folder


def run(root, files, python=sys.executable):
    shutil.rmtree(root / "submission", ignore_errors=True)
    write(root / "submission", files)
    write(root, {"venv/bin/python": f'#!/bin/sh\nexec "{python}" "$@"'})
    (root / "venv/bin/python").chmod(0o755)
    subprocess.run([root / "run_autograder"], timeout=300)
    results = json.loads((root / "results/results.json").read_text(), parse_constant=pytest.fail)
    assert all(entry["output_format"] == "text" for entry in (results, *results.get("tests", [])))
    return results


def test_right_work_is_graded_with_the_private_mutant(root):
    files = right_submission(0)
    results = run(root, files | {"test_additive.py": files["test_additive.py"] + USES_DATA})
    assert "test_given_data" not in results["output"]  # as it would be, were it dropped
    assert [(part["name"], part["status"], part["max_score"]) for part in results["tests"][:2]] == [
        ("Code", "passed", 12),
        ("Tests", "passed", 8),
    ]
    assert results["score"] == pytest.approx(sum(part["score"] for part in results["tests"]))
    assert "private-sigmoid" in results["output"]


@pytest.mark.parametrize(
    ("files", "scores", "cause"),
    [
        ({"additive.py": with_pitfalls("numpy", "s02")}, True, "s02"),
        ({"additive.py": "import numpy, os\nos._exit(0)"}, False, "os._exit"),
        ({"work.zip": "cut short"}, False, "damaged"),
        ({}, False, "empty"),
    ],
)
def test_any_submission_gets_a_result(files, scores, cause, root):
    results = run(root, files)
    assert (results["score"] > 0, results["extra_data"]["graded"]) == (scores, True)
    assert cause in results["output"]


def test_a_broken_installation_is_not_passed_off_as_a_grade(root):
    results = run(root, {}, python="false")
    assert results["output"].startswith("This is not a grade")


def test_a_machine_that_fails_is_not_passed_off_as_a_grade(root, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path, {"torch.py": "1 / 0"})))
    results = run(root, {"additive.py": with_pitfalls("torch")})
    assert results["output"].startswith("This is not a grade. The autograder or its machine failed")
    assert not results["extra_data"]["graded"]


def test_the_zip_holds_the_package_that_runs_and_what_setup_installs(root):
    subprocess.run(["bash", "-n", root / "source/setup.sh"], check=True)
    for name in ("requirements.txt", "constraints.txt"):
        assert f"source/{name}" in (root / "source/setup.sh").read_text()
        assert "numpy" in (root / "source" / name).read_text()
    assert "torch" not in (root / "source/requirements.txt").read_text()
    program = root / "source/lib/harness/grading/gradescope/autograder.py"
    program.rename(hidden := program.with_suffix(".hidden"))
    try:
        assert "did not start" in run(root, {})["output"]
    finally:
        hidden.rename(program)


def test_an_early_result_earns_the_code_share_and_missing_confinement_is_flagged():
    report = Report(passed=True, score=1.0, code=CodeResult(1.0, True), protections={"files": False})
    results = of_report(report, GradingSettings(Assignment()), "It stopped.")
    assert (results["score"], results["extra_data"]["passed"]) == (60, False)
    assert "private mutants" in staff_notice(results)
    assert [(part["name"], part.get("visibility")) for part in results["tests"]] == [("Code", None)]


def test_a_score_that_needs_review_says_so():
    report = Report(passed=False, score=0.0, code=CodeResult(0.0, False), review="seaborn is not installed")
    results = of_report(report, GradingSettings(Assignment()))
    assert results["output"].startswith("This is not a final grade")
    assert (results["extra_data"]["graded"], "seaborn" in staff_notice(results)) == (False, True)


@pytest.mark.parametrize("deductions", [[0.25], [0.15, 0.15, 0.05], [0.25] * 5])
@pytest.mark.parametrize("points", [7.0, 12.35, 100.0])
def test_the_points_shown_add_up(deductions, points):
    causes = [Cause("c", "a fault", "formula", deduction=each) for each in deductions]
    code = CodeResult(round(max(0, 1 - sum(deductions)), 4), False, "causes", causes)
    score = round(0.6 * code.score + 0.4 / 3, 4)
    report = Report(passed=False, score=score, code=code, mutation=MutationResult(1 / 3, False, []))
    results = of_report(report, GradingSettings(Assignment(points=points)))
    parts = results["tests"]
    assert results["score"] == round(score * points, 2) == round(sum(part["score"] for part in parts), 2)
    assert sum(part["max_score"] for part in parts) == pytest.approx(points)
    start, *taken = (float(line.split()[0]) for line in parts[0]["output"].splitlines()[:-1])
    assert (start, len(taken)) == (parts[0]["max_score"], len(causes))
    assert start + sum(taken) == pytest.approx(parts[0]["score"])
    assert taken[0] == pytest.approx(-deductions[0] * start, abs=0.011)


def test_the_deadline_keeps_the_code_part(root):
    assert "\nseconds=540\n" in (root / "run_autograder").read_text()
    # It falls as soon as the code part is saved, however long that takes here.
    program = f"""
import pathlib, threading, time
from harness.grading.gradescope.autograder import Autograder
root = pathlib.Path({str(root)!r})
def wait_for_the_code(timer):
    while '"Code"' not in (root / "results/results.json").read_text():
        time.sleep(0.1)
    timer.function(*timer.args)
threading.Timer.run = wait_for_the_code
Autograder(root).run(540)
"""
    shutil.rmtree(root / "submission", ignore_errors=True)
    slow = "import additive, time\ndef test_slow():\n    time.sleep(1000)"
    write(root / "submission", right_submission(0) | {"test_additive.py": slow})
    subprocess.run([sys.executable, "-c", program], timeout=150, check=True)
    results = json.loads((root / "results/results.json").read_text())
    assert (results["score"], results["extra_data"]["graded"]) == (12, False)
    assert "limit of 540 s" in results["output"]
    assert "20 of 20 points" not in results["output"] and "PASSED" not in results["output"]


def test_a_private_mutant_keeps_its_id_and_the_sum_is_shown(root):
    settings = root / "source/settings.json"
    original = settings.read_text()
    files = right_submission(0)
    files["additive.py"] = edited(reference("tinyllm"), (".tanh(", ".sigmoid("))
    settings.write_text(edited(original, ('"feedback": "name"', '"feedback": "hint"')))
    try:
        results = run(root, files)
    finally:
        settings.write_text(original)
    assert "private-sigmoid" not in json.dumps(results)
    assert results["tests"][0]["output"].splitlines()[1:] == [f"-3.00 {HIDDEN_TITLE}", "= 9.00 points"]
    assert "0.6 x code 0.75 + 0.4 x tests" in results["output"]
    assert f"{results['score']:g} of 20 points" in results["output"]
