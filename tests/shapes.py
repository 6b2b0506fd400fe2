"""Submissions to the assignments in examples/assignments.

fixtures/shapes has a folder for each assignment. Each folder in that is a right submission, and wrong.toml
makes the wrong ones from them: `base`, its `edits`, and the first `part` that they break.
"""

import shutil
import tomllib

from support import FIXTURES, ROOT

EXAMPLES = ROOT / "examples" / "assignments"
SUBMISSIONS = FIXTURES / "shapes"
SHAPES = sorted(path.name for path in SUBMISSIONS.iterdir())


def right_ones(shape):
    return {path.name: path for path in sorted((SUBMISSIONS / shape).iterdir()) if path.is_dir()}


def wrong_ones(shape):
    return tomllib.loads((SUBMISSIONS / shape / "wrong.toml").read_text())


def save_wrong(shape, name, parent):
    fault = wrong_ones(shape)[name]
    folder = shutil.copytree(SUBMISSIONS / shape / fault["base"], parent / shape / name)
    for find, replace in zip(fault["edits"][::2], fault["edits"][1::2], strict=True):
        (file,) = (file for file in folder.rglob("*.py") for _ in range(file.read_text().count(find)))
        file.write_text(file.read_text().replace(find, replace))
    return folder


def toml_lines(shape):
    """Of the assignment file and the bindings, blank ones included."""
    return sum(len(file.read_text().splitlines()) for file in (EXAMPLES / shape).glob("*.toml"))
