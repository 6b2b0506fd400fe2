"""`harness start` on an assignment that has a solution."""

import shutil
import subprocess
import sys

import pytest
from support import FIXTURES, edited, harness, reported, write

from harness.grading.assignment import load_assignment
from harness.grading.cases import cases_of
from harness.grading.starter import starter_from_solution


def starter(folder):
    assignment = load_assignment(folder)
    files = starter_from_solution(assignment, assignment.folder.solution).files
    return {str(path): text if isinstance(text, str) else text.decode() for path, text in files.items()}


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def leaky():
    return starter(FIXTURES / "leaky")


def test_nothing_of_a_body_or_of_the_private_settings_is_shown(leaky):
    assert [path for path, text in leaky.items() if "secret" in (path + text).lower()] == []
    assert "lambda" not in leaky["src/net/model.py"] and "notes.txt" not in leaky


def test_signatures_docstrings_named_layers_and_supplied_files_are_kept(leaky):
    for piece in (
        'def attend(q: Array, k, v, scaling=None) -> Array:\n    """One head. A # in a docstring stays."""',
        "@staticmethod\n    def _split(x, heads):\n        raise NotImplementedError",
        "@dataclass\nclass Config:\n    width: int\n    heads: int = 1",
        "super().__init__(config.width)\n        size = config.width // config.heads\n",
        "self.q = Linear(self.width)",
        "self.maps.append(Linear(width))",
        "# Make these layers, by these names: self.out.",
    ):
        assert piece in leaky["src/net/model.py"]
    assert leaky["src/net/given.py"] == (FIXTURES / "leaky/solution/src/net/given.py").read_text()
    assert leaky["README.md"] == "# What to do\n" and "pytest.ini" not in leaky


def test_the_stubs_import_and_make_their_layers(leaky, tmp_path):
    for path, text in leaky.items():
        write(tmp_path / path, text)
    script = "from net.model import *; Base.__init__ = lambda *_: None; m = Heads(Config(6, 2))"
    done = python(tmp_path / "src", "-c", f"{script}; print(m.k.W.shape, m.inner.maps[0].W.shape); m(0)")
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("(6, 6) (6, 6)\n", "NotImplementedError")
    copy, original = (load_assignment(at).folder for at in (tmp_path / "assignment", FIXTURES / "leaky"))
    assert copy.solution is None
    for mine, theirs in zip(copy.parts, original.parts, strict=True):
        assert (mine.file, mine.flavour) == (theirs.file, "numpy")
        assert cases_of(mine).stored and cases_of(mine).rows == cases_of(theirs).rows


def test_a_stub_says_where_gradients_are_to_be_left():
    files = starter(FIXTURES.parents[1] / "examples/assignments/numpy_package")
    assert "    # The backward pass leaves the gradient of W in self.dW.\n" in files["handgrad/linear.py"]
    assert "gradient of b_o in self.out_proj.db." in files["handgrad/multihead.py"]
    assert "#" not in files["handgrad/softmax.py"]


def test_it_does_not_matter_how_the_solution_was_saved(leaky, tmp_path):
    model = shutil.copytree(FIXTURES / "leaky", tmp_path / "leaky") / "solution/src/net/model.py"
    model.write_bytes(model.read_text().replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig"))
    assert starter(tmp_path / "leaky") == leaky


def test_a_student_goes_from_stubs_to_full_marks(tmp_path):
    folder, work = shutil.copytree(FIXTURES / "homework", tmp_path / "homework"), tmp_path / "work"
    file = folder / "assignment.toml"
    write(file, file.read_text() + "[deductions]\ncube-root = 0.5\nunexplained = 0.4\n")
    mine = write(work / "pytest.ini", "[pytest]\npythonpath = .\n# mine\n")
    done = harness("start", work, "--assignment", folder)
    assert f"Kept {mine}" in done.stdout and "`harness grade . --assignment assignment`" in done.stdout
    settings = (work / "assignment/assignment.toml").read_text()
    assert "unexplained = 0.4" in settings and "cube-root" not in settings
    assert "1 skipped" in python(work, "-P", "-m", "pytest", "-q").stdout
    done, report = reported("grade", ".", "--assignment", "assignment", cwd=work)
    assert (done.returncode, report["score"]) == (1, 0) and "still a stub" in done.stdout
    shutil.copytree(folder / "solution", work, dirs_exist_ok=True)
    done, report = reported("grade", ".", "--assignment", "assignment", cwd=work)
    assert (done.returncode, report["score"], report["notes"]) == (0, 1, [])
    refused = harness("start", tmp_path / "again", "--assignment", work / "assignment")
    assert refused.returncode == 2 and "names no `solution`" in refused.stderr


def test_nothing_is_written_among_the_solution_or_from_a_wrong_one(tmp_path):
    folder = shutil.copytree(FIXTURES / "homework", tmp_path / "assignment")
    code = folder / "solution/hw/attention.py"
    write(code, edited(code.read_text(), ("/ q.shape[-1]", "/ 1")))
    before = set(tmp_path.rglob("*"))
    for out, said in ((".", "mixed with"), ("assignment/solution", "mixed with"), ("new", "fails its own")):
        done = harness("start", out, "--assignment", folder, cwd=tmp_path)
        assert done.returncode == 2 and said in done.stderr
    assert set(tmp_path.rglob("*")) == before
