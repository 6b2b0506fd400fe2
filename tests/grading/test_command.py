"""`harness grade` and `harness checks`, as installed."""

import subprocess
import sys

import pytest
from support import RIGHT, ROOT, edited, harness, reference, reported, with_pitfalls, write

from harness.base.errors import HarnessError
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.properties.families import load_family


def test_the_same_submission_gets_the_same_report(tmp_path):
    noisy = edited(
        reference("numpy"),
        ("@ self.v[0]", "@ self.v[0] + np.random.default_rng().random((1, keys.shape[1]))"),
    )
    path = write(tmp_path / "additive.py", noisy)
    (first, one), (second, other) = (reported("grade", path) for _ in range(2))
    assert (first.returncode, first.stdout) == (1, second.stdout)
    assert one | {"seconds": 0} == other | {"seconds": 0}


def test_the_json_has_the_fixed_keys(tmp_path):
    done, report = reported("grade", write(tmp_path / "additive.py", with_pitfalls("numpy", "s02")))
    assert (done.returncode, report["schema"], report["passed"]) == (1, 1, False)
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["s02"]
    assert all({"id", "status", "trials", "message"} <= check.keys() for check in report["checks"])
    assert "behaves like s02" in done.stdout


def test_work_without_torch_never_imports_it(tmp_path):
    write(tmp_path / "site" / "torch" / "__init__.py", "import os; os.abort()")
    path = write(tmp_path / "work" / "additive.py", with_pitfalls("tinyllm", "s01"))
    code = "import sys, harness; sys.path.insert(0, sys.argv[1]); "
    code += "print(harness.grade(sys.argv[2]).diagnosis[0].id)"
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "site", path], capture_output=True, text=True
    )
    assert done.stdout == "s01\n", done.stderr


@pytest.mark.parametrize(
    "arguments", [["grade", "nowhere"], ["grade", "."], ["grade"], ["checks", "--family", "aditive"]]
)
def test_bad_usage_exits_2_without_a_traceback(tmp_path, arguments):
    done = harness(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert "Error" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_report_that_cannot_be_written_is_still_printed(tmp_path):
    done = harness("grade", RIGHT / "numpy_plain.py", "--json", write(tmp_path / "file", "") / "report.json")
    assert (done.returncode, "PASSED" in done.stdout, "Cannot write" in done.stderr) == (2, True, True)


def test_ref_deps_replaces_a_broken_engine(tmp_path):
    engine = write(tmp_path / "tinyllm" / "seq2seq" / "additive.py", reference("tinyllm")).parents[2]
    layers = write(tmp_path / "tinyllm" / "nn" / "layers.py", "raise NotImplementedError\n")
    write(layers.with_name("__init__.py"), "")
    broken = harness("grade", engine, "--only", "code")
    assert (broken.returncode, "layers.py, line 1" in broken.stdout, "--ref-deps" in broken.stdout) == (
        1,
        True,
        True,
    )
    assert harness("grade", engine, "--only", "code", "--ref-deps").returncode == 0


def test_a_fault_of_ours_is_never_a_score(warm, monkeypatch):
    formula = load_family("additive").formula
    oracle = formula.oracle

    def off_by_one(case, precision):
        answers = oracle(case, precision)
        return answers | {"context": answers["context"] + 1.0}

    monkeypatch.setattr(formula, "oracle", off_by_one)
    monkeypatch.setattr("harness.engine.frozen_cases.FrozenCases._cache_file", lambda _: None)
    with (
        Grader(GradingSettings(Assignment()), warm) as grader,
        pytest.raises(HarnessError, match="reference fails"),
    ):
        grader.grade(RIGHT / "numpy_plain.py")


def test_a_damaged_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE_DIR", str(tmp_path))
    assert harness("grade", RIGHT / "numpy_plain.py").returncode == 0
    (cache,) = tmp_path.iterdir()
    whole = cache.read_bytes()
    cache.write_bytes(whole[: len(whole) // 2] + bytes(len(whole) - len(whole) // 2))
    assert harness("grade", RIGHT / "numpy_plain.py").returncode == 0
    assert cache.read_bytes() == whole


def test_checks_and_the_manual_name_every_check():
    listed, manual = harness("checks").stdout, (ROOT / "docs" / "checks.md").read_text()
    for check in load_family("additive").checks:
        assert f"\n{check.id} (" in listed
        assert f"`{check.id}`" in manual
