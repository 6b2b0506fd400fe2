"""`fuzz`, `replay` and the pytest integration, as a user runs them."""

import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import FIXTURES, RIGHT, edited, harness, reference, reported, with_pitfalls, write

NO_TANH = ("hidden: Array = np.tanh(", "hidden: Array = (")


def pytest_in(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_course_code_needs_no_binding_and_a_seed_repeats_the_run(tmp_path):
    write(tmp_path / "mine.py", with_pitfalls("tinyllm", "s06"))
    done, first = reported("fuzz", "mine.py", "--examples", 6, "--junit", "junit.xml", cwd=tmp_path)
    assert (done.returncode, [pitfall["id"] for pitfall in first["diagnosis"]]) == (1, ["s06"])
    assert f"seed {first['seed']}" in done.stderr
    assert max(check["trials"] for check in first["checks"]) == 6
    assert ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")
    _, second = reported(
        "fuzz", "mine:AdditiveAttention", "--examples", 6, "--seed", first["seed"], cwd=tmp_path
    )
    assert [check["message"] for check in second["checks"]] == [check["message"] for check in first["checks"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["counterexamples", "junit.xml", "mine.py"]


def test_however_short_the_time_every_check_is_tried(tmp_path):
    done, report = reported("fuzz", RIGHT / "numpy_plain.py", "--seconds", 0.001, cwd=tmp_path)
    assert done.returncode == 0
    assert {check["trials"] for check in report["checks"] if check["status"] == "passed"} == {1}


@pytest.mark.parametrize(
    ("source", "arguments", "says"),
    [
        ("class Mine:\n    def forward(self, q): ...", [], "harness bind mine.py"),
        ("def broken(:", [], "mine.py, line 1"),
        ("def one(): ...\ndef two(): ...", [], "file.py:Name"),
        (reference("numpy"), ["--device", "cuda"], "--device is for torch"),
        (reference("numpy"), ["--dtype", "bfloat16"], "cannot be run in `bfloat16`"),
        (reference("torch"), ["--device", "nowhere"], "torch cannot use 'nowhere'"),
    ],
    ids=range(6),
)
def test_a_target_that_cannot_be_fuzzed_exits_2(tmp_path, source, arguments, says):
    write(tmp_path / "mine.py", source)
    done = harness("fuzz", "mine.py", *arguments, cwd=tmp_path)
    assert (done.returncode, says in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


@pytest.mark.parametrize("command", [["fuzz", "--examples", 6], ["grade"]])
@pytest.mark.sweep(keep=1)
def test_a_counterexample_replays_until_it_is_fixed_even_after_a_move(tmp_path, command):
    write(tmp_path / "old" / "additive.py", edited(reference("numpy"), NO_TANH))
    _, report = reported(*command, "additive.py", "--save", "found", cwd=tmp_path / "old")
    saved = next(check["saved"] for check in report["checks"] if check["status"] == "failed")
    folder = (tmp_path / "old").rename(tmp_path / "new")
    assert (folder / saved).stat().st_size < 2000
    assert harness("replay", folder / saved, "--pytest", folder / "tests" / "test_bug.py").returncode == 1
    assert "1 failed" in pytest_in(folder).stdout
    write(folder / "additive.py", reference("numpy"))
    assert "it is fixed" in harness("replay", folder / saved).stdout
    shutil.rmtree(folder / "found")
    assert "1 passed" in pytest_in(folder).stdout


@pytest.mark.parametrize("text", ["", "[1]", '{"schema": 1}', '{"format": 9}', '{"format": 1, "family": 3}'])
def test_a_file_that_is_no_counterexample_exits_2(tmp_path, text):
    done = harness("replay", write(tmp_path / "saved.json", text))
    assert (done.returncode, "saved.json" in done.stderr) == (2, True)


def test_pytest_gets_one_item_for_each_property(tmp_path):
    write(tmp_path / "tests" / "mine.py", with_pitfalls("numpy", "s07"))
    write(
        tmp_path / "tests" / "test_mine.py",
        'import harness\n\ntest_it = harness.as_test("mine.py", examples=6)\n',
    )
    printed = pytest_in(tmp_path).stdout
    counts = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", printed.splitlines()[-1])}
    assert (counts["failed"], counts["xfailed"]) == (1, 1), printed
    assert counts["passed"] > 20
    assert "test_it[length-mask]" in printed
    assert "behaves like s07" in printed


def test_a_counterexample_under_other_options_is_refused_and_not_called_a_failure(tmp_path):
    saved = FIXTURES / "formats" / "counterexample-1" / "formula.json"
    changed = write(tmp_path / "saved.json", edited(saved.read_text(), ('"tanh"', '"relu"')))
    done = harness("replay", changed, "--target", FIXTURES / "formats" / "binding-1" / "binding.toml")
    assert (done.returncode, "no longer fits" in done.stderr) == (2, True)
