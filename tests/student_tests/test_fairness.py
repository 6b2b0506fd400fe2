"""An awkward test is dropped alone, with its reason, and an unusual but honest one counts."""

from textwrap import dedent

import pytest

from harness.sandbox.limits import Limits

ONLY = ["s01", "s07"]
GOOD = "\ndef test_good(): assert mask_is_right()\n"
GOOD_FILE = """
from tinyllm.seq2seq.additive import length_mask
def test_good(): assert length_mask([1], 2).tolist() == [[True, False]]
"""
QUICK = Limits(seconds=0.5)


def assert_kills_only_s07(mutation):
    assert [(result.id, result.status) for result in mutation.mutants] == [
        ("s01", "survived"),
        ("s07", "killed"),
    ]


@pytest.mark.parametrize(
    ("test", "reason", "words"),
    [
        ("def test_bad(): assert 1 == 2, 'my note'", "wrong", "my note (tests/test_mine.py, line 9)"),
        ("def test_bad(absent): pass", "wrong", "no fixture named 'absent'"),
        ("def test_bad(): sys.exit(0)", "wrong", "SystemExit"),
        ("def test_bad(): input()", "wrong", "EOFError"),
        ("def test_bad(): raise ValueError(object(), os.getcwd(), '\\udc80')", "wrong", "0x...>, '.'"),
        ("def test_bad(): pytest.skip('later')", "skipped", "later"),
        ("@pytest.mark.xfail\ndef test_bad(): assert mask_is_right()", "skipped", "xfail"),
        ("def test_bad(): assert random.random() < 0.5", "flaky", "some of the time"),
        ("def test_bad(): assert np.random.default_rng().random() < 0.5", "flaky", "some of the time"),
        ("def test_bad(): AdditiveAttention(1, 1, 1)._validate", "too tight", "_validate"),
        (
            "def test_bad():\n with pytest.raises(ValueError, match='must lie'): length_mask([9], 1)",
            "too tight",
            "",
        ),
        ("def test_bad():\n while True: pass", "timeout", "0.5 s (tests/test_mine.py, line 10)"),
        ("def test_bad(): os._exit(0)", "crashed", "called os._exit(0) (tests/test_mine.py, line 9)"),
        ("def test_bad(): pytest.exit('enough', 0)", "crashed", "enough"),
        ("def test_bad(): import absent", "import failed", "'absent'"),
        (
            "import json, absent\ndef test_bad(): absent.f()",
            "import failed",
            "'absent' (tests/test_mine.py, line 9)",
        ),
        ("from additive import gone\ndef test_bad(): gone()", "import failed", "cannot import name 'gone'"),
        ("from absent import *\ndef test_bad(): f()", "import failed", "'absent'"),
        ("gone = pytest.importorskip('absent')\ndef test_bad(): gone.f()", "import failed", "'absent'"),
        ("from absent import given\n@given(1)\ndef test_bad(): pass", "import failed", "'absent'"),
        (
            "A = open('gone').read()\nB = A * 2\ndef test_bad(): B",
            "not collected",
            "'gone' (tests/test_mine.py, line 9)",
        ),
        ("def test_bad(): import harness.mutants", "import", "may not import harness"),
    ],
)
@pytest.mark.sweep(keep=11)
def test_a_bad_test_is_dropped_alone(grade, test, reason, words):
    mutation = grade(test + GOOD, only=ONLY, limits=QUICK if reason == "timeout" else Limits())
    (dropped,) = mutation.dropped
    assert (dropped.test, dropped.reason) == ("tests/test_mine.py::test_bad", reason)
    assert words in dropped.message
    assert_kills_only_s07(mutation)


@pytest.mark.parametrize(
    ("name", "text", "reason", "words"),
    [
        ("test_a.py", "def test(:", "not collected", "SyntaxError"),
        ("test_a.py", "import absent", "import failed", "'absent' (tests/bad/test_a.py, line 1)"),
        ("test_a.py", "import os; os._exit(0)", "not collected", "os._exit(0)"),
        ("test_a.py", "import sys; sys.exit(0)", "not collected", "SystemExit"),
        ("test_a.py", "import os; os.kill(os.getpid(), 9)", "not collected", "SIGKILL"),
        ("test_a.py", "while True: pass", "not collected", "ran past the limit"),
        ("test_a.py", "import pytest; pytest.skip(allow_module_level=True)", "skipped", "whole file"),
        ("conftest.py", "def fixture(:", "not collected", "SyntaxError"),
    ],
)
def test_a_bad_file_is_dropped_alone(grade, name, text, reason, words):
    files = {"tests/test_good.py": GOOD_FILE, "tests/bad/test_a.py": GOOD_FILE}
    files[f"tests/bad/{name}"] = f"{text}\nimport additive"
    mutation = grade(files=files, only=ONLY, limits=QUICK if "while" in text else Limits())
    (dropped,) = mutation.dropped
    assert (dropped.test, dropped.reason) == ("tests/bad/test_a.py", reason)
    assert words in dropped.message
    assert_kills_only_s07(mutation)


HONEST = {
    "a value made on import": "RIGHT = mask_is_right()\ndef test_it(): assert RIGHT",
    "a cache": "import functools\ncached = functools.cache(mask_is_right)\ndef test_it(): assert cached()",
    "a cache in a file": """
        def test_it():
            if not os.path.exists("seen"):
                open("seen", "w").write(str(mask_is_right()))
            assert open("seen").read() == "True"
    """,
    "works once": "def test_it():\n os.mkdir('out')\n assert mask_is_right()",
    "order": "seen = []\ndef test_a(): seen.append(mask_is_right())\ndef test_b(): assert seen[-1]",
    "a module's fixture": """
        @pytest.fixture(scope="module")
        def right(tmp_path_factory): return tmp_path_factory.mktemp("x").exists() and mask_is_right()
        def test_a(right, capsys, caplog, monkeypatch, recwarn): assert right
        def test_b(right): pass
    """,
    "teardown": "@pytest.fixture\ndef after():\n yield\n assert mask_is_right()\ndef test_it(after): pass",
    "unittest": """
        import unittest
        class Tests(unittest.TestCase):
            def test_it(self):
                with self.subTest(1): self.assertTrue(mask_is_right())
    """,
    "hypothesis": """
        from hypothesis import given, settings, strategies as st
        class TestMask:
            @settings(deadline=0.001, max_examples=5)
            @given(st.integers(0, 3))
            def test_it(self, n): assert length_mask([n], 4).sum() == n
    """,
    "random parameters": """
        @pytest.mark.parametrize("x", [random.random()])
        def test_it(x): assert mask_is_right()
    """,
    "pytest's own fixtures": """
        def test_it(cache, record_property, record_testsuite_property, doctest_namespace, capfd, subtests):
            cache.set("size", 3)
            record_property("size", cache.get("size", None))
            with subtests.test(): assert mask_is_right()
    """,
    "a script": """
        import unittest
        from tinyllm.num.rng import PCG32
        def test_it(): assert PCG32(1) and mask_is_right()
        test_it()
        unittest.main()
        sys.exit(pytest.main([__file__]))
    """,
    "tools that look at frames": """
        import doctest, logging, traceback
        from unittest import mock
        def test_it():
            assert mock.create_autospec(AdditiveAttention(1, 1, 1))
            doctest.run_docstring_examples(">>> 1\\n1", {})
            try: length_mask([9], 1)
            except ValueError: logging.exception(traceback.format_exc())
            assert mask_is_right()
    """,
    "any spelling of an import": """
        import copy, importlib, inspect, pickle
        import tinyllm.autograd.functional, tinyllm.seq2seq.additive as again
        import additive as bare
        from tinyllm import autograd
        from tinyllm.autograd import functional as F, tensor
        from tinyllm.autograd.tensor import *
        def test_it():
            assert bare is again is importlib.reload(additive)
            assert isinstance(copy.deepcopy(AdditiveAttention(1, 1, 1)), AdditiveAttention)
            assert pickle.loads(pickle.dumps(length_mask)) is length_mask
            assert list(inspect.signature(length_mask).parameters) == ["lengths", "S"]
            assert AdditiveAttention.query_from == "previous" and mask_is_right()
    """,
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_suite_counts(grade, name):
    mutation = grade(HONEST[name], only=ONLY)
    assert mutation.dropped == []
    assert_kills_only_s07(mutation)


def test_helpers_and_data_come_along_but_the_students_module_engine_and_settings_do_not(grade):
    suite = "python/tests/l4-2-additive"
    test = """
        from helpers import expected
        from tinyllm.seq2seq.additive import length_mask
        def test_it(size): assert length_mask([1], size).tolist() == expected()
    """
    files = {
        "additive.py": "",
        "python/tinyllm/__init__.py": "raise RuntimeError('their engine')",
        "python/tinyllm/seq2seq/additive.py": "class AdditiveAttention: pass",
        "python/pytest.ini": "[pytest]\naddopts = --cov -k nothing",
        f"{suite}/conftest.py": """
            import pathlib, pytest, sys
            sys.path.insert(0, str(pathlib.Path(__file__).parents[2]))
            @pytest.fixture
            def size(): return 2
        """,
        f"{suite}/helpers.py": """
            import json, pathlib
            def expected(): return json.loads(pathlib.Path(__file__).with_name("mask.json").read_text())
        """,
        f"{suite}/mask.json": "[[true, false]]",
        f"{suite}/a/test_same_name.py": test,
        f"{suite}/b/test_same_name.py": dedent(test) + "# another",
    }
    mutation = grade(files=files, only=ONLY)
    assert (mutation.valid_tests, mutation.dropped) == (2, [])
    assert_kills_only_s07(mutation)


def test_an_assignment_can_change_the_import_rule(grade):
    body = """
        import importlib, pickle
        from tinyllm.nn.layers import Linear
        from tinyllm.autograd.mode import no_grad
        from additive import own_generator
        def test_top(): Linear(1, 1)
        def test_inside(): from tinyllm.nn import module
        def test_by_name(): importlib.import_module("tinyllm.num.rng")
        def test_good():
            with no_grad():
                pickle.loads(pickle.dumps(AdditiveAttention(1, 1, 1, own_generator(1))))
            assert mask_is_right()
    """
    own = {"additive.py": "from tinyllm.num.rng import PCG32 as own_generator\nclass AdditiveAttention: pass"}
    mutation = grade(body, own, only=ONLY, allowed_imports=("tinyllm.autograd",))
    assert_kills_only_s07(mutation)
    assert [(each.test.partition("::")[2], each.reason) for each in mutation.dropped] == [
        (name, "import") for name in ("test_top", "test_inside", "test_by_name")
    ]
    assert "may not import tinyllm.nn.layers.Linear" in mutation.dropped[0].message


@pytest.mark.parametrize(
    ("body", "status", "score"),
    [
        ("def test_it():\n while not mask_is_right(): pass", "timeout", 1),
        ("def test_it(): mask_is_right() or os._exit(1)", "error", 0),
        ("assert mask_is_right()\ndef test_it(): pass", "error", 0),
        ("def test_it(): mask_is_right() or pytest.skip()", "survived", 0),
        ("def test_it(): mask_is_right() or os._exit(1)" + GOOD, "killed", 1),
    ],
)
def test_what_happens_on_a_mutant_stays_distinct(grade, body, status, score):
    mutation = grade(body, only=["s07"], limits=QUICK if status == "timeout" else Limits())
    assert (mutation.mutants[0].status, mutation.score) == (status, score)


def test_a_suite_past_its_time_keeps_the_tests_that_fit(grade):
    slow = "@pytest.mark.parametrize('n', range(50))\ndef test_slow(n):\n time.sleep(0.3)\n assert n < 0"
    mutation = grade(GOOD + slow, only=ONLY, limits=QUICK)
    assert [dropped.reason for dropped in mutation.dropped].count("over the limit") > 40
    assert_kills_only_s07(mutation)


def test_a_failure_that_leaves_a_constant_broken_kills_no_other_mutant(grade):
    body = """
        STEPS = []
        def test_it():
            STEPS.append(1)
            assert mask_is_right() and len(STEPS) == 1
            STEPS.pop()
    """
    mutation = grade(body, only=["s07", "proj-ignored", "no-max-shift"])
    assert [result.id for result in mutation.mutants if result.status == "killed"] == ["s07"]
