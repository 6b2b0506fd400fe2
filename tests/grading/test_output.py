"""A terminal that cannot be written changes no file and no exit code, and a stop still writes JUnit."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import HARNESS, harness, reference, with_pitfalls, write

needs_dev_full = pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")


def redirected(redirection, *arguments, **options):
    """Runs the command with standard output a pipe that nobody reads, and then these redirections."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", HARNESS, *arguments]
        return subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, timeout=600, **options)


@pytest.mark.parametrize(
    "redirection", ["2>&1", "<&- >&- 2>&-", pytest.param(">/dev/full 2>&1", marks=needs_dev_full)]
)
@pytest.mark.sweep(keep=2)
def test_a_grade_is_written_and_passes(redirection, tmp_path):
    path = write(tmp_path / "additive.py", reference("numpy"))
    done = redirected(redirection, "grade", path, "--json", tmp_path / "r.json", "--html", "/dev/null")
    assert (done.returncode, json.loads((tmp_path / "r.json").read_text())["score"]) == (0, 1)


def test_wrong_code_still_exits_1_when_its_report_goes_to_the_closed_pipe(tmp_path):
    path = write(tmp_path / "additive.py", with_pitfalls("numpy", "s02"))
    done = redirected("", "grade", path, "--json", "/dev/stdout")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--help"], 0), (["checks"], 0), (["grade"], 2), (["fuzz", "nowhere.py"], 2)]
)
def test_other_commands_keep_their_exit_code(arguments, code):
    assert redirected("2>&1", *arguments).returncode == code


@needs_dev_full
def test_a_full_disk_is_mentioned_once(tmp_path):
    done = redirected(">/dev/full", "start", tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert "No space left" in done.stderr
    assert len(list(tmp_path.rglob("*additive.py"))) == 2


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything():
    script = "import os; from harness.cli.terminal import guard_streams; os.set_blocking(1, False); "
    script += "guard_streams(); print('x' * 3_000_000)"
    assert len(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout) == 3_000_001


def test_one_file_that_cannot_be_written_costs_no_other(tmp_path):
    path = write(tmp_path / "additive.py", reference("numpy"))
    done = harness("grade", path, "--json", path / "r.json", "--junit", tmp_path / "r.xml")
    assert (done.returncode, "PASSED" in done.stdout, "r.json" in done.stderr) == (2, True, True)
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert root.find(".//*[@name='formula']") is not None
    assert root.find(".//error") is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["grade", "no<where"], "no<where does not exist"),
        (["grade", ".", "--only", "cod"], "'cod' is not one of"),
        (["grade", "--onyl", "code", "."], "--onyl"),
        (["fuzz", "nowhere.py"], "nowhere.py"),
    ],
)
def test_bad_usage_replaces_an_old_junit_file_with_the_cause(arguments, cause, tmp_path):
    path = write(tmp_path / "r.xml", "<testsuites/>")
    assert harness(*arguments, "--junit", path, cwd=tmp_path).returncode == 2
    [suite] = ElementTree.parse(path).getroot()
    assert (suite.get("tests"), suite.get("errors")) == ("1", "1")
    assert cause in suite.find(".//error").text


def test_work_that_is_mistaken_for_the_junit_file_is_kept(tmp_path):
    path = write(tmp_path / "additive.py", "work = 1\n")
    assert harness("grade", "--junit", path).returncode == 2
    assert path.read_text() == "work = 1\n"
