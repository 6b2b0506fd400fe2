import subprocess
import sys

import pytest
from handins import notebook

CLASS = "class AdditiveAttention:\n    def answer(self):\n        S = 1\n        return S * scale(BASE)\n"
CELLS = [
    "%matplotlib inline\n!pip install \\\n  nothing\nimport math, not_installed\nfiles = !ls\nmath.floor?",
    "BASE = (121\n% 100)\ndef scale(x):\n    return math.floor(2 * x)",
    f"%%time\n{CLASS}print(1 / 0)",
    "def length_mask(lengths, S):\n    return [n < S for n in lengths]",
]
ANSWER = "m.AdditiveAttention().answer(), m.length_mask([1], 2)"
SCRATCH = [
    "raise SystemExit(1)",
    "while True:\n    S = BASE = AdditiveAttention()",
    "BASE = input()",
    "this is not Python (",
    "class AdditiveAttention(:",
    "%%bash\necho 'class AdditiveAttention: ...'",
    "from google.colab import drive\nfrom pylab import *",
    "class Trainer(Missing):\n    pass",
    "import not_installed as math",
    "AdditiveAttention.answer(None, 1, 2)",
    "await something()",
]


@pytest.mark.parametrize("scratch", SCRATCH)
def test_scratch_cells_cost_nothing(scratch, stage, evaluate):
    submission = stage({"hw.ipynb": notebook(*CELLS, scratch)}, "hw.ipynb")
    assert evaluate(submission, ANSWER) == "42 [True]"


@pytest.mark.parametrize(
    "later",
    [
        "def scale(x):\n    return 7",
        "def answer(self):\n    return 7\nAdditiveAttention.answer = answer",
        "def add_to(cls):\n    return lambda f: setattr(cls, f.__name__, f)\n"
        "@add_to(AdditiveAttention)\ndef answer(self):\n    return 7",
        "class AdditiveAttention(AdditiveAttention):\n    answer = lambda self: super().answer() // 6",
    ],
)
def test_later_definitions_win_as_in_jupyter(later, stage, evaluate):
    assert evaluate(stage({"hw.ipynb": notebook(*CELLS, later)}), ANSWER) == "7 [True]"


def test_a_syntax_error_in_the_graded_cell_is_shown_at_its_line(stage):
    submission = stage({"hw.ipynb": notebook(*CELLS[:2], CLASS.replace("S = 1", "S = = 1"), CELLS[3])})
    with pytest.raises(SyntaxError) as raised:
        compile(submission.entry.read_bytes(), "additive.py", "exec")
    assert submission.shown("additive.py", raised.value.lineno) == ("hw.ipynb, cell 4", 3)


def test_written_files_are_the_submission(stage, evaluate):
    cells = [
        "%%writefile /content/helpers.py\nBASE = 21",
        "%%writefile -a /content/helpers.py\ndef scale(x): return 2 * x",
        f"%%writefile additive.py\nfrom helpers import *\n{CLASS}{CELLS[3]}",
        "%%writefile ../test_additive.py\nimport additive",
        "from additive import AdditiveAttention",
    ]
    submission = stage({"hw.ipynb.json": notebook(*cells)}, "hw.ipynb.json")
    assert evaluate(submission, ANSWER) == "42 [True]"
    assert submission.shown(submission.entry, 2) == ("hw.ipynb.json, cell 4", 3)
    assert submission.tests == (submission.root / "test_additive.py",)


def test_tests_in_cells_run_on_whichever_module_is_beside_them(stage):
    tests = (
        "%%ipytest\nimport pytest\n@pytest.fixture\ndef layer():\n    return AdditiveAttention()\n"
        "def test_answer(layer):\n    assert layer.answer() == 2 * BASE\ntest_answer(None)"
    )
    submission = stage({"hw.ipynb": notebook(*CELLS, tests)})
    command = [sys.executable, "-Bm", "pytest", "--disable-plugin-autoload", *submission.tests]
    assert subprocess.run(command, cwd=submission.root).returncode == 0
    submission.entry.write_text(submission.entry.read_text().replace("2 * x", "3 * x"))
    assert subprocess.run(command, cwd=submission.root).returncode == 1


def test_a_notebook_beside_its_export_is_one_submission_unless_they_differ(stage):
    files = {"additive.ipynb": notebook(CLASS, "1 / 0"), "additive.py": f"# In[1]:\n{CLASS}"}
    submission = stage(files)
    assert submission.shown(submission.entry, 1) == ("additive.py", 2)
    assert "additive.ipynb" in stage({**files, "additive.py": CLASS.replace("1", "2")}).problem


@pytest.mark.parametrize("text", ['{"cells": ["class AdditiveAttention', '{"cells": ["AdditiveAttention"]}'])
def test_a_damaged_notebook_is_named(text, stage):
    assert "hw.ipynb is not a readable notebook" in stage({"hw.ipynb": text}, "hw.ipynb").problem
