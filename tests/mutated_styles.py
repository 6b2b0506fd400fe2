"""Each built-in mutant, written into implementations that share no line with our references.

A file of fixtures/submissions/mutated names a right `base`, a file or a folder. It gives each mutant as
find, replace, find, replace, ..., or else says why it is `impossible` there.
"""

import tomllib
from dataclasses import dataclass

from handins import notebook
from support import FIXTURES, write

from harness.grading.code.lines.finding import edited_lines

CELL = "# %%\n"  # a base that begins with one is handed in as a notebook
SUBMISSIONS = FIXTURES / "submissions"
STYLES = {
    path.stem: tomllib.loads(path.read_text()) for path in sorted((SUBMISSIONS / "mutated").glob("*.toml"))
}


@dataclass
class Mutated:
    """Right files, and the same with a fault, by name."""

    right: dict[str, str]
    wrong: dict[str, str]

    def saved(self, folder):
        for name, text in self.wrong.items():
            if text.startswith(CELL):
                name, text = "work.ipynb", notebook(*text.split(CELL)[1:])
            write(folder / name, text)
        return folder

    def is_edited(self, location):
        name, _, cell = location.file.replace("work.ipynb", "additive.py").partition(", cell ")
        texts = self.right[name], self.wrong[name]
        texts = [text.split(CELL)[int(cell) - 1] for text in texts] if cell else texts
        return int(location.line) in edited_lines(*texts)


def with_edits(base, edits):
    path = SUBMISSIONS / base
    files = {file.name: file for file in path.glob("*.py")} if path.is_dir() else {"additive.py": path}
    right = {name: file.read_text() for name, file in files.items()}
    wrong = dict(right)
    for find, replace in zip(edits[::2], edits[1::2], strict=True):
        assert sum(text.count(find) for text in wrong.values()) == 1, (base, find)
        wrong = {name: text.replace(find, replace) for name, text in wrong.items()}
    return Mutated(right, wrong)


def mutants_of(style):
    return {
        label: with_edits(STYLES[style]["base"], edits) for label, edits in STYLES[style]["mutants"].items()
    }
