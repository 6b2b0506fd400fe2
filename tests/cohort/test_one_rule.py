"""A class is scored by one rule, which changes only when its assignment says so."""

import pytest
from handins import write
from support import FIXTURES

from harness.grading.assignment import Assignment
from harness.grading.cohort import run
from harness.grading.cohort.store import MARKER_FILE
from harness.grading.settings import GradingSettings

RELEASED = {"results/student-001.json": (FIXTURES / "formats" / "class-result-1.json").read_text()}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a run and interrupts it at its first job. Gives the job's rule, and whether it was kept."""

    def interrupt(function, jobs, count):
        raise KeyboardInterrupt(next(jobs).settings.assignment.scoring)

    def started(**keys):
        seen, settings = [], GradingSettings(Assignment(**keys))
        with pytest.raises(KeyboardInterrupt) as stop:
            run.grade_class(tmp_path / "class", tmp_path / "out", settings, 1, seen.append, [])
        return stop.value.args[0], run.KEPT_RULE in seen[0].notices

    write(tmp_path, {"class/a.py": ""})
    monkeypatch.setattr(run, "run_all", interrupt)
    return started


@pytest.mark.parametrize(
    "files",
    [
        RELEASED,
        RELEASED | {MARKER_FILE: ""},
        RELEASED | {MARKER_FILE: "{"},
        {MARKER_FILE: "", "class.html": ""},  # results/ was removed, to have everyone graded again
    ],
)
def test_a_released_folder_keeps_its_rule_until_the_assignment_sets_one(files, start, tmp_path):
    write(tmp_path / "out", files)
    assert start() == start() == ("checks", True)
    assert start(scoring="checks") == ("checks", False)
    assert start(scoring="causes") == start() == ("causes", False)


@pytest.mark.parametrize("files", [{}, {MARKER_FILE: ""}])
def test_a_folder_without_results_takes_the_assignments_rule(files, start, tmp_path):
    write(tmp_path / "out", files)
    assert start() == ("causes", False)
    assert start(checks={"formula": 2}) == ("checks", False)
    assert start() == ("checks", True)
