"""Suites that run against an instructor's solution: a numpy package with two parts and a supplied file."""

import json
from itertools import count
from textwrap import dedent

import msgspec
import pytest
from courses import assignment
from handins import write
from support import harness

from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.rewrites import instructor_rewrites
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import require_right_solution
from harness.grading.student_tests import validation

FIRST = """import numpy as np
from hw.helpers import softmax

def _scaled(scores, size):
    return scores / size ** 0.5  # a remark of the instructor's

def attend(q, k, v, keep=None):
    if q.shape[-1] != k.shape[-1]:
        raise ValueError("the widths differ")
    scores = _scaled(q @ k.swapaxes(-1, -2), q.shape[-1])
    return weigh(scores, keep) @ v

def weigh(scores, keep=None):
    return softmax(masked(scores, keep))

def masked(scores, keep):
    return scores if keep is None else np.where(keep, scores, -1e9)
"""
SECOND = """from __future__ import annotations
import dataclasses, enum
from . import first

class Mode(enum.Enum):
    PLAIN = 1

@dataclasses.dataclass
class Options:
    mode: Mode = Mode.PLAIN

class Reader:
    def read(self, *arrays):
        return first.attend(*arrays)

class Layer:
    def __init__(self, options=Options()):
        super(Layer, self).__init__()
        assert options.mode is Mode.PLAIN
        self.reader, self._calls = Reader(), 0

    @property
    def calls(self):
        return self._calls

    @staticmethod
    def merge(x):
        return x.reshape(len(x), -1)

    def __call__(self, q, k, v):
        self._calls += 1
        return self.reader.read(q, k, v)
"""
HELPERS = """import numpy as np

def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
"""
SOLUTION = {
    "hw/__init__.py": "from .first import attend\n",
    "hw/first.py": FIRST,
    "hw/second.py": SECOND,
    "hw/helpers.py": HELPERS,
}
MUTANTS = {"no-scale": ("size ** 0.5", "1.0"), "swapped": ("read(q, k, v)", "read(k, q, v)")}
STUBS = {
    "hw/first.py": "def attend(q, k, v, keep=None):\n    raise NotImplementedError\n",
    "hw/second.py": "class Layer:\n    def __call__(self, q, k, v):\n        raise NotImplementedError\n",
}
IMPORTS = "from hw.first import attend\nfrom hw.second import Layer\n"
DATA = """
import numpy as np, pytest
q, k, v = np.random.default_rng(0).normal(size=(3, 2, 2, 5, 4))

def formula(q, k, v):
    e = (s := q @ k.swapaxes(-1, -2) / 4 ** 0.5) - s.max(-1, keepdims=True)
    return np.exp(e) / np.exp(e).sum(-1, keepdims=True) @ v
"""
GOOD = """
def test_attend(): assert np.allclose(attend(q, k, v), formula(q, k, v))
def test_layer(): assert np.allclose(Layer()(q, k, v), formula(q, k, v))
"""


def course(folder, keys="", mutants=MUTANTS, mutant_keys=""):
    targets = ["hw/first.py:attend", "hw/second.py:Layer"]
    assignment(folder, SOLUTION, targets, ["hw/helpers.py"], f'mutants = ["mutants"]\n{keys}')
    for name, (find, put) in mutants.items():
        head = f'id = "{name}"\ntitle = "{find} to {put}"\ntest_hint = "{find}"\n{mutant_keys}\n'
        write(folder, {f"mutants/{name}.toml": f'{head}[[edits]]\nfind = "{find}"\nreplace = "{put}"\n'})
    return folder


@pytest.fixture
def graded(tmp_path, suite_server, monkeypatch):
    monkeypatch.setattr(validation, "SEEDS", 1)  # these suites draw no random numbers
    numbers = count()

    def graded(body="", files=STUBS, imports=IMPORTS, **options):
        top = tmp_path / str(next(numbers))
        settings = GradingSettings(load_assignment(course(top / "course", **options)), "tests")
        tests = {"tests/test_mine.py": imports + DATA + dedent(body)} if body else {}
        with Grader(settings, suite_server) as grader:
            return grader.grade(write(top / "work", files | tests))

    return graded


def reasons(report):
    return {each.test.rpartition("::")[2]: each.reason for each in report.mutation.dropped}


def test_the_command_grades_code_and_tests(tmp_path):
    work = write(tmp_path / "work", SOLUTION | {"test_mine.py": IMPORTS + DATA + GOOD.split("def test_l")[0]})
    done = harness("grade", work, "--assignment", course(tmp_path / "course"), "--json", tmp_path / "r.json")
    report = msgspec.json.decode((tmp_path / "r.json").read_bytes())
    assert (done.returncode, report["score"]) == (1, 0.8), done.stdout + done.stderr
    assert {each["id"]: each["killed_by"] for each in report["mutation"]["mutants"]} == {
        "no-scale": ["test_mine.py::test_attend"],
        "swapped": [],
    }


BOTH = STUBS["hw/first.py"] + STUBS["hw/second.py"]
FLAT = {name[3:]: text for name, text in STUBS.items()}
LAYOUTS = {
    "absent": ({}, "import hw.second\nfrom hw import attend\nLayer = hw.second.Layer"),
    "flattened": (FLAT, IMPORTS),
    "by bare names": (FLAT, "from first import *\nimport second\nLayer = second.Layer"),
    "one file of another name": ({"mine.py": BOTH + "SIZE = 4"}, "from mine import attend, Layer, SIZE"),
    "absent, under another name": ({}, "from mine import attend\nfrom yours import Layer"),
    "below src": ({f"src/{name}": text for name, text in STUBS.items()}, IMPORTS.replace("hw", "src.hw")),
    "broken": (SOLUTION | {"hw/second.py": "class Layer(:", "hw/helpers.py": "softmax = 0"}, IMPORTS),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_tests_reach_the_solution_however_the_work_is_laid_out(graded, name):
    mutation = graded(GOOD, *LAYOUTS[name]).mutation
    assert (mutation.killed, mutation.dropped, mutation.cause) == (2, [], "")


def test_a_notebooks_tests_reach_every_part(graded):
    cells = [{"cell_type": "code", "source": text} for text in (BOTH, DATA, GOOD)]
    assert graded(files={"work.ipynb": json.dumps({"nbformat": 4, "cells": cells})}).score == 1


def test_fair_tests_count(graded):
    body = """
        import copy
        from hw.first import weigh
        from hw.helpers import softmax
        from hw.second import Mode, Options, Reader
        keep = np.arange(5) < 3
        def test_zeros(): assert (weigh(q @ k.swapaxes(-1, -2), keep)[..., 3:] == 0).all()
        def test_twice(): assert np.array_equal(attend(q, k, v), attend(q, k, v))
        def test_two_ways(): assert np.array_equal(attend(q, k, v), Layer()(q, k, v))
        def test_hidden(): assert np.array_equal(attend(q, k, v, keep), attend(q, k, v * keep[:, None], keep))
        def test_one_key(): assert (attend(q, k[:, :, :1], v[:, :, :1]) == v[:, :, :1]).all()
        def test_by_hand(): assert weigh(np.zeros((1, 4))).tolist() == [[0.25] * 4]
        def test_reshape(): assert np.array_equal(Layer.merge(q), q.reshape(2, -1))
        def test_dtype(): assert attend(*np.float32([q, k, v])).dtype == np.float32
        def test_tolerance(): np.testing.assert_allclose(attend(q, k, v), formula(q, k, v), rtol=1e-12)
        def test_composed():
            a, b, c = np.float32([q, k, v])
            np.testing.assert_allclose(attend(a, b, c), weigh(a @ b.swapaxes(-1, -2) / 2) @ c)
        def test_refusal():
            with pytest.raises(ValueError): attend(q, k[..., :2], v)
        def test_objects():
            layer = copy.deepcopy(Layer(Options(Mode.PLAIN)))
            assert isinstance(layer.reader, Reader) and not isinstance(layer, Reader) and layer.calls == 0
        def test_supplied(): assert np.allclose(softmax(q).sum(-1), 1)
    """
    mutation = graded(body).mutation
    assert (mutation.dropped, mutation.valid_tests) == ([], 13)


def test_tight_and_prying_tests_are_dropped(graded):
    body = """
        import inspect, linecache, hw.first
        def test_bits(): assert np.array_equal(attend(q, k, v), formula(q, k, v))
        def test_one_number(): assert attend(q, k, v)[0, 0, 0, 0] == formula(q, k, v)[0, 0, 0, 0]
        def test_no_tolerance(): assert np.allclose(attend(q, k, v), formula(q, k, v), rtol=0, atol=0)
        def test_fill(): assert np.isclose(hw.first.masked(q, q > 0).min(), -1e9)
        def test_private(): assert Layer()._calls == 0
        def test_wording():
            with pytest.raises(ValueError, match="widths"): attend(q, k[..., :2], v)
        def test_calls():
            seen = []
            class Spy(np.ndarray):
                def __array_function__(self, function, *_): return seen.append(function)
            hw.first.masked(q.view(Spy), True)
            assert seen == [np.where]
        def test_helper(): hw.first._scaled(q, 4)
        def test_source(): assert "swapaxes" in inspect.getsource(attend) + inspect.getsource(hw.first)
        def test_names(): assert "swapaxes" in attend.__code__.co_names
        def test_code(): Layer.__mro__[1].__call__.__code__
        def test_traceback():
            with pytest.raises(ValueError) as caught: attend(q, k[..., :2], v)
            assert "widths differ" in str(caught.traceback[-1].statement)
        def test_lines(): assert "remark" in "".join(linecache.getlines(hw.first.__file__))
    """
    report = graded(body)
    tight = [name for name, reason in reasons(report).items() if reason == "too tight"]
    assert sorted(tight) == sorted(
        f"test_{name}"
        for name in ("bits", "one_number", "no_tolerance", "fill", "private", "wording", "calls")
    )
    assert (report.mutation.valid_tests, report.score) == (0, 0)


def test_no_text_that_a_run_makes_is_in_the_report(graded):
    body = """
        import os, sys, warnings
        WORD = "".join(["LE", "AK"])
        raise RuntimeError(WORD)
        @pytest.mark.parametrize("n", [0, 1], ids=[WORD, WORD * 2])
        def test_ids(n): assert n and np.allclose(attend(q, k, v), formula(q, k, v)), WORD
        def test_class(): raise type(WORD, (Exception,), {})(WORD)
        def test_skip(): pytest.skip(WORD)
        def test_warning(): print(WORD); warnings.simplefilter("error"); warnings.warn(WORD)
        def test_import(): __import__(WORD)
        def test_fixture(request): request.getfixturevalue(WORD)
        def test_place(): exec(compile("1 / 0", os.path.join(os.path.dirname(__file__), WORD), "exec"))
        def test_line(): exec(compile("1 / 0", __file__, "exec").replace(co_firstlineno=7654321))
        def test_exit(): pytest.exit(WORD)
        def test_status(): os._exit(7654321 % 200)
        globals()[f"test_{WORD}"] = lambda: np.testing.assert_allclose(Layer()(q, k, v), formula(q, k, v))
        globals()[f"test_{WORD}_too"] = lambda: sys.exit(WORD)
    """
    report = graded(body, mutant_keys="generated = true")
    text = msgspec.json.encode(report).decode()
    assert [word for word in ("LEAK", "765432", "(121)", "size **", "read(q") if word in text] == []
    assert [each.killed_by for each in report.mutation.mutants] == [
        ["tests/test_mine.py::test_ids[case 2]"],
        ["tests/test_mine.py::(a test that is made at run time)[case 1]"],
    ]
    assert len(report.mutation.dropped) == 11
    assert "AssertionError (tests/test_mine.py, line 15)" in report.mutation.dropped[0].message


def test_a_library_that_the_grader_lacks_still_asks_for_review(graded):
    assert "imports `far_away`" in graded("import far_away\ndef test_it(): far_away.check(attend)").review


def test_a_confined_suite_cannot_read_the_solution(graded, tmp_path):
    report = graded(
        f"def test_it(): attend(q, k, v); open({str(tmp_path / '0/course/solution/hw/first.py')!r})"
    )
    assert report.mutation.valid_tests == (not report.protections["files"])


def test_the_diff_level_shows_the_solutions_lines(graded):
    (mutant, _) = graded("def test_it(): attend(q, k, v)", keys='feedback = "diff"').mutation.mutants
    assert "-    return scores / size ** 0.5" in mutant.diff


def test_an_instructors_rewrite_drops_what_it_fails(graded, tmp_path):
    other = FIRST.replace("return weigh(scores, keep) @ v", "return np.asfortranarray(weigh(scores) @ v)")
    write(tmp_path, {"others/mine.py": other.replace("weigh", "share")})
    body = GOOD + "def test_order(): assert attend(q, k, v).flags.c_contiguous\n"
    body += "def test_helper(): import hw.first; hw.first.weigh(q)"
    report = graded(body, keys='rewrites = ["../../others"]')
    assert (reasons(report), report.score) == ({"test_order": "too tight", "test_helper": "too tight"}, 1)


def test_a_wrong_rewrite_stops_the_grading(tmp_path, suite_server):
    write(tmp_path, {"others/mine.py": FIRST.replace("** 0.5", "** 2")})
    settings = GradingSettings(load_assignment(course(tmp_path, 'rewrites = ["others"]')))
    with pytest.raises(UsageError, match=r"mine\.py fails the assignment's checks"):
        require_right_solution(settings, suite_server)


def test_a_torch_suite_may_check_gradients_and_not_the_graph(tmp_path):
    solution = {"model.py": "import torch\ndef attend(q, k, v): return (q @ k.mT / 2).softmax(-1) @ v"}
    folder = assignment(tmp_path / "course", solution, ["model.py:attend"], keys='mutants = ["m"]')
    write(folder, {"m/a.toml": 'id = "a"\ntitle = "a"\nedits = [{ find = "@ v", replace = "@ v.detach()" }]'})
    tests = """
        import torch
        from model import attend
        q, k, v = (torch.randn(2, 5, 4, requires_grad=True) for _ in range(3))
        def test_gradient(): assert attend(q, k, v).grad_fn and torch.autograd.grad(attend(q, k, v).sum(), v)
        def test_default(): assert torch.allclose(attend(q, k, v), (q @ k.mT / 2).softmax(-1) @ v)
        def test_vmap(): assert torch.allclose(torch.vmap(attend)(q, k, v), attend(q, k, v), atol=1e-5)
        def test_graph(): assert attend(q, k, v).grad_fn.next_functions
    """
    with Grader(GradingSettings(load_assignment(folder), "tests")) as grader:
        report = grader.grade(write(tmp_path / "work", {"test_model.py": dedent(tests)}))
    assert (reasons(report), report.score) == ({"test_graph": "reads the code"}, 1)


def test_each_kind_of_rewrite_is_a_whole_solution(tmp_path):
    others = {"a.py": "from aid import x\ndef attend(): 1", "aid.py": "x = 1", "b/hw/second.py": "Layer = 2"}
    write(tmp_path / "others", others | {"c/first.py": "attend = 3"})
    folder = course(tmp_path, 'rewrites = ["others", "others/c/first.py", "others/b"]')
    changes = [
        {str(at): data.decode() for at, data in each.files.items() if data.decode() != SOLUTION.get(str(at))}
        for each in instructor_rewrites(load_assignment(folder).folder)
    ]
    b, c = {"hw/second.py": "Layer = 2"}, {"hw/first.py": "attend = 3"}
    assert changes == [{"hw/first.py": others["a.py"], "hw/aid.py": "x = 1"}, b, c, c, b]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": 'rewrites = ["mutants"]'}, "has no file of the solution"),
        ({"mutant_keys": 'tier = "stretch"', "keys": "weights.tests = 0"}, "no mutant that counts"),
        ({"mutants": {"early": ("PLAIN = 1", "PLAIN = 1 / 0")}}, "mutant early raises ZeroDivisionError"),
    ],
)
def test_an_assignment_that_cannot_grade_tests_says_why(graded, options, message):
    with pytest.raises(UsageError, match=message):
        graded(GOOD, **options)
