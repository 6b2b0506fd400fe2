"""`harness mutants generate`, and the pool that is shipped from it."""

import ast

import pytest
from click.testing import CliRunner
from support import FIXTURES, reported, write

from harness.cli.mutants import generate
from harness.mutants.catalogue import load_catalogue
from harness.mutating import generating, operators
from harness.properties.families import load_family

# A whole run takes minutes, so this keeps one of mutmut's mutations for each way that they can end.
CHOSEN = {
    '"MASK MUST BE BOOLEAN"',  # a message
    "hidden = None",  # a crash
    "PCG32(1)",  # no check can tell
    "proj - asked",  # query-subtracted
    "self.v = Linear(d_attn, 1, bias=True",  # new, in both references
    "self.key = Linear(d_key, d_attn, bias=True, rng=None)",  # new, and about rng
}


def test_mutations_are_sifted_tiered_and_written(tmp_path, monkeypatch):
    def chosen(source):
        changes = operators.changes_of(source)
        return [change for change in changes if any(text in change.source for text in CHOSEN)]

    monkeypatch.setattr(generating, "changes_of", chosen)
    output = CliRunner().invoke(generate, ["--mutants", str(tmp_path / "new")], catch_exceptions=False).output
    for line in ("2 only edit a message", "2 crash", "1 cannot be told", "2 behave like another"):
        assert line in output
    catalogue = load_catalogue(load_family(), [tmp_path])
    bias, rng = (m for m in catalogue.mutants if catalogue.files[m.id].is_relative_to(tmp_path))
    assert (bias.tier, bias.generated, rng.tier) == ("scored", True, "stretch")
    assert all(
        "1, bias=True" in catalogue.mutated(bias.variants, flavour).source for flavour in ("tinyllm", "torch")
    )
    assert rng.title.endswith("becomes `Linear(d_key, d_attn, bias=True, rng=None)`")
    assert "key.weight" in rng.test_hint


def test_every_counted_mutant_edits_both_references():
    catalogue = load_catalogue(load_family())
    counted = [mutant for mutant in catalogue.mutants if mutant.tier != "stretch"]
    assert any(mutant.generated for mutant in counted)
    for variant in (variant for mutant in counted for variant in mutant.variants):
        assert all(catalogue.mutated([variant], flavour) for flavour in ("tinyllm", "torch")), variant.label


@pytest.mark.parametrize("flavour", ["tinyllm", "torch"])
def test_no_generated_mutant_falls_to_a_suite_with_its_assertions_taken_out(flavour, tmp_path):
    tree = ast.parse((FIXTURES / "suites" / flavour / "test_chapter.py").read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.For):
            checks = [line for line in node.body if "assert" in ast.unparse(line).partition("\n")[0]]
            node.body = [ast.Pass() if line in checks else line for line in node.body]
    write(tmp_path / "test_additive.py", ast.unparse(tree))
    assignment = write(tmp_path / "assignment.toml", f'flavour = "{flavour}"')
    mutation = reported("grade", tmp_path, "--only", "tests", "--assignment", assignment)[1]["mutation"]
    killed = {mutant["id"] for mutant in mutation["mutants"] if mutant["status"] != "survived"}
    assert mutation["valid_tests"] > 0
    assert not killed & {mutant.id for mutant in load_catalogue(load_family()).mutants if mutant.generated}
    assert mutation["score"] <= 0.2
