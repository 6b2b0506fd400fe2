"""The module finds the helpers that it found on its author's machine."""

import pytest
from handins import jupyter_export, notebook, write
from support import edited, reference

CLASS = "class AdditiveAttention:\n    answer = ANSWER\n"
RIGHT, WRONG = "ANSWER = 42\n", "ANSWER = 0\n"
IMPORT = "from masks import ANSWER"
TWO = {"lib/masks.py": RIGHT, "old/masks.py": WRONG}
ANSWER = "m.AdditiveAttention.answer"
NOTEBOOKS = {
    "appended": (["import sys\nsys.path.append('lib')", IMPORT], TWO),
    "put first": (["import sys\nsys.path.insert(0, './lib/')", IMPORT], {**TWO, "masks.py": WRONG}),
    "put last": (["import sys\nsys.path.append('old')", IMPORT], {**TWO, "masks.py": RIGHT}),
    "joined": (["import os, sys\nD = os.path.join(os.getcwd(), 'lib')", "sys.path += [D]", IMPORT], TWO),
    "on a drive": (["import sys\nsys.path.append('/content/drive/My Drive/hw/lib')", IMPORT, "oops("], TWO),
    "on Windows": (["from sys import path\npath.append(r'C:\\hw\\lib')", IMPORT], TWO),
    "%cd": (["%cd lib", IMPORT], TWO),
    "%run": (["%run lib/masks.py", "ANSWER = _HALF * 2"], {**TWO, "lib/masks.py": "_HALF = 21"}),
    "%run of a notebook": (['%run "./my masks.ipynb"'], {"my masks.ipynb": notebook(RIGHT, "1 / 0")}),
    "a notebook imported": (["import import_ipynb", IMPORT], {"masks.ipynb": notebook("!ls", RIGHT)}),
    "an export imported": ([IMPORT], {"masks.py": jupyter_export("!ls\nimport absent", RIGHT, "1 / 0")}),
    "written over": ([f"%%writefile masks.py\n{RIGHT}", IMPORT], {"masks.py": WRONG}),
}
MODULES = {
    "a path from __file__": (
        f"import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), 'lib'))\n{IMPORT}",
        TWO,
    ),
    "a path of another machine": (f"import sys\nsys.path.append('/Users/me/hw/lib')\n{IMPORT}", TWO),
    "folders lost in upload": ("from utils.masks import ANSWER", {"masks.py": RIGHT}),
    "a module of a lost folder": ("from utils import masks\nANSWER = masks.ANSWER", {"masks.py": RIGHT}),
    "the top folder renamed": (
        "import hw4.masks\nANSWER = hw4.masks.ANSWER",
        {"masks.py": "from hw4.base import *", "base.py": RIGHT},
    ),
    "an engine module of their own": ("from tinyllm.util.masks import ANSWER", {"masks.py": RIGHT}),
}


@pytest.mark.parametrize("path", ["", "hw.ipynb"])
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_finds_its_helper(name, path, stage, evaluate):
    cells, files = NOTEBOOKS[name]
    assert evaluate(stage({"hw.ipynb": notebook(*cells, CLASS), **files}, path), ANSWER) == "42"


@pytest.mark.parametrize("path", ["", "additive.py"])
@pytest.mark.parametrize("name", MODULES)
def test_a_module_finds_its_helper(name, path, stage, evaluate):
    start, files = MODULES[name]
    assert evaluate(stage({"additive.py": f"{start}\n{CLASS}", **files}, path), ANSWER) == "42"


@pytest.mark.parametrize(
    "files",
    [
        {"nb/hw.ipynb": notebook("import sys; sys.path.append('../lib')", IMPORT, CLASS), **TWO},
        {"app/additive.py": f"{IMPORT}\n{CLASS}", "src/common/masks.py": RIGHT},  # by PYTHONPATH, or an IDE
        {"additive.py": f"from pkg.masks import ANSWER\n{CLASS}", "src/pkg/masks.py": RIGHT},
        {
            "additive.py": f"try:\n    {IMPORT}\nexcept ImportError:\n    {RIGHT}{CLASS}",
            "old/masks.py": WRONG,
        },
    ],
)
def test_a_folder_is_searched(files, stage, evaluate):
    assert evaluate(stage(files), ANSWER) == "42"


@pytest.mark.parametrize(
    ("start", "files"),
    [
        (IMPORT, TWO),
        ("import numpy", {"notes/numpy.py": WRONG}),
        ("from absent.utils import shuffle", {"utils.py": WRONG}),
        ("from tinyllm.nn.layers import Linear", {"layers.py": "class Linear: ..."}),
    ],
)
def test_no_guess_is_made_between_versions_or_in_place_of_a_library(start, files, stage):
    submission = stage({"additive.py": f"{start}\n{CLASS}", **files})
    assert submission.import_roots == (submission.root,)
    assert len(submission.origins) == 1 + len(files)


def test_work_that_is_split_between_a_file_and_a_notebook_is_whole(stage, evaluate):
    cells = ["from layer import AdditiveAttention", "def length_mask():\n    return 1"]
    submission = stage({"layer.py": RIGHT + CLASS, "hw.ipynb": notebook(*cells)})
    assert evaluate(submission, f"{ANSWER}, m.length_mask()") == "42 1"


@pytest.mark.parametrize(("module", "path"), [("src/additive.py", ""), ("hw.ipynb", "hw.ipynb")])
def test_a_file_is_opened_by_its_relative_path(module, path, grader, tmp_path):
    code = edited(reference("numpy"), ("@ self.v[0]", "@ self.v[0] * SCALE"))
    code += '\nwith open("data/scale.txt") as file:\n    SCALE = int(file.read())\n'
    for scale in (1, 2):
        write(tmp_path, {module: notebook(code) if path else code, "data/scale.txt": str(scale)})
        report = grader.grade(tmp_path / path)
        assert report.passed == (scale == 1)
        assert "crashed" not in {check.status for check in report.checks}
