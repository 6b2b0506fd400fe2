"""Code that would run on its author's machine gets its score, or a review that says what the grader lacks."""

import os

import pytest
from generated_class import grades, right_submission
from handins import write
from support import edited, harness, reference

from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.intake.newer_syntax import needs_newer_python
from harness.grading.settings import GradingSettings
from harness.sandbox.limits import Limits
from harness.sandbox.protections import probe

RIGHT = reference("tinyllm")


@pytest.fixture(scope="module")
def tests_only(warm):
    with Grader(GradingSettings(Assignment(), "tests"), warm) as grader:
        yield grader


def review_of(grader, folder, line):
    report = grader.grade(write(folder, {"additive.py": f"{RIGHT}\n{line}\n", "masks.py": "SIZE = 1\n"}))
    assert report.score == 0
    return report.review


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import absent_plotting_package", "`absent_plotting_package`"),
        ("try: import absent_one as a\nexcept ImportError: a = None\na.plot()", "`absent_one`"),
        ("try: from absent_one import plot\nexcept ImportError: pass\nplot()", "`absent_one`"),
        ("try: import absent_one\nexcept ImportError:\n    raise SystemExit('install it')", "`absent_one`"),
        ("from typing import FromTheFuture", "`typing.FromTheFuture`"),
        ("import itertools; itertools.from_the_future", "`itertools.from_the_future`"),
        ("np.NINF", "`np.NINF`"),
        ("np.from_the_future", "`numpy.from_the_future`"),
        ("import tinyllm.vision", "`tinyllm.vision`"),
        ("import torch; torch.ones(1).cuda()", "GPU"),
    ],
)
def test_what_the_grader_lacks_is_named(grader, tmp_path, line, reason):
    assert reason in review_of(grader, tmp_path, line)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import subprocess; subprocess.run(['true'])", "starts a program"),
        ("import socket; socket.socket()", "network"),
        ("open({outside!r}, 'w')", "outside its own folder"),
    ],
)
def test_what_the_sandbox_blocks_is_named(grader, tmp_path, line, reason):
    if not all(probe(grader.server).values()):
        pytest.skip("this system does not confine")
    assert reason in review_of(grader, tmp_path / "work", line.format(outside=str(tmp_path / "log")))


@pytest.mark.parametrize(
    "line",
    [
        *("import nunpy", "import Numpy", "import mask", "import my_helpers", "from masks import WIDTH"),
        *("import tinyllm.nn.layer", "from typing import Optinal", "np.tahn", "def broken(:", "undefined"),
        "try: import absent_one\nexcept ImportError: pass\nundefined",
        "try: import json\nexcept ImportError: pass\njson.loads('')",
    ],
)
def test_a_mistake_is_the_students(grader, tmp_path, line):
    assert review_of(grader, tmp_path, line) == ""


@pytest.mark.skipif("sys.version_info >= (3, 12)", reason="this Python reads it")
@pytest.mark.parametrize(
    "source",
    [
        'x = f"a: {", ".join(y)}"',
        "x = f'{d['k']:>{w['n']}} {{ {a != b!r} {c=}'",
        r'x = f"{"\n".join(y)}\N{DASH}"',
        'x = f"{1 +  # why\n 2}"',
        "type Pair[T] = tuple[T, T]",
        "class A[T: (int, list[str])](B):\n    def f[U](self): ...",
        'x = t"{y}"',
        "try: ...\nexcept KeyError, a.Error: ...",
    ],
)
def test_newer_syntax_is_known(source):
    assert needs_newer_python(source)
    assert not needs_newer_python(f"{source}\ndef broken(:")


@pytest.mark.parametrize(
    "source",
    [
        "x = 1",
        'f"{x"',
        'f"{}"',
        'f"{x y}"',
        'f"x}"',
        'x = "open',
        "print 'a'",
        '"a "b" c"',
        "def f[](): ...",
        "x = b'é'",
    ],
)
def test_other_syntax_errors_are_not(source):
    assert not needs_newer_python(source)


def test_a_library_that_outgrows_the_limits_is_named(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(write(tmp_path / "lib", {"heavy.py": "TABLE = bytearray(10**9)"}))
    with Grader(GradingSettings(Assignment(), "code")) as cold:
        assert "`import heavy` loads a library" in review_of(cold, tmp_path / "work", "import heavy")


def test_another_framework_and_its_compiler_are_imported_outside_the_limits(tmp_path):
    source = f"{RIGHT}\nimport torch._dynamo\ntorch._dynamo.optimize('inductor')(torch.sin)(torch.ones(1))\n"
    with Grader(GradingSettings(Assignment(limits=Limits(memory_mb=64)), "code")) as cold:
        report = cold.grade(write(tmp_path, {"additive.py": source}))
    assert (report.flavour, report.score) == ("tinyllm", 1)


def test_a_test_that_needs_a_package_is_named(tests_only, tmp_path):
    files = {"additive.py": RIGHT, "test_additive.py": "def test_it():\n    import absent_package\n"}
    assert "A test imports `absent_package`" in tests_only.grade(write(tmp_path, files)).review


def test_code_may_write_beside_itself_but_not_reach_further(warm, tmp_path):
    lines = """
import logging, os, pathlib
HERE = pathlib.Path(__file__).parent
(HERE / "logs").mkdir()
logging.basicConfig(filename=HERE / "logs" / "run.log")
(HERE / "kept.log").open("a").write("more")
(HERE / "test_additive.py").unlink()
"""
    if probe(warm)["files"]:
        lines += "try: os.symlink('elsewhere', HERE / 'link')\nexcept PermissionError: pass\nelse: 1 / 0\n"
    files = right_submission(0) | {"additive.py": RIGHT + lines, "kept.log": "old"}
    with Grader(GradingSettings(Assignment()), warm) as grader:
        report = grader.grade(write(tmp_path, files))
    assert report.passed
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


COMPILED = """
@torch.compile
def one(x): return x
@torch.compile(mode="max-autotune", fullgraph=True)
def two(x): return one(x)
@torch.compiler.disable(recursive=False)
def three(x): return torch.compiler.compile(two, dynamic=True)(x)
same = torch.compile(model=torch.nn.Identity())
same.compile()
torch.compiler.reset()
def squash(x): return torch.tanh(same(three(x)))
"""


def test_compiled_code_runs_as_its_source(grader, tmp_path):
    source = edited(reference("torch"), ("torch.tanh(", "squash(")) + COMPILED
    assert grader.grade(write(tmp_path, {"additive.py": source})).score == 1


def test_compiled_tests_run_as_their_source(tests_only, tmp_path):
    test = "import torch\nfrom additive import length_mask\n\ndef test_it():\n"
    test += "    assert torch.compile(length_mask)(torch.tensor([1]), 2).tolist() == [[True, False]]\n"
    report = tests_only.grade(write(tmp_path, {"additive.py": reference("torch"), "test_additive.py": test}))
    assert (report.mutation.valid_tests, report.mutation.dropped) == (1, [])


def test_a_row_for_review_is_graded_again(tmp_path):
    write(tmp_path, {"class/a.py": f"{RIGHT}\nimport plots\n", "lib/unused.txt": ""})

    def row():
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "lib")}
        done = harness(
            "grade-class", "class", "--out", "out", "--only", "code", cwd=tmp_path, env=environment
        )
        assert done.returncode == 0, done.stderr
        return grades(tmp_path / "out")["a.py"]

    first = row()
    assert (first["status"], first["score"], "`plots`" in first["cause"]) == ("needs review", "0.0", True)
    write(tmp_path, {"lib/plots.py": ""})
    second = row()
    assert (second["status"], second["score"]) == ("graded", "1.0")
