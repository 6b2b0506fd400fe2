"""Finds each part of an assignment in work as students hand it in."""

import contextlib
import subprocess
import sys

import courses
import pytest
from handins import notebook, write, zipped

from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.intake.submission import open_submission
from harness.grading.settings import GradingSettings

# Each target gives a word that says whose code ran.
LINEAR = "from ..utils import WORD\nclass Linear:\n    def forward(self): return WORD\n"
HEADS = "from .linear import Linear\ndef heads(): return Linear().forward() + '!'\n"
STUB = "class Linear:\n    def __init__(self): self.w = 0\n    def forward(self): raise NotImplementedError\n"
PACKAGE = {"mytorch/nn/linear.py": LINEAR, "mytorch/nn/heads.py": HEADS}
FLAT = {"linear.py": LINEAR, "heads.py": HEADS}
MODEL = "from utils import WORD\ndef one(): return WORD\ndef two(): return one() + '!'\n"
STUBS = "def one():\n    '''To do.'''\n    raise NotImplementedError\ndef two(): raise NotImplementedError\n"
ADAPTERS = "from own.layers import f\ndef one(): return f()\ndef two(): return f() + '!'\n"
OWN = {"own/layers.py": "from .words import WORD\ndef f(): return WORD\n", "own/words.py": "WORD = 'own'\n"}
INIT = "from .heads import heads\nfrom .linear import (\n    Linear,\n)\n"
STARS = "from .nn.heads import *\nfrom .nn.linear import *\n"
GIVEN = "WORD = 'given'\n"
COURSES = {
    "package": (PACKAGE | {"mytorch/utils.py": GIVEN}, ["linear.py:Linear", "heads"], ["mytorch"]),
    "file": ({"model.py": MODEL, "utils.py": GIVEN}, ["one", "two"], ["utils.py"]),
    "adapters": ({"tests/adapters.py": ADAPTERS, **OWN}, ["one", "two"], []),
}
CALL = """
import importlib, sys
for roots, module, name in {}:
    before, sys.path[:0] = set(sys.modules), roots
    try:
        made = getattr(importlib.import_module(module), name)()
        print(made.forward() if name == "Linear" else made)
    except Exception as error:
        print(type(error).__name__)
    for each in set(sys.modules) - before:
        del sys.modules[each]
    del sys.path[: len(roots)]
"""


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture
def opened(tmp_path):
    """A working copy for each part. The assignment lies in `in/course`, where it may be in the way."""
    with contextlib.ExitStack() as stack:

        def open_parts(course, files, path="work"):
            folder = load_assignment(courses.assignment(tmp_path / "course", *COURSES[course])).folder
            write(tmp_path / "work", files)
            copies = [open_submission(tmp_path / path, part.layout, part.flavour) for part in folder.parts]
            return {part.target: stack.enter_context(c) for part, c in zip(folder.parts, copies, strict=True)}

        yield open_parts


def results(copies):
    calls = [([*map(str, c.import_roots)], c.module_name, name) for name, c in copies.items() if c.entry]
    done = subprocess.run([sys.executable, "-ISBc", CALL.format(calls)], capture_output=True, text=True)
    printed = iter(done.stdout.split())
    return " ".join(next(printed) if copy.entry else "missing" for copy in copies.values())


def absolute(files):
    spelled = {"from ..": "from mytorch.", "from .l": "from mytorch.nn.l"}
    return {n: next(t.replace(a, b) for a, b in spelled.items() if a in t) for n, t in files.items()}


BOTH, MINE = "given given!", "own own!"
HAND_INS = {
    "a package": ("package", PACKAGE, "", BOTH),
    "with __init__.py": (
        "package",
        PACKAGE | {"mytorch/__init__.py": "", "mytorch/nn/__init__.py": ""},
        "",
        BOTH,
    ),
    "an enclosing folder": ("package", under("hw 3.final/handin", PACKAGE), "", BOTH),
    "a repository named as the package": ("package", under("mytorch", PACKAGE), "", BOTH),
    "zipped twice": ("package", {"a.zip": zipped({"b.zip": zipped(PACKAGE)})}, "a.zip", BOTH),
    "the package's own folder": ("package", PACKAGE, "mytorch", BOTH),
    "its inner folder": ("package", PACKAGE, "mytorch/nn", BOTH),
    "flattened": ("package", FLAT, "", BOTH),
    "flattened, absolute imports": ("package", absolute(FLAT), "", BOTH),
    "absolute imports": ("package", absolute(PACKAGE), "", BOTH),
    "flattened, own helper": ("package", FLAT | {"utils-1.py": "WORD = 'own'"}, "", MINE),
    "own helper": ("package", PACKAGE | {"mytorch/utils.py": "WORD = 'own'"}, "", MINE),
    "Canvas's names": ("package", {"al_12_456_linear-1.py": LINEAR, "al_12_457_heads.py": HEADS}, "", BOTH),
    "upper case": ("package", {"MyTorch/NN/LINEAR.PY": LINEAR, "MyTorch/NN/Heads.py": HEADS}, "", BOTH),
    "names of their own": ("package", {"q1.py": LINEAR, "q 2.py": HEADS}, "", BOTH),
    "a file in its package": ("package", PACKAGE, "mytorch/nn/linear.py", BOTH),
    "a file beside the other": ("package", FLAT, "linear.py", BOTH),
    "a file beside other students'": (
        "package",
        {"al.py": LINEAR, "heads.py": HEADS},
        "al.py",
        "given missing",
    ),
    "a file alone": ("package", {"linear.py": LINEAR, "bo.py": HEADS}, "linear.py", "given missing"),
    "a stub in place": (
        "package",
        PACKAGE | {"mytorch/nn/linear.py": STUB, "linear (1).py": LINEAR},
        "",
        BOTH,
    ),
    "a starter beside it": ("package", PACKAGE | {"a/mytorch/nn/linear.py": STUB}, "", BOTH),
    "a syntax error": ("package", PACKAGE | {"mytorch/nn/heads.py": "def heads(:"}, "", "given SyntaxError"),
    "a supplied folder holds no part": ("package", {"heads.py": HEADS}, "", "missing ModuleNotFoundError"),
    "an __init__.py that imports a broken file": (
        "package",
        PACKAGE | {"mytorch/nn/heads.py": "def heads(:", "mytorch/nn/__init__.py": INIT},
        "",
        "given SyntaxError",
    ),
    "an __init__.py that imports a missing file": (
        "package",
        {"mytorch/nn/linear.py": LINEAR, "mytorch/nn/__init__.py": INIT},
        "",
        "given missing",
    ),
    "an __init__.py with stars": (
        "package",
        PACKAGE | {"mytorch/nn/heads.py": f"import absent\n{HEADS}", "mytorch/__init__.py": STARS},
        "",
        "given ModuleNotFoundError",
    ),
    "adapters that import a broken file": (
        "adapters",
        {
            "tests/adapters.py": "from own.rope import g\n" + ADAPTERS.replace("f() +", "g() +"),
            "own/rope.py": "(",
            **OWN,
        },
        "",
        "own SyntaxError",
    ),
    "a star from elsewhere": ("file", {"model.py": "from math import *", "mine.py": MODEL}, "", BOTH),
    "a package of the file's name": (
        "file",
        {"model/__init__.py": "from .model import *", "model/model.py": MODEL},
        "",
        BOTH,
    ),
    "a script that reuses a name": ("file", {"mine.py": MODEL, "run.py": "one = 1"}, "", BOTH),
    "the assignment's file at the top": ("file", {"mine.py": MODEL, "assignment.toml": ""}, "", BOTH),
    "a package that asks for its version": (
        "adapters",
        {
            "tests/adapters.py": ADAPTERS,
            **OWN,
            "own/__init__.py": "import importlib.metadata as m\nm.version('own')",
        },
        "",
        MINE,
    ),
    "one file": ("file", {"model.py": MODEL}, "model.py", BOTH),
    "any name": ("file", {"code.py": MODEL}, "code.py", BOTH),
    "deep in a folder": ("file", {"a/src/model (1).py": MODEL}, "", BOTH),
    "its own helper": ("file", {"model.py": MODEL, "utils.py": "WORD = 'own'"}, "model.py", MINE),
    "its own helper, renamed": ("file", {"model.py": MODEL, "Utils (2).py": "WORD = 'own'"}, "", MINE),
    "its own helper, above": ("file", {"src/model.py": MODEL, "utils.py": "WORD = 'own'"}, "", MINE),
    "Latin-1, CRLF": (
        "file",
        {"model.py": f"# é\n{MODEL}".replace("\n", "\r\n").encode("latin-1")},
        "",
        BOTH,
    ),
    "an import": ("file", {"model.py": "from mine import *", "mine.py": MODEL}, "", BOTH),
    "an alias": ("file", {"a.py": MODEL.replace("two", "mine") + "two = mine"}, "", BOTH),
    "split up": ("file", {"a.py": "def one(): return 1", "b.py": "def two(): return 2"}, "", "1 2"),
    "a method is no target": (
        "file",
        {"a.py": MODEL, "b.py": "class B:\n def one(self): return 1"},
        "",
        BOTH,
    ),
    "a test's version": ("file", {"model.py": STUBS, "test_it.py": MODEL}, "", "NotImplementedError " * 2),
    "the stub and a copy": ("file", {"model.py": STUBS, "model-1.py": MODEL}, "", BOTH),
    "the stub and their file": ("file", {"model.py": STUBS, "mine.py": MODEL}, "", BOTH),
    "a backup": ("file", {"model.py": MODEL, "old/model.py": MODEL.replace("!", "?")}, "", BOTH),
    "two versions": (
        "file",
        {"model.py": MODEL, "model-1.py": MODEL.replace("!", "?")},
        "",
        "missing missing",
    ),
    "the students' copy": (
        "file",
        {"model.py": MODEL, "assignment/assignment.toml": "", "assignment/utils.py": "WORD = 'old'"},
        "",
        BOTH,
    ),
    "a notebook": ("file", {"hw.ipynb": notebook("1 / 0", *MODEL.splitlines())}, "hw.ipynb", BOTH),
    "a broken cell": (
        "file",
        {"hw.ipynb": notebook(*MODEL.splitlines()[:2], "def two(:")},
        "",
        "given SyntaxError",
    ),
    "a notebook with one part": (
        "file",
        {"hw.ipynb": notebook("def two(): return 2")},
        "",
        "AttributeError 2",
    ),
    "a repository": ("adapters", under("repo", {"tests/adapters.py": ADAPTERS, **OWN}), "", MINE),
    "src/": (
        "adapters",
        {"tests/adapters.py": ADAPTERS, "tests/__init__.py": "", **under("src", OWN)},
        "",
        MINE,
    ),
    "the adapters alone": (
        "adapters",
        {"tests/adapters.py": ADAPTERS, **under("src", OWN)},
        "tests/adapters.py",
        MINE,
    ),
    "a flattened repository": (
        "adapters",
        {"adapters.py": ADAPTERS} | {n[4:]: t for n, t in OWN.items()},
        "",
        MINE,
    ),
}


@pytest.mark.parametrize("shape", HAND_INS)
def test_each_part_is_found_and_can_be_imported(opened, shape):
    course, files, path, expected = HAND_INS[shape]
    copies = opened(course, files, f"work/{path}")
    assert results(copies) == expected.strip()
    assert not [note for copy in copies.values() for note in copy.notes if "looks like" in note]


def test_the_solution_is_no_part_of_a_submission_that_lies_around_it(opened, tmp_path):
    write(tmp_path / "course", {"al.py": "from solution.model import one, two"})
    for path in ("course/al.py", "course", ""):
        copies = opened("file", {}, path)
        held = [file.read_text() for copy in copies.values() for file in copy.root.rglob("*.py")]
        assert held
        assert MODEL not in held
    assert results(opened("file", {}, "course/solution/model.py")) == BOTH


def test_supplied_files_are_not_the_students(opened):
    copy = opened("file", {"model.py": MODEL, "utils.py": GIVEN})["one"]
    assert [path.name for path in copy.origins] == ["model.py"]
    assert [path.name for path in copy.supplied] == ["utils.py"]


def test_a_missing_part_names_its_file(opened):
    problem = opened("package", {"linear.py": LINEAR})["heads"].problem
    assert problem.endswith("defines heads: the submission holds linear.py. Hand in mytorch/nn/heads.py.")


def test_an_absent_package_in_any_part_needs_review_and_an_absent_part_does_not(tmp_path, warm):
    settings = GradingSettings(load_assignment(courses.two_parts(tmp_path / "course")))
    with Grader(settings, warm) as grader:
        lacking = courses.WORK | {"hw/second.py": f"import einopsx\n{courses.SECOND}"}
        report = grader.grade(write(tmp_path / "al", lacking))
        assert [part.score for part in report.parts] == [1, 0]
        assert "`einopsx`" in report.review
        assert not grader.grade(
            write(tmp_path / "bo", {"second.py": courses.SECOND.replace(".f", "f")})
        ).review
