"""A family and an assignment are new files only. The toy's are laid over a copy of the package."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import FIXTURES, edited, write

from harness.grading.dependencies import package_files

TOY = FIXTURES / "toy"
RIGHT = (TOY / "impls" / "pooling" / "on_numpy.py").read_text()
NEGATED = edited(RIGHT, ("keys @ v", "keys @ -v"))
SUITE = """
import numpy as np
from pooling import pool


def test_the_key_that_lies_along_v_wins():
    _, weights = pool(np.array([[[1.0], [-1.0]]]), np.ones((1, 2), bool), np.ones(1))
    assert weights[0, 0] > 0.8
"""


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    lib = tmp_path_factory.mktemp("lib")
    shutil.copytree(TOY, lib / "harness")
    for name, path in package_files():
        assert not (lib / name).exists()
        (lib / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, lib / name)

    def python(folder, *arguments):
        environment = os.environ | {"PYTHONPATH": str(lib)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return lambda folder, *arguments: python(folder, "-m", "harness", *arguments)


def test_it_is_fuzzed_diagnosed_and_checked(harness, tmp_path):
    binding = (TOY / "impls" / "pooling" / "binding.toml").read_text()
    write(tmp_path / "binding.toml", edited(binding, ('"pool"', '"mine.py:pool"')))
    write(tmp_path / "mine.py", RIGHT)
    assert harness(tmp_path, "fuzz", "binding.toml", "--examples", "12").returncode == 0
    write(tmp_path / "mine.py", NEGATED)
    assert "behaves like negated" in harness(tmp_path, "fuzz", "binding.toml", "--examples", "12").stdout
    assert "1 of 1 mutants killed" in harness(tmp_path, "mutants", "check", "--family", "pooling").stdout
    assert "row-independence" in harness(tmp_path, "checks", "--family", "pooling").stdout


@pytest.mark.parametrize(("source", "named"), [(RIGHT, []), (NEGATED, ["negated"])], ids=["right", "wrong"])
def test_its_assignment_grades_code_and_tests(harness, tmp_path, source, named):
    write(tmp_path / "assignment.toml", 'family = "pooling"')
    write(tmp_path / "work" / "pooling.py", source)
    write(tmp_path / "work" / "test_pooling.py", SUITE)
    done = harness(tmp_path, "grade", "work", "--assignment", "assignment.toml", "--json", "report.json")
    assert done.returncode == len(named), done.stdout + done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == named
    assert (report["code"]["passed"], report["mutation"]["killed"]) == (not named, 1)
