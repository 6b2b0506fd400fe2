"""`harness mutants list`, `show` and `new`."""

from dataclasses import replace

import pytest
from support import FIXTURES, edited, harness, reference, write

from harness.engine.references import ReferencePool
from harness.mutants.catalogue import load_catalogue
from harness.mutating.kills import KillFinder
from harness.properties.families import family_names, load_family
from harness.sandbox.server import Server

VERSION_1 = FIXTURES / "formats" / "mutant-1"


def test_a_version_1_file_loads_and_is_listed_and_shown():
    listed = harness("mutants", "list", "--mutants", VERSION_1).stdout.splitlines()
    assert listed[0].split()[:2] == ["s01", "required"]
    assert ["every-key", "stretch", "a factor is lost"] in [line.split(None, 2) for line in listed]
    shown = harness("mutants", "show", "every-key", "--mutants", VERSION_1).stdout
    assert [line for line in shown.splitlines() if line.endswith("reference:")] == [
        "every-key.inside on the tinyllm reference:",
        "every-key.inside on the torch reference:",
        "every-key.outside on the torch reference:",
    ]
    assert "\n+        hidden = F.tanh((proj + asked) * 0.5)\n" in shown


@pytest.mark.parametrize("name", family_names())
def test_the_template_runs_and_is_killed_as_it_stands(name, tmp_path):
    assert harness("mutants", "new", "mine", "--family", name, cwd=tmp_path).returncode == 0
    family = load_family(name)
    catalogue = load_catalogue(family, [tmp_path])
    catalogue.require_applicable()
    if name == "additive":
        assert len((tmp_path / "mine.toml").read_text().splitlines()) == 10
    formula = next(check for check in family.checks if check.id == "formula")
    with Server() as server, ReferencePool(catalogue, server) as references:
        finder = KillFinder(references)
        for flavour in set(family.mutated) - {"torch"}:
            mutated = catalogue.mutated(catalogue["mine"].variants, flavour)
            runner = finder.runner(mutated)
            cases = finder.cases(replace(formula, trials=4), mutated)[:4]
            found = [violation for case in cases if (violation := runner.violation(formula, case))]
            assert found
            assert not any(violation.error for violation in found)


def test_edits_that_fit_one_reference_say_so(tmp_path):
    write(tmp_path / "wrong.py", edited(reference("torch"), ("hidden)[", "torch.relu(hidden))[")))
    done = harness("mutants", "new", "relu", "--from", "wrong.py", "--mutants", "a b", cwd=tmp_path)
    assert "The edits do not fit tinyllm" in done.stdout
    assert "harness mutants check --mutants 'a b'" in done.stdout
    assert [edit.reference for edit in load_catalogue(load_family(), [tmp_path])["relu"].edits] == ["torch"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("new mine", "mine.toml exists already"),
        ("new s01", "is taken by"),
        ("new ../up", "cannot be an id"),
        ("new other --from missing.py", "Cannot read missing.py"),
        ("new other --mutants mine.toml/below", "Cannot write"),
        ("show s1", "Did you mean"),
        ("show", "Give either"),
        ("show --reference torhc", "Did you mean `torch`"),
        ("list --mutants missing", "does not exist"),
    ],
)
def test_bad_usage_names_its_cause_and_writes_nothing(arguments, cause, tmp_path):
    mine = write(tmp_path / "mine.toml", "my notes")
    done = harness("mutants", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "my notes")


def test_a_bad_id_in_a_file_is_explained_in_words(tmp_path):
    (tmp_path / "mine.toml").write_text('id = "my fault"\ntitle = "t"\n[[edits]]\nfind = "a"\nreplace = "b"')
    done = harness("mutants", "list", "--mutants", tmp_path)
    assert done.returncode == 2
    assert "mine.toml: `my fault` cannot be an id. Use up to 64 ASCII letters" in done.stderr
