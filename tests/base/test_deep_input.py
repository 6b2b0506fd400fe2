"""Input that is absurdly deep or large gets a message that names the file."""

import re

import pytest
from handins import notebook
from support import harness, reference, write

from harness.base.errors import UsageError
from harness.fuzzing.counterexample import read_counterexample
from harness.fuzzing.target import read_target
from harness.grading.assignment import load_assignment
from harness.grading.cohort.submitters import gradescope_submitters
from harness.grading.intake.archives import ArchiveMember
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family
from harness.reports.json_file import read_report

LISTS, SUM = "[" * 5000 + "]" * 5000, "1+" * 900 + "1"
BINDING = 'family = "sdpa"\ntarget = "a.py:f"\nreturns = ["context:B,H,T,D"]\n'
BINDING += 'call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,D"]\n'
MUTANT = 'id = "x"\ntitle = "x"\n[[edits]]\nfind = "self.v(hidden)"\nreplace = "self.v(hidden) * ({})"\n'


def binding(path):
    read_target(str(path))


def mutant(path):
    load_catalogue(load_family("additive"), [path.parent]).require_applicable()


def metadata(path):
    gradescope_submitters(ArchiveMember.on_disk(path.name, path))


INPUTS = {
    "lists": (load_assignment, "lab.toml", f"title = {LISTS}", "too deeply"),
    "tables": (load_assignment, "lab.toml", "a = " + "{a = " * 5000 + "1" + "}" * 5000, "too deeply"),
    "a dotted key": (load_assignment, "lab.toml", "a." * 400_000 + "a = 1", "too deeply"),
    "a dotted heading": (load_assignment, "lab.toml", "[weights" + ".a" * 300 + "]", "too deeply"),
    "digits": (load_assignment, "lab.toml", "points = " + "9" * 5000, "digits"),
    "hexadecimal digits": (load_assignment, "lab.toml", "seed = 0x" + "f" * 5000, "digits"),
    "a long key": (load_assignment, "lab.toml", "a" * 500_000 + " = 1", "unknown key"),
    "an argument": (binding, "b.toml", BINDING.replace('D"]\n', f'D", "{SUM}"]\n'), "too deeply"),
    "an option": (binding, "b.toml", f'{BINDING}options.scale = "{"-" * 9000}1"', "too deeply"),
    "brackets": (binding, "b.toml", f'{BINDING}sizes.D = "{"(" * 300}1{")" * 300}"', "too deeply"),
    "a size": (binding, "b.toml", f"{BINDING}sizes.D = 1_000_000_000_000", "too large"),
    "a power": (binding, "b.toml", f'{BINDING}sizes.D = "3999999**3999999"', "cannot be worked out"),
    "a mutant": (mutant, "x.toml", MUTANT.format(SUM), "too deeply"),
    "a counterexample": (read_counterexample, "c.json", f'{{"format": 1, "a": {LISTS}}}', "too deeply"),
    "a report": (read_report, "r.json", f'{{"a": {LISTS}}}', "too deeply"),
    "metadata": (metadata, "submission_metadata.yml", f"a: {LISTS}", "nest"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_the_message_is_short_and_names_the_file(name, tmp_path):
    read, file, text, cause = INPUTS[name]
    with pytest.raises(UsageError, match=f"{re.escape(file)}.*{cause}") as raised:
        read(write(tmp_path / file, text))
    assert len(str(raised.value)) < 1000


def test_a_deep_notebook_exits_2_with_the_cause(tmp_path):
    text = f'{notebook(reference("numpy"))[:-1]}, "metadata": {LISTS}}}'
    done = harness("grade", write(tmp_path / "hw.ipynb", text))
    assert done.returncode == 2
    assert "hw.ipynb is not a readable notebook (it nests too deeply)" in done.stderr


def test_a_long_sum_beside_right_code_costs_nothing(grader, tmp_path):
    unused = f"def unused():\n    with {SUM}: pass\n"
    assert grader.grade(write(tmp_path / "a" / "additive.py", reference("numpy") + unused)).passed
    cells = [reference("numpy"), unused, f"if {SUM}: pass", f"x = {'1+' * 50_000}1"]
    assert grader.grade(write(tmp_path / "hw.ipynb", notebook(*cells))).passed
