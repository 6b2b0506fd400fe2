"""Edits derived from a changed copy of a reference."""

import ast
import re

import pytest
from support import edited, reference

from harness.base.errors import UsageError
from harness.base.toml_file import read_toml
from harness.mutants.catalogue import load_catalogue
from harness.mutants.mutant import FORMAT, Edit, Mutant, apply_edits
from harness.mutating.edits import derive_edits, edits_from_copy
from harness.mutating.mutant_files import save_mutant
from harness.properties.families import load_family

CATALOGUE = load_catalogue(load_family())
WRONG = edited(reference("tinyllm"), ("proj + asked", "proj * asked"))
SAVED_AS = {
    "clean": WRONG.encode(),
    "BOM and CRLF": WRONG.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": WRONG.replace("\n", "\r\n").encode("utf-16"),
    "Latin-1 comment": f"# d\xe9j\xe0 vu\n{WRONG}".encode("latin-1"),
    "tabs": WRONG.replace("    ", "\t").encode(),
    "two spaces": WRONG.replace("    ", "  ").encode(),
    "trailing blanks": WRONG.replace("\n", "  \n").rstrip().encode(),
    "single quotes": WRONG.replace('"', "'").encode(),
    "no docstrings": re.sub(' *""".*\n', "", WRONG).encode(),
    "reformatted": ast.unparse(ast.parse(WRONG)).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_copy_gives_the_same_edit_however_it_was_saved(form, tmp_path):
    (tmp_path / "wrong.py").write_bytes(SAVED_AS[form])
    edits, _ = edits_from_copy(tmp_path / "wrong.py", CATALOGUE.references)
    assert edits == [Edit("tanh(proj + asked)", "tanh(proj * asked)")]


@pytest.mark.parametrize("flavour", CATALOGUE.references)
def test_every_built_in_mutant_comes_back_from_its_source_through_a_file(flavour, tmp_path):
    for variant in (variant for mutant in CATALOGUE.mutants for variant in mutant.variants):
        if mutated := CATALOGUE.mutated([variant], flavour):
            edits = derive_edits(reference(flavour), mutated.source)
            mutant = Mutant(variant.label.replace(".", "-"), 'it\'s "odd" \\ \x7f\n\xe9', tuple(edits))
            assert read_toml(save_mutant(mutant, tmp_path), Mutant, FORMAT) == mutant
            again = apply_edits(reference(flavour), edits)
            assert ast.dump(ast.parse(again)) == ast.dump(ast.parse(mutated.source)), variant.label


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (reference("torch") + "# only a comment\n", "same code as the torch reference"),
        ("print('hello')\n", "not an edited copy"),
        ("", "not an edited copy"),
        (WRONG + "def (", "not valid Python"),
        ("PK\x03\x04\x00\x00", "not valid Python"),
        (WRONG * 50, "larger than"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_is_no_changed_copy_is_refused(text, cause, tmp_path):
    (tmp_path / "wrong.py").write_text(text)
    with pytest.raises(UsageError, match=cause):
        edits_from_copy(tmp_path / "wrong.py", CATALOGUE.references)
