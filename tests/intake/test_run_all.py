"""A notebook, and each export of it, gives what running every cell in order gives."""

import re

import pytest
from handins import colab_export, jupyter_export, notebook, percent_export
from support import RIGHT, edited, write

CLASS = "class AdditiveAttention:\n    def answer(self):\n        return {}\n"
READS = CLASS.format("FILL")
FORMS = {
    "notebook": lambda cells: {"hw.ipynb": notebook(*cells)},
    "jupyter": lambda cells: {"hw.py": jupyter_export(*cells)},
    "colab": lambda cells: {"hw.py": colab_export(*cells)},
    "percent": lambda cells: {"hw.py": percent_export(*cells)},
    "both": lambda cells: {"additive.ipynb": notebook(*cells), "additive.py": jupyter_export(*cells)},
    "both from colab": lambda cells: {"hw.ipynb": notebook(*cells), "hw.py": colab_export(*cells)},
}
SCRATCH = [
    "%matplotlib inline\n!pip install nothing\nimport not_installed as plt",
    "model = AdditiveAttention()\nfor step in range(10**12):\n    model.answer()",
    "plt.show()\nthis is not Python (",
]
# Plain Python throughout, so that running the cells gives the expected value.
NOTEBOOKS = {
    "corrected below": ["FILL = 1", READS, "FILL = 2"],
    "spoilt below": ["FILL = 2", READS, "x = 3", "FILL = x - 2"],
    "added to": ["FILL = 1", READS, "FILL += 4", "FILL = FILL * 2"],
    "bound as a default": ["FILL = 1", READS.replace("self", "self, FILL=FILL"), "FILL = 2"],
    "copied, then changed": ["A = 1\nFILL = A", READS, "A = 2"],
    "copied again": ["A = 1\nFILL = A", READS, "A = 2", "FILL = A", "A = 3"],
    "read in a call": ["A = 1\ndef get():\n    return A", "FILL = get()", READS, "A = 2"],
    "a table": ["T = {'a': 1}", CLASS.format("T"), "T['a'] = 2", "T.update(b=3)", "U = T\nU['c'] = 4"],
    "a table in a loop": ["T = {}", CLASS.format("T"), "for k in 'ab':\n    T[k] = 1"],
    "settings": ["class C:\n    a = 1\nc = C()", CLASS.format("c.a, C.a"), "c.a = 2", "C.a = 3"],
    "a base class": ["class B:\n    a = 1", CLASS.format("self.a").replace(":", "(B):", 1), "B.a = 2"],
    "a table held": ["T = {}", CLASS.format("t").replace("self", "self, t=T"), "T['a'] = 1", "T = {}"],
    "a setter": ["FILL = 1\ndef use(x):\n    global FILL\n    FILL = x", READS, "use(2)"],
    "a patcher": [
        CLASS.format(1),
        "def fix(cls):\n    cls.answer = lambda self: 2",
        "fix(AdditiveAttention)",
    ],
    "a sweep": ["FILL = 1", READS, "for FILL in (2, 3):\n    x = AdditiveAttention().answer()"],
    "a condition": ["FILL = 1", READS, "if FILL == 1:\n    FILL = 2", "if FILL == 1:\n    FILL = 3"],
    "under main": ["FILL = 1", READS, "if __name__ == '__main__':\n    FILL = '''a\n    b'''\n    x = 1"],
    "a text": ["FILL = 1", READS, "FILL = '''a\n b'''.upper()"],
    "imported over": ["def floor(x):\n    return 0", CLASS.format("floor(2.5)"), "from math import floor"],
    "all imported over": ["e = 1", CLASS.format("e, pow(2, 2)"), "from math import *"],
    "another import": ["import math as m", CLASS.format("m.sqrt(4)"), "import cmath as m"],
    "a patched module": ["import math", CLASS.format("math.answer"), "math.answer = 2"],
    "a function replaced": ["def f():\n    return 1", CLASS.format("f()"), "def g():\n    return 2\nf = g"],
    "the class replaced": [
        CLASS.format(1),
        CLASS.format(2).replace("AdditiveAttention", "Fixed"),
        "AdditiveAttention = Fixed",
    ],
    "only a second name": [CLASS.format(2).replace("AdditiveAttention", "Mine"), "AdditiveAttention = Mine"],
    "a registry": [
        "R = {}\ndef register(f):\n    R[f.__name__] = f\n    return f",
        CLASS.format("R['two']()"),
        "@register\ndef two():\n    return 2",
    ],
    "looked up by name": ["def two():\n    return 2", CLASS.format("globals()['two']()")],
}


def answer(submission):
    assert submission.entry, submission.problem
    names = {}
    exec(compile(submission.entry.read_text(), submission.entry, "exec"), names)
    return names["AdditiveAttention"]().answer()


@pytest.fixture(autouse=True)
def unpatched_math(monkeypatch):
    monkeypatch.setattr("math.answer", 0, raising=False)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_every_form_gives_what_run_all_gives(name, stage):
    cells = [SCRATCH[0], *NOTEBOOKS[name], *SCRATCH[1:]]
    got = {form: answer(stage(files(cells))) for form, files in FORMS.items()}
    names = {"__name__": "__main__"}
    for cell in NOTEBOOKS[name]:
        exec(cell, names)
    assert got == dict.fromkeys(FORMS, names["AdditiveAttention"]().answer())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "cells",
    [
        ["FILL = 1", f"%%time\n{READS}", "%time FILL = 2"],
        ["%%capture\nFILL = 2\nif FILL:\n    %env A=1\n    !ls", READS, "%%timeit\nFILL = 3"],
        ["FILL = int('%d'\n    % (2))\n%load_ext autoreload", READS, "%%bash\nFILL=3"],
        [f"%%writefile additive.py\nFILL = 2\n{READS}", "from additive import *"],
        ["def f():\n    !ls\n    display(1)\n    return 2", CLASS.format("f()")],
        ["import math", CLASS.format("math.floor(2.5)"), "art, math = 1, 2", "del math"],
        ["FILL = 2", READS, "FILL = open('/content/best.txt').read()", "FILL = await best()"],
        [
            "import os\ndef seed():\n    os.environ['SEED'] = '0'",
            "def train():\n    seed()\n    while os: pass",
            CLASS.format("2 if os.environ else 1"),
            "history = train()",
        ],
        [
            "class C:\n    rate, fill = 1, 1\ndef use(fill):\n    C.fill = fill",
            CLASS.format("C.fill"),
            "use(2)\nfor rate in range(10**12):\n    C.rate = rate",
        ],
        ["FILL = 2", READS, "import timeit\ntimeit.timeit('while 1: pass', globals=globals())"],
        ['FILL = (\n2\n)\nprint(f"{dict(a=1)["a"]}")\n@staticmethod\ndef f[T](x: T): ...', READS],
        ["FILL = 1", READS, "for FILL in (1, 2):\n    while True: pass"],
        ["FILL = 1", READS, "if __name__ == '__main__':\n    FILL = 2\n    while FILL: pass"],
    ],
)
def test_magics_work_and_slips_in_scratch_cells_cost_nothing(cells, form, stage):
    assert answer(stage(FORMS[form](cells))) == 2


@pytest.mark.parametrize("form", FORMS)
def test_a_package_that_the_work_needs_is_still_missed_at_its_line(form, stage):
    files = FORMS[form]([SCRATCH[0], "import absent\nimport absent.more", CLASS.format("absent.x")])
    submission = stage(files)
    with pytest.raises(ModuleNotFoundError, match="absent") as raised:
        answer(submission)
    name, line = submission.shown(submission.entry, raised.traceback[-1].lineno + 1)
    if form == "notebook":
        assert (name, line) == ("hw.ipynb, cell 3", 1)
    else:
        assert files[name].split("\n")[line - 1] == "import absent"


@pytest.mark.parametrize("start", ["!pip install numpy", "%matplotlib inline", "get_ipython().system('ls')"])
def test_cells_pasted_into_a_file_are_read_as_a_notebook(start, stage):
    assert answer(stage({"additive.py": f"{start}\nFILL = 2\n{READS}"}, "additive.py")) == 2


@pytest.mark.parametrize("text", ["FILL = 5\n% 3\n", '"""\n!pip install x\n"""\nFILL = 1 / 0\n'])
def test_an_ordinary_module_is_left_as_it_is(text, stage):
    assert stage({"additive.py": text + READS}).entry.read_text() == text + READS


def test_an_export_that_is_out_of_date_is_not_graded_in_silence(stage):
    cells = ["FILL = 1", READS]
    files = {"additive.py": jupyter_export(*cells), "additive.ipynb": notebook(*cells, "FILL += 1")}
    assert re.search("2 different files.*additive.py, additive.ipynb", stage(files).problem)


@pytest.mark.parametrize("starter", ["additive.py", "additive.ipynb", "python/tinyllm/seq2seq/additive.py"])
def test_a_starter_that_is_not_filled_in_gives_way(starter, stage):
    stub = READS.replace("return FILL", "raise NotImplementedError")
    files = {starter: notebook(stub) if "ipynb" in starter else stub, "hw.ipynb": notebook(CLASS.format(2))}
    submission = stage(files)
    assert answer(submission) == 2
    assert f"did not grade {starter}: it is not filled in" in submission.notes


def test_an_export_keeps_what_the_tests_import_from_it(stage, evaluate):
    cells = ["def _own():\n    return 2\nSIZE = 3", CLASS.format(1), *SCRATCH]
    test = "import additive\nfrom additive import _own\n\ndef test_it():\n    assert additive.SIZE\n"
    submission = stage({"additive.py": jupyter_export(*cells), "test_additive.py": test}, "additive.py")
    assert evaluate(submission, "m._own(), m.SIZE") == "2 3"


@pytest.mark.parametrize("export", [jupyter_export, colab_export, percent_export])
def test_exported_tests_lose_their_magics(export, stage):
    cells = [
        SCRATCH[0],
        "SIZE = 2",
        "def test_it():\n    assert AdditiveAttention().answer() == SIZE",
        "SIZE = 3",
    ]
    submission = stage({"additive.py": CLASS.format(2), "test_additive.py": export(*cells)})
    [test], names = submission.tests, {}
    exec(test.read_text().replace("from additive", f"{CLASS.format(2)}#"), names)
    names["test_it"]()


def test_the_grade_follows_a_constant_that_is_corrected_or_spoilt_below(grader, tmp_path):
    code = edited((RIGHT / "tinyllm_plain.py").read_text(), ("-np.inf", "FILL"))
    for first, last, causes in (("-1e30", "-np.inf", []), ("-np.inf", "-1e30", ["s02"])):
        cells = ["import numpy as np", f"FILL = {first}", code, f"FILL = {last}", SCRATCH[0]]
        report = grader.grade(write(tmp_path / "additive.py", colab_export(*cells)))
        assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (not causes, causes)


def test_a_correction_in_newer_syntax_is_not_passed_over(stage):
    corrected = CLASS.format('f"{dict(a=2)["a"]}"')
    text = stage({"hw.ipynb": notebook(CLASS.format(1), f"x = 1\n{corrected}x = 2")}).entry.read_text()
    assert text == corrected
