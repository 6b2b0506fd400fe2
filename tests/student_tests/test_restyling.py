"""The automatic rewrite changes only what no contract covers."""

from pathlib import PurePosixPath

import pytest

from harness.grading.student_tests.inexact import inexact_functions
from harness.grading.student_tests.restyling import restyled

FILE = PurePosixPath("model.py")
CHANGED = "def _help(): return -1e9\ndef f(x):\n    assert x, 'x must be given'\n    return np.exp(_help())"


def after(source, named=(), told=""):
    return restyled({FILE: source}, (), set(named), told, keep_fill=False)[FILE]


@pytest.mark.parametrize(
    ("piece", "options"),
    [
        ("_help()", {"named": ["_help"]}),
        ("x must be given", {"told": "It asserts that x must be given."}),
        ("-1000000000.0", {"told": "Fill with -1e9."}),
    ],
)
def test_what_students_are_told_stays(piece, options):
    assert piece not in after(CHANGED)
    assert piece in after(CHANGED, **options)


@pytest.mark.parametrize(
    "source",
    [
        "def f(fill=-10000.0):\n    return fill",
        "def f(mask):\n    return mask == -10000.0",
        "def f(x):\n    return np.exp(x, out=x) + np.exp(x, x)",
        "class A(Base):\n\n    def _hook(self):\n        return super()._hook()",
        "def f(self):\n    self.register_buffer('_pe', 1)\n    self._pe = self._pe",
        "def f(out):\n    out._grad_fn = out._grad_fn",
    ],
)
def test_what_might_change_the_results_stays(source):
    assert after(source) == source


def test_only_functions_that_round_are_inexact():
    source = """
def weigh(x): return x.softmax(-1)
def mask(n): return ones(n, n).tril()
class Cache:
    def update(self, k): return cat([self.k, k])
class Layer:
    def split(self, x): return x.view(2, -1)
    def read(self, x): return weigh(x)
"""
    methods = {("Layer", name) for name in ("read", "forward", "__call__")}
    assert inexact_functions([source]) == {("weigh", "weigh"), *methods}
