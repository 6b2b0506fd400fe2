"""Tests reach our module however they reached the student's own, and keep the rest of what they had."""

import errno
import shutil
from pathlib import Path

import pytest
from generated_class import CHAPTER_TESTS, grades
from handins import write
from support import harness, reference

from harness.base.errors import HarnessError
from harness.grading.assignment import GivenToTests

ONLY = ["s01", "s07"]
# The student's own length_mask is wrong, so a test that reaches it is dropped.
CLASS = "class AdditiveAttention: pass\n"
MASK = "def length_mask(lengths, S): return None\n"
CODE = CLASS + MASK
TEST = "\ndef test_it(): assert length_mask([1], 2).tolist() == [[True, False]]\n"
NEEDS_SIZE = TEST.replace("2)", "size())")
NAMES = "import AdditiveAttention, length_mask"
COURSE = "python/tinyllm/seq2seq"
BY_PATH = """
import importlib.util, pathlib
spec = importlib.util.spec_from_file_location("mine", pathlib.Path(__file__).parent / "{}")
mine = importlib.util.module_from_spec(spec)
spec.loader.exec_module(mine)
AdditiveAttention, length_mask = mine.AdditiveAttention, mine.length_mask
"""
HELPERS = """
import absent, numpy as np
from sizes import SIZE
TABLE = {}
for key in ["size"]: TABLE[key] = SIZE
def size(): return TABLE["size"]
def _size(): return size()
while True: np.zeros(1)
"""

LAYOUTS = {
    "src": {"src/additive.py": CODE, "tests/test_it.py": f"from src.additive {NAMES}{TEST}"},
    "src as a package": {
        "src/__init__.py": f"from .additive {NAMES}",
        "src/additive.py": CODE,
        "tests/test_it.py": f"from src {NAMES}{TEST}",
    },
    "the module from src": {
        "src/additive.py": CODE,
        "tests/test_it.py": f"from src import additive\nlength_mask = additive.length_mask{TEST}",
    },
    "an installed package": {
        "src/mine/additive.py": CODE,
        "lib/sizes.py": "def size(): return 2",
        "tests/test_it.py": f"from mine.additive {NAMES}\nfrom sizes import size{NEEDS_SIZE}",
    },
    "a folder of the module's name": {
        "additive/additive.py": CODE,
        "test_it.py": f"from additive.additive {NAMES}{TEST}",
    },
    "the module as a package": {
        "additive/__init__.py": "from .layer import AdditiveAttention\nfrom .masks import *",
        "additive/layer.py": CLASS,
        "additive/masks.py": MASK,
        "test_it.py": f"from additive.masks import length_mask{TEST}",
    },
    "flattened": {
        "additive.py": CODE,
        "helpers.py": "def size(): return 2",
        "test_it.py": f"from hw.src.additive {NAMES}\nfrom tests.helpers import size{NEEDS_SIZE}",
    },
    "flattened and relative": {
        "additive.py": CODE,
        "helpers.py": "def size(): return 2",
        "test_it.py": f"from ..src.additive {NAMES}\nfrom . import helpers\nsize = helpers.size{NEEDS_SIZE}",
    },
    "relative": {
        "hw/__init__.py": "",
        "hw/additive.py": CODE,
        "hw/tests/__init__.py": "",
        "hw/tests/test_it.py": f"from ..additive {NAMES}{TEST}",
    },
    "re-exported": {
        "additive.py": "import layer\nfrom layer import Mine as AdditiveAttention\nlength_mask = layer.mask",
        "layer.py": "class Mine: pass\ndef mask(): pass\ndef size(): return 2",
        "test_it.py": f"from layer import mask as length_mask, size{NEEDS_SIZE}",
    },
    "renamed to hand in": {"additive.py": CODE, "test_it.py": f"from attention {NAMES}{TEST}"},
    "renamed, and imported whole": {
        "additive.py": CODE,
        "__init__.py": "import absent",
        "test_it.py": f"import attention as a\na.AdditiveAttention\nlength_mask = a.length_mask{TEST}",
    },
    "copied to hand in": {"additive.py": CODE, "hw4.py": CODE, "test_it.py": f"from hw4 {NAMES}{TEST}"},
    "pasted above the tests": {"additive.py": CODE, "test_it.py": CODE + TEST},
    "by path": {"src/additive.py": CODE, "tests/test_it.py": BY_PATH.format("../src/additive.py") + TEST},
    "by a path on their machine": {
        "additive.py": CODE,
        "test_it.py": BY_PATH.format("/me/additive.py") + TEST,
    },
    "by a former path": {"hw4.py": CODE, "test_it.py": BY_PATH.format("hw4.py") + TEST},
    "by exec": {
        "additive.py": f"{CODE}def size(): return 2",
        "test_additive.py": f"exec(open('additive.py').read()){NEEDS_SIZE}",
    },
    "by runpy": {
        "additive.py": CODE,
        "test_additive.py": f"import runpy\nlength_mask = runpy.run_path('additive.py')['length_mask']{TEST}",
    },
    "a private name": {
        "additive.py": CODE + HELPERS,
        "sizes.py": "SIZE = 2",
        "test_it.py": f"from additive import _size as size, length_mask{NEEDS_SIZE}",
    },
    "everything": {
        "additive.py": CODE + HELPERS,
        "sizes.py": "SIZE = 2",
        "test_it.py": f"from additive import *\nnp.zeros(1){NEEDS_SIZE}",
    },
    "an oracle with the same names": {
        "additive.py": CODE,
        "oracle.py": "def length_mask(): return 2",
        "test_it.py": f"from additive {NAMES}\nfrom oracle import length_mask as size{NEEDS_SIZE}",
    },
    "tests in the module": {
        "additive.py": f"import pytest\n{CODE}@pytest.fixture\ndef size(): return lambda: 2"
        + NEEDS_SIZE.replace("test_it()", "test_it(size)")
        + "while True: pass"
    },
    "their own parts of the course": {
        f"{COURSE}/__init__.py": f"from .additive {NAMES}",
        f"{COURSE}/additive.py": f"from .masks import length_mask\n{CLASS}",
        f"{COURSE}/masks.py": MASK,
        "python/tinyllm/testing.py": "from .autograd import tensor\ndef size(): return tensor and 2",
        "python/tinyllm/autograd/tensor.py": "raise RuntimeError('their engine')",
        "python/tests/test_it.py": f"from tinyllm.seq2seq {NAMES}\n"
        f"from tinyllm.testing import size{NEEDS_SIZE}",
    },
    "from the top of the repository": {
        f"{COURSE}/additive.py": CODE,
        "python/tests/size.txt": "2",
        "python/tests/test_it.py": f"from python.tinyllm.seq2seq.additive {NAMES}\n"
        "from python.tinyllm.autograd.tensor import Tensor\n"
        f"def size(): return Tensor and int(open('python/tests/size.txt').read()){NEEDS_SIZE}",
    },
    "a plugin of their own, with an import that nothing needs": {
        "additive.py": CODE,
        "conftest.py": "import absent\npytest_plugins = ['shared.fixtures']",
        "shared/fixtures.py": "import absent, additive, pytest\n@pytest.fixture\n"
        "def length_mask(): return additive.length_mask",
        "test_it.py": TEST.replace("test_it()", "test_it(length_mask)"),
    },
    "a helper with a fallback": {
        "additive.py": CODE,
        "fast.py": "import absent\ndef size(): return absent.size",
        "test_it.py": f"from additive {NAMES}\ntry: from fast import size\n"
        f"except ImportError: size = lambda: 2{NEEDS_SIZE}",
    },
}


def killed(mutation):
    return [result.id for result in mutation.mutants if result.status == "killed"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_counts(grade, name):
    mutation = grade(files={"additive.py": None, **LAYOUTS[name]}, only=ONLY)
    assert (mutation.dropped, mutation.valid_tests, killed(mutation)) == ([], 1, ["s07"])


def test_an_assignment_gives_files_and_variables(grade, tmp_path):
    course = write(tmp_path / "course", {"golden/size.txt": "2", "course_tools.py": "LENGTH = 1"})
    given = GivenToTests(
        files=(str(course / "golden"), str(course / "course_tools.py")),
        environment={"GOLDEN": "{files}/golden", "BRACES": "{}"},
    )
    body = """
        from course_tools import LENGTH
        def test_it():
            size = open(os.environ["GOLDEN"] + "/size.txt").read()
            assert (size, os.environ["BRACES"]) == (open("golden/size.txt").read(), "{}")
            assert length_mask([LENGTH], int(size)).sum() == 1
        def test_missing(): open(os.environ["GOLDEN"] + "/gone.txt")
    """
    mutation = grade(body, only=ONLY, tests=given)
    assert killed(mutation) == ["s07"]
    (dropped,) = mutation.dropped
    assert "'{files}/golden/gone.txt'" in dropped.message


@pytest.mark.parametrize(("owner", "writer"), [(Path, "write_bytes"), (shutil, "copyfile")])
def test_a_disk_that_fills_while_tests_are_staged_gives_no_score(grade, monkeypatch, owner, writer):
    plain = getattr(owner, writer)

    def full(*arguments):
        if "scratch-" in str(arguments[0]) or "harness-given-" in str(arguments[1]):
            raise OSError(errno.ENOSPC, "No space left on device")
        return plain(*arguments)

    monkeypatch.setattr(owner, writer, full)
    with pytest.raises(HarnessError, match="No space left"):
        grade(TEST, only=ONLY, tests=GivenToTests(files=(__file__,)))


def test_a_class_row_says_why_tests_were_lost(tmp_path):
    suites = {
        "broken": "import additive\ndef test_it(:",
        "needless": f"import my_plots\n{CHAPTER_TESTS}",
        "whole": CHAPTER_TESTS,
    }
    for name, suite in suites.items():
        write(tmp_path / "class" / name, {"additive.py": reference("tinyllm"), "test_additive.py": suite})
    harness("grade-class", tmp_path / "class", "--out", tmp_path / "out", "--only", "tests", "--jobs", 1)
    rows = grades(tmp_path / "out")
    assert rows["broken"]["tests"] == "0.0"
    assert all(words in rows["broken"]["cause"] for words in ("None of", "SyntaxError", "line 2"))
    assert "'my_plots' (test_additive.py, line 1)" in rows["needless"]["cause"]
    assert (rows["whole"]["tests"], rows["whole"]["cause"]) == (rows["needless"]["tests"], "")
