"""JAX, Flax and Keras. XLA compiles for each shape, so the bindings here fix their sizes."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from io import BytesIO

import pytest
from support import FIXTURES, ROOT, edited, fuzzed, harness, reported, statuses, write

from harness.calling.backends import keras_engine
from harness.calling.jax_convention import jax_convention
from harness.grading.assignment import Assignment, load_assignment
from harness.grading.cases import cases_of
from harness.grading.grader import Grader
from harness.grading.gradescope.bundle import autograder_zip
from harness.grading.settings import GradingSettings

COURSE = ROOT / "examples" / "assignments" / "flax_heads"
SIZES = "sizes = { B = 2, T = 3, S = 4, %s }\n"
HEADS = "H = 2, D = 3, E = 6, Dk = 5, Dv = 5"
# By binding: its further sizes, a faulty target, and the name of that fault.
LIBRARIES = {
    "flax_linen": (HEADS, "faulty_jax.py:MaskIgnored", "mask-ignored"),
    "flax_nnx": ("H = 2, D = 3, E = 6, Dk = 5", "faulty_jax.py:KeysDetached", "input-detached"),
    "jax_function": ("Hkv = 2, G = 1, D = 3", "faulty_jax.py:unscaled", "no-scale"),
    "keras_multi_head": (HEADS, "faulty_keras.py:Unscaled", "no-scale"),
    "keras_additive": ("Dq = 2, Dk = 3, Dv = 2, A = 3", "faulty_keras.py:NoTanh", "s06"),
}
CHECKS = {"formula", "gradients"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for source in (ROOT / "examples" / "frameworks", FIXTURES / "frameworks"):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    return tmp_path


def bound(folder, name, target=None):
    text = (folder / f"{name}.toml").read_text()
    text = re.sub(r"(?m)^target = .*", f'target = "{target}"', text) if target else text
    return write(folder / "bound.toml", SIZES % LIBRARIES[name][0] + text)


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("name", [*reversed(LIBRARIES)])
def test_a_librarys_attention_passes_with_its_gradients(folder, name):
    report = fuzzed(bound(folder, name), None, CHECKS, examples=2, dtypes=["float32"])
    assert statuses(report) == dict.fromkeys(CHECKS, "passed")


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("name", LIBRARIES)
def test_a_fault_in_it_is_named(folder, name):
    _, target, fault = LIBRARIES[name]
    report = fuzzed(bound(folder, name, target), None, CHECKS, examples=2, dtypes=["float32"])
    assert (report.passed, [each.id for each in report.diagnosis]) == (False, [fault])


def test_keras_runs_on_torch_by_default(folder, monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND")
    done, report = reported("fuzz", "keras_multi_head.toml", "--examples", 2, "--seed", 0, cwd=folder)
    assert (done.returncode, report["flavour"]) == (0, "keras"), done.stdout
    assert {check["id"] for check in report["checks"] if check["status"] == "passed"} >= CHECKS


def test_a_jax_assignment_grades_right_and_wrong_code(tmp_path):
    shutil.copytree(COURSE, course := tmp_path / "course")
    write(course / "sdpa.toml", SIZES % "Hkv = 2, D = 3, Dv = 2" + (COURSE / "sdpa.toml").read_text())
    write(course / "assignment.toml", (COURSE / "assignment.toml").read_text().rpartition("[[parts]]")[0])
    right = (COURSE / "solution" / "attention.py").read_text().replace("def attend", "@jax.jit\ndef attend")
    wrong = edited(right, (" / math.sqrt(query.shape[-1])", ""))
    with Grader(GradingSettings(load_assignment(course), "code")) as grader:
        good = grader.grade(write(tmp_path / "right" / "attention.py", right))
        bad = grader.grade(write(tmp_path / "wrong" / "attention.py", wrong))
    assert (good.score, good.flavour, good.review) == (1, "jax", "")
    assert bad.score < 1
    assert [each.id for each in bad.diagnosis] == ["no-scale"]


def test_only_a_framework_that_compiles_gets_few_shapes_and_wider_limits():
    course, plain = load_assignment(COURSE), load_assignment("mha")
    few, many = ({str(r.sizes) for _, r in cases_of(a.folder.parts[0]).rows} for a in (course, plain))
    assert len(few) <= 20 < len(many)
    assert course.worker_limits.memory_mb > course.limits.memory_mb
    assert plain.worker_limits == plain.limits


def test_an_autograder_installs_jax_only_for_an_assignment_in_jax():
    def requirements(assignment):
        with zipfile.ZipFile(BytesIO(autograder_zip(GradingSettings(assignment), 10))) as archive:
            return set(archive.read("requirements.txt").decode().split())

    assert {"jax", "flax"} <= requirements(load_assignment(COURSE))
    assert not {"jax", "flax", "keras"} & requirements(Assignment())


def test_the_additive_assignment_has_no_starter_in_jax(tmp_path):
    done = harness("start", tmp_path, "--flavour", "jax")
    assert (done.returncode, "harness assignment new" in done.stderr) == (2, True)


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize(("missing", "extra"), [("flax", "jax"), ("jax", "jax"), ("keras", "keras")])
def test_a_missing_library_is_answered_with_the_install_line(tmp_path, missing, extra):
    write(tmp_path / f"{missing}.py", f"raise ModuleNotFoundError(\"No module named '{missing}'\")")
    write(tmp_path / "mine.py", f"import {missing}\ndef attend(): ...")
    done = harness("fuzz", "mine.py", cwd=tmp_path)
    assert (done.returncode, f'pip install ".[{extra}]"' in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("variable", "in_file", "chosen"),
    [("", "absent", "torch"), ("jax", "absent", "jax"), ("", "torch", "")],
)
def test_keras_keeps_the_users_engine_if_that_is_installed(folder, monkeypatch, variable, in_file, chosen):
    write(folder / "keras.json", json.dumps({"backend": in_file}))
    monkeypatch.setenv("KERAS_BACKEND", variable)
    keras_engine.choose_engine()
    assert os.environ["KERAS_BACKEND"] == chosen


def test_a_server_that_has_imported_keras_and_jax_may_still_fork(folder):
    """A thread from before the fork would hang a worker, and one from before its confinement be free."""
    code = (
        "import harness.calling.backends.keras_backend, flax.nnx, jax._src.xla_bridge as xla\n"
        "assert not xla.backends_are_initialized()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jaxs_argument_names_need_no_binding_and_torchs_are_not_taken_for_them():
    arrays = dict.fromkeys(("query", "key", "value"), True)
    assert "mask=keep_mask:B,H,T,S" in jax_convention("f", arrays | {"bias": False, "mask": False}).call
    assert jax_convention("f", arrays | {"attn_mask": False, "local_window_size": False}) is None
    assert jax_convention("f", arrays | {"mask": False}) is None
