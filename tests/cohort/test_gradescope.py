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
from support import harness, with_pitfalls

from harness.grading.assignment import Assignment
from harness.grading.gradescope.results import of_report
from harness.grading.settings import GradingSettings
from harness.reports.model import CodeResult
from harness.reports.report import Report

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
        {"own/a.toml": 'points = 20\nseed = "x"\nmutants = ["extra"]', "own/extra/sigmoid.toml": MUTANT},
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
    results = run(root, right_submission(0))
    assert [(part["name"], part["status"], part["max_score"]) for part in results["tests"][:2]] == [
        ("Code", "passed", 12),
        ("Tests", "passed", 8),
    ]
    assert results["score"] == pytest.approx(sum(part.get("score", 0) for part in results["tests"]), abs=0.02)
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
    results = of_report(report, GradingSettings(Assignment()), is_final=False)
    assert (results["score"], results["extra_data"]["passed"]) == (60, False)
    assert "private mutants" in results["tests"][-1]["output"]
