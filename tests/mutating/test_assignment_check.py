"""Proving an assignment, making mutants of its solution, and naming those in a student's code."""

import shutil

import pytest
from support import FIXTURES, edited, harness, write

from harness.authoring.checking import check_assignment
from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.disclosure import for_student
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution_mutants import solution_mutants

STUDENT = """import numpy as np

def attend(query, key, value, keep):
    logits = np.einsum("bhtd,bhsd->bhts", query, key) / float({scale})
    logits[~keep] = -np.inf
    return np.exp(logits - np.logaddexp.reduce(logits, 3)[..., None]) @ value
"""


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "homework", tmp_path / "homework")


def add(folder, name, find, replace):
    text = f"id = '{name}'\ntitle = 'a fault'\n[[edits]]\nfind = '{find}'\nreplace = '{replace}'\n"
    write(folder / "mutants" / f"{name}.toml", text)


def checked(folder, warm, store=False):
    lines = []
    passed = check_assignment(load_assignment(folder), store, warm, lines.extend)
    return passed, " ".join(" ".join(lines).split())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_a_wrong_answer_or_a_crash_on_some_inputs_is_a_kill(folder):
    add(folder, "harmless", "** 0.5", "** (1 / 2)")
    add(folder, "on-import", "from .maths", "from .math")
    add(folder, "typo", "np.exp", "np.exq")
    add(folder, "square-only", "np.where(mask,", "np.where(mask & (mask | mask.swapaxes(-1, -2)),")
    add(folder, "twin", "q.shape[-1] ** 0.5", "float(np.cbrt(q.shape[-1]))")
    maths = folder / "solution/hw/maths.py"
    write(maths, maths.read_text() + "\n\ndef gelu(x):\n    return x\n")
    before = contents(folder)
    done = harness("assignment", "check", cwd=folder)
    said = " ".join(done.stdout.split())
    assert (done.returncode, contents(folder)) == (1, before)
    for piece in (
        "cube-root required killed by formula",
        "square-only scored killed by",
        "harmless is not killed. No check tells it from the solution",
        "on-import is not killed. It cannot be imported",
        "typo is not killed. It only crashes",
        "twin behaves like cube-root",
        "Not tested: gelu in hw/maths.py",
        "Not tested: training mode",
        "Not tested: gradients",
        "The cases are not stored",
        "3 of 6 mutants killed",
    ):
        assert piece in said


def test_cases_are_stored_on_request_and_only_for_a_solution_that_passes(folder, warm):
    code, binding = folder / "solution/hw/attention.py", folder / "attend.toml"
    right = code.read_text()
    write(code, edited(right, ("/ q.shape[-1]", "/ 1")))
    with pytest.raises(UsageError, match="fails its own checks"):
        checked(folder, warm, store=True)
    assert not (folder / "cases").exists()
    write(code, right)
    assert checked(folder, warm, store=True)[0] and (folder / "cases/attend.jsonl").is_file()
    write(binding, edited(binding.read_text(), ("min(T, 6)", "min(T, 5)")))
    passed, said = checked(folder, warm)
    assert passed and "The stored cases are stale" in said and "Waived: deterministic" in said


def test_a_wrong_rewrite_fails_the_check(folder, warm):
    file = folder / "assignment.toml"
    write(file, edited(file.read_text(), ('mutants = ["mutants"]', 'rewrites = ["others"]')))
    write(folder / "others/right/hw/attention.py", STUDENT.format(scale="key.shape[3] ** 0.5"))
    write(folder / "others/wrong/hw/attention.py", STUDENT.format(scale="1"))
    passed, said = checked(folder, warm)
    assert not passed and said.endswith("FAILED: the solution passes; 1 of 2 rewrites pass")
    assert "others/wrong fails" in said and "It behaves like no-scale" in said


def test_generated_mutants_die_differ_and_quote_nothing(folder, warm):
    file, code = folder / "assignment.toml", folder / "solution/hw/attention.py"
    write(file, edited(file.read_text(), ('mutants = ["mutants"]\n', "")))
    write(folder / "attend.toml", 'supplied = ["hw/maths.py"]\n' + (folder / "attend.toml").read_text())
    code.write_text(
        edited(code.read_text(), ("def ", "@np.errstate(all='ignore')\ndef ")).replace("    ", "\t")
    )
    done = harness("mutants", "generate", "--assignment", folder)
    assert 'put `mutants = ["mutants"]`' in done.stdout and "crash on valid input" in done.stdout
    write(file, 'mutants = ["mutants"]\n' + file.read_text())
    generated = [each.mutant for each in solution_mutants(load_assignment(folder)) if each.mutant.generated]
    assert len(generated) >= 5 and {each.edits[0].file for each in generated} == {"hw/attention.py"}
    shown = " ".join(f"{each.id} {each.title} {each.test_hint} {each.hint}" for each in generated)
    assert [word for word in ("shape[", "swapaxes", "np.", "0.5") if word in shown] == []
    passed, said = checked(folder, warm)
    assert passed and "behaves like" not in said


def test_a_mutant_is_drafted_listed_and_shown(folder):
    def mutants(*arguments):
        return harness("mutants", *arguments, "--assignment", folder, cwd=folder.parent)

    shutil.rmtree(folder / "mutants")
    wrong = edited((folder / "solution/hw/maths.py").read_text(), ("np.exp(", "np.exp2("))
    (folder.parent / "wrong.py").write_bytes(wrong.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "which edits hw/maths.py" in mutants("new", "base-two", "--from", "wrong.py").stdout
    assert mutants("new", "halved").returncode == 0
    assert mutants("list").stdout.split()[:2] == ["base-two", "scored"]
    assert "+    powers = np.exp2(" in mutants("show", "base-two").stdout
    assert mutants("check").stdout.endswith("PASSED: 2 of 2 mutants killed\n")


def test_the_instructors_mutant_is_named_in_code_that_behaves_like_it(folder, warm, tmp_path):
    file = folder / "assignment.toml"
    write(file, file.read_text() + "[deductions]\ncube-root = 0.4\n")

    def graded(grader, scale):
        return grader.grade(write(tmp_path / "student/attention.py", STUDENT.format(scale=scale)))

    with Grader(GradingSettings(load_assignment(folder), "code"), warm) as grader:
        report = graded(grader, "np.cbrt(key.shape[3])")
        assert [(each.id, each.private) for each in report.diagnosis] == [("cube-root", True)]
        assert report.score == 0.6 and "Look at the power in your scale" in str(report)
        other = graded(grader, "key.shape[3] ** 0.3")
        assert (other.diagnosis, other.score) == ([], 0.75)
    write(file, 'feedback = "count"\n' + file.read_text())
    hidden = str(for_student(report, load_assignment(folder)))
    assert "It behaves like private 1" in hidden and "cube" not in hidden and "the power" not in hidden


@pytest.mark.parametrize(("priced", "score"), [("unscaled", 0.5), ("no-scale", 0.9)])
def test_a_fault_that_is_also_built_in_costs_once(folder, warm, tmp_path, priced, score):
    add(folder, "unscaled", " / q.shape[-1] ** 0.5", "")
    file = folder / "assignment.toml"
    write(file, file.read_text() + f"[deductions]\n{priced} = {1 - score:.1f}\n")
    with Grader(GradingSettings(load_assignment(folder), "code"), warm) as grader:
        report = grader.grade(write(tmp_path / "student/attention.py", STUDENT.format(scale="1")))
    assert [each.id for each in report.diagnosis] == ["unscaled", "no-scale"]
    assert ([cause.id for cause in report.code.causes], report.score) == ([priced], score)
