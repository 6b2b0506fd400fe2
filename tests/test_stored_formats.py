"""What a release stored opens whole in every later one. Never edit these fixtures: add new ones."""

import json
import tomllib

import msgspec
import pytest
from support import FIXTURES, ROOT, harness

from harness import read_report, replay
from harness.cli import COMMANDS
from harness.fuzzing.target import read_target
from harness.grading.assignment import load_assignment
from harness.grading.cases import cases_of
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings

FORMATS = FIXTURES / "formats"


def holds(loaded, stored):
    """Whether all that was stored is in what was loaded."""
    if isinstance(stored, dict):
        fields = msgspec.structs.asdict(loaded) if isinstance(loaded, msgspec.Struct) else loaded
        return all(holds(fields[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(loaded, stored, strict=True))
    return loaded == stored


@pytest.mark.parametrize("name", ["report-1-grade.json", "report-1-fuzz.json", "report-1-scan.json"])
def test_a_report(name):
    report = read_report(FORMATS / name)
    assert holds(report, json.loads((FORMATS / name).read_text()))
    assert "Smallest failing input" in str(report)


def test_an_assignment():
    stored = tomllib.loads((FORMATS / "assignment-1.toml").read_text())
    stored["mutants"] = [str(FORMATS.resolve() / "mutant-1")]
    assert holds(load_assignment(FORMATS / "assignment-1.toml"), stored)


def test_an_assignment_folder_keeps_its_cases_and_its_grades(warm):
    assignment = load_assignment(folder := FORMATS / "assignment-folder-1")
    stored = read_report(folder / "report.json")
    with Grader(GradingSettings(assignment), warm) as grader:
        report = grader.grade(folder / "submission")
    assert holds(stored, json.loads((folder / "report.json").read_text()))
    assert all(cases_of(part).stored for part in assignment.folder.parts)
    assert (report.corpus, report.parts) == (stored.corpus, stored.parts)


def test_a_binding():
    file = FORMATS / "binding-1" / "binding.toml"
    assert holds(read_target(str(file)).spec.binding, tomllib.loads(file.read_text()))


def test_a_counterexample_still_shows_its_fault():
    report = replay(FORMATS / "counterexample-1" / "formula.json")
    assert [(check.id, check.status) for check in report.checks] == [("formula", "failed")]
    assert "No known pitfall" not in str(report)


def test_a_scans_counterexample_still_shows_its_fault():
    [check] = replay(FORMATS / "scan-counterexample-1" / "causality.json").checks
    assert (check.id, check.status, check.layers) == ("causality", "failed", ["blocks.1.attn"])


def test_a_large_counterexample_is_rebuilt_from_its_recipe():
    stored = json.loads((file := FORMATS / "counterexample-2" / "real-sizes.json").read_text())
    [check] = replay(file).checks
    assert (check.status, check.example.sizes) == ("failed", stored["recipe"]["sizes"])
    assert check.message.lower().partition(". ")[0] == stored["message"].lower().partition(". ")[0]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_lists_every_command(command):
    assert f"| `{command}" in (ROOT / "docs" / "reference.md").read_text()
    assert harness(command, "--help").returncode == 0
