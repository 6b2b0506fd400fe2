"""A student's first command and last."""

import subprocess
import sys

import pytest
from support import RIGHT, harness, reported, with_pitfalls, write

FROM_THE_REFERENCE = "hidden = F.tanh(proj + asked)"


def pytest_in(folder):
    command = [
        sys.executable,
        "-P",
        "-m",
        "pytest",
        "-q",
    ]  # -P: as plain `pytest`, which leaves out the folder
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize("flavour", ["tinyllm", "torch", "numpy"])
@pytest.mark.sweep(keep=1)
def test_the_starter_grades_as_a_stub_and_its_tests_run_once_it_is_filled_in(flavour, tmp_path):
    assert harness("start", tmp_path, "--flavour", flavour).returncode == 0
    done, report = reported("grade", tmp_path)
    assert (done.returncode, report["flavour"], report["score"]) == (1, flavour, 0)
    assert "NotImplementedError" in done.stdout
    if flavour != "numpy":
        assert report["mutation"]["valid_tests"] == 1
    assert not any(FROM_THE_REFERENCE in file.read_text() for file in tmp_path.rglob("*.py"))
    (module,) = tmp_path.rglob("additive.py")
    write(module, (RIGHT / f"{flavour}_plain.py").read_text())
    (tests,) = tmp_path.rglob("test_*.py")
    write(
        tests, tests.read_text() + "\n\ndef test_fixture(layer):\n    assert len(layer.state_dict()) == 4\n"
    )
    assert "2 passed, 5 skipped" in pytest_in(tmp_path)


def test_start_keeps_work_and_follows_the_assignment(tmp_path):
    assignment = write(tmp_path / "assignment.toml", 'flavour = "torch"')
    mine = write(tmp_path / "work" / "additive.py", "# my work")
    done = harness("start", mine.parent, "--assignment", assignment)
    assert (done.returncode, mine.read_text()) == (0, "# my work")
    assert f"Kept {mine}" in done.stdout
    assert "import torch" in (mine.parent / "tests" / "test_additive.py").read_text()
    refused = harness("start", tmp_path / "other", "--assignment", assignment, "--flavour", "numpy")
    assert (refused.returncode, (tmp_path / "other").exists()) == (2, False)


def test_diff_shows_passing_code_beside_the_reference_as_plain_text(tmp_path):
    source = (RIGHT / "tinyllm_plain.py").read_text() + "# [bold]mine[/bold] \x1b[2J\n"
    done = harness("diff", write(tmp_path / "additive.py", source))
    assert done.returncode == 0
    assert FROM_THE_REFERENCE in done.stdout
    assert r"# [bold]mine[/bold] \x1b[2J" in done.stdout


def test_diff_shows_no_reference_to_wrong_code(tmp_path):
    done = harness("diff", write(tmp_path / "additive.py", with_pitfalls("tinyllm", "s06")))
    assert done.returncode == 1
    assert "It behaves like s06" in done.stdout
    assert FROM_THE_REFERENCE not in done.stdout + done.stderr
