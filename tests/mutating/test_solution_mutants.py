"""Mutants whose edits are made in an assignment's solution."""

import shutil

import pytest
from support import FIXTURES, harness, write

from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.solution_mutants import solution_mutants


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "homework", tmp_path / "homework")


def add(folder, *edits, name="mine", keys=""):
    text = f'id = "{name}"\ntitle = "a fault"\n{keys}\n' + "".join(f"[[edits]]\n{edit}\n" for edit in edits)
    return write(folder / "mutants" / f"{name}.toml", text)


def versions(folder, name="mine"):
    found = next(each for each in solution_mutants(load_assignment(folder)) if each.mutant.id == name)
    return [{str(path): text for path, text in version.items()} for version in found.versions]


@pytest.mark.parametrize("file", ["hw/maths.py", "maths.py", "solution/hw/maths.py", "hw\\maths.py"])
def test_an_edit_may_name_its_file(folder, file):
    add(folder, f"file = '{file}'\nfind = 'import numpy'\nreplace = 'import os, numpy'")
    [changed] = versions(folder)
    assert list(changed) == ["hw/maths.py"] and changed["hw/maths.py"].startswith("import os, numpy")


def test_each_variant_has_the_shared_edits_and_its_own(folder):
    add(
        folder,
        "find = '-np.inf'\nreplace = '0'",
        "variant = 'a'\nfind = '** 0.5'\nreplace = ''",
        "variant = 'b'\nfind = 'sum(-1'\nreplace = 'sum(-2'",
    )
    a, b = versions(folder)
    assert (list(a), list(b)) == (["hw/attention.py"], ["hw/attention.py", "hw/maths.py"])
    assert ["** 0.5" in each["hw/attention.py"] for each in (a, b)] == [False, True]
    assert "-np.inf" not in a["hw/attention.py"] + b["hw/attention.py"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16"])
def test_it_does_not_matter_how_the_files_were_saved(folder, encoding):
    mutant = add(folder, "find = '''é: the secret scale\n    return '''\nreplace = '''\n\n    return 2 * '''")
    clean = versions(folder)
    for file in (mutant, folder / "solution/hw/attention.py"):
        file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert versions(folder) == clean and "return 2 * softmax" in clean[0]["hw/attention.py"]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("find = 'sqrt'\nreplace = ''", "matches 0 times in the solution.*Copy it exactly"),
        ("find = 'import numpy'\nreplace = ''", "2 times in hw/attention.py, hw/maths.py.*a `file`"),
        ("file = 'math.py'\nfind = 'exp'\nreplace = ''", "Did you mean `hw/maths.py`"),
        ("find = '0.5'\nreplace = '0.5'", "change nothing"),
        ("find = '0.5'\nreplace = '('", "leaves hw/attention.py as invalid Python"),
    ],
)
def test_an_edit_that_cannot_be_made_is_refused_with_the_fix(folder, edit, said):
    add(folder, edit)
    with pytest.raises(UsageError, match=f"mine.toml does not apply.*{said}"):
        load_assignment(folder)


def test_a_generated_mutant_that_no_longer_applies_is_to_be_generated_again(folder):
    add(folder, "find = 'sqrt'\nreplace = ''", keys="generated = true")
    with pytest.raises(UsageError, match="Delete the files that have `generated = true`"):
        load_assignment(folder)


@pytest.mark.parametrize("command", ["grade homework/solution", "grade-class homework", "export gradescope"])
def test_no_one_is_graded_while_a_mutant_does_not_apply(folder, command):
    add(folder, "find = 'sqrt'\nreplace = ''")
    out = ["--out", "out"] * (not command.startswith("grade "))
    done = harness(*command.split(), *out, "--assignment", folder, cwd=folder.parent)
    assert done.returncode == 2 and "mine.toml does not apply" in done.stderr
    assert list(folder.parent.iterdir()) == [folder]


def test_tiers_and_deductions_know_the_ids(folder):
    file = folder / "assignment.toml"
    text = file.read_text()
    write(file, text + '[tiers]\nscored = ["cube-root"]\n[deductions]\ncube-root = 0.5\n')
    assert load_assignment(folder).deduction("scored", "cube-root") == 0.5
    write(file, text + '[tiers]\nscored = ["cube-rot"]\n')
    with pytest.raises(UsageError, match="Did you mean `cube-root`"):
        load_assignment(folder)
    write(file, text + '[tiers]\noff = ["cube-root"]\n')
    with pytest.raises(UsageError, match="no mutant to count"):
        load_assignment(folder)


def test_an_empty_folder_has_no_mutants_and_an_id_is_used_once(folder):
    shutil.copy(folder / "mutants/cube-root.toml", folder / "mutants/again.toml")
    with pytest.raises(UsageError, match="`cube-root` is taken by"):
        load_assignment(folder)
    for file in (folder / "mutants").iterdir():
        file.unlink()
    assert solution_mutants(load_assignment(folder)) == []
