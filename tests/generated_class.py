"""A generated class: distinct right, wrong, broken and hanging submissions, in a cycle of twenty."""

import csv

from handins import notebook, write, zipped
from support import FIXTURES, RIGHT, with_pitfalls

CYCLE = 20
CHAPTER_TESTS = (FIXTURES / "suites" / "tinyllm" / "test_chapter.py").read_text()
_PITFALLS = ("s01", "s02", "s03", "s05", "s07")
_ENDINGS = ("def broken(:", "import os; os._exit(0)", "import not_installed", "while True: pass")


def right_submission(number, flavour="tinyllm"):
    """Right code, with the tests that the chapter asks for."""
    styles = sorted(RIGHT.glob(f"{flavour}_*.py"))
    return {
        "additive.py": f"{styles[number % len(styles)].read_text()}\nSTUDENT = {number}\n",
        "test_additive.py": (FIXTURES / "suites" / flavour / "test_chapter.py").read_text(),
    }


def student(number):
    """Their entry in the class's folder, as files, and whether it should pass."""
    name, turn = f"student-{number:03}", number % CYCLE
    files = right_submission(number)
    if turn < 4:
        return {f"{name}/{file}": text for file, text in files.items()}, True
    if turn == 4:
        return {f"{name}.zip": zipped({"hw.zip": zipped(files)})}, True
    if turn == 5:
        cells = ("%matplotlib inline", files["additive.py"], "train(forever)", CHAPTER_TESTS)
        return {f"{name}.ipynb": notebook(*cells)}, True
    if turn == 6:
        return {f"{name}.py": f"{with_pitfalls('numpy')}# \xe9 {number}".encode("latin-1")}, True
    if turn < 12:
        files["additive.py"] = f"{with_pitfalls('tinyllm', _PITFALLS[turn - 7])}STUDENT = {number}\n"
    elif turn == 12:
        files["test_additive.py"] = "def test_nothing():\n    pass\n"
    elif turn < 17:
        files = {"additive.py": f"{files['additive.py']}{_ENDINGS[turn - 13]}\n"}
    elif turn == 17:
        files["additive-2.py"] = with_pitfalls("tinyllm")
    elif turn == 18:
        files = {"essay.pdf": f"%PDF {number}"}
    else:
        return {f"{name}.zip": zipped(files)[: 100 + number]}, False
    return {f"{name}/{file}": text for file, text in files.items()}, False


def write_class(folder, size, without=()):
    """Returns whether each submission should pass, by its name."""
    verdicts = {}
    for number in (number for number in range(size) if number not in without):
        files, passes = student(number)
        write(folder, files)
        verdicts[next(iter(files)).partition("/")[0]] = passes
    return verdicts


def sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def grades(out):
    return {row["submission"]: row for row in sheet(out / "grades.csv")}


def untimed(report):
    return {key: value for key, value in report.items() if key != "seconds"}
