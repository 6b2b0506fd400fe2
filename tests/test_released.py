"""The names and texts of the last release, which users' files refer to. The fixture was written by it."""

import hashlib
import json
from dataclasses import replace

import pytest
from support import FIXTURES, RIGHT, edited, harness, write

from harness.mutants.catalogue import load_catalogue
from harness.mutating.matrix import kill_matrix
from harness.properties.families import load_family

FORMATS = FIXTURES / "formats"
RELEASED = json.loads((FORMATS / "release-1.json").read_text())


@pytest.mark.parametrize("name", RELEASED["families"])
def test_check_ids_mutant_ids_and_the_references_that_mutants_quote(name):
    family, then = load_family(name), RELEASED["families"][name]
    assert [check.id for check in family.checks if check.id in then["checks"]] == then["checks"]
    assert then["mutants"].items() <= {(m.id, m.tier) for m in load_catalogue(family).mutants}
    quoted = family.released or family.references
    for flavour, digest in then["references"].items():
        assert hashlib.sha256(quoted[flavour].source.encode()).hexdigest().startswith(digest), flavour


def test_grades_come_from_the_same_cases(grader):
    assert grader.grade(RIGHT / "numpy_plain.py").corpus == RELEASED["corpus"]


@pytest.mark.parametrize(
    ("family", "folder", "edits"),
    [
        ("additive", "mutant-1", {"every-key": ["tinyllm", "torch"]}),
        ("sdpa", "mutant-1-sdpa", {"plain-doubled": ["numpy"], "tiled-values-reversed": ["tiled"]}),
        ("sdpa", "mutant-2", {"temperature-multiplies": ["numpy"]}),
    ],
)
def test_an_instructors_mutant_still_applies_and_is_killed(family, folder, edits, warm):
    catalogue = load_catalogue(load_family(family), [FORMATS / folder])
    catalogue.require_applicable()
    matrix = kill_matrix(replace(catalogue, mutants=tuple(catalogue[name] for name in edits)), warm)
    rows = {row.id: (row.status, row.references) for row in matrix.mutation.mutants}
    assert rows == {name: ("killed", on) for name, on in edits.items()}


@pytest.mark.parametrize(("pool", "version"), [("released", 1), ("references", 2)])
def test_a_mutant_is_made_from_a_copy_of_either_reference(tmp_path, pool, version):
    family = load_family("sdpa")
    wrong = edited(
        getattr(family, pool)["numpy"].source, ("scores = scores + bias", "scores = scores - bias")
    )
    arguments = ("mutants", "new", "mine", "--family", "sdpa", "--from", write(tmp_path / "wrong.py", wrong))
    assert harness(*arguments, cwd=tmp_path).returncode == 0
    catalogue = load_catalogue(family, [tmp_path])
    assert catalogue["mine"].format == version
    assert catalogue.mutated(catalogue["mine"].variants, "numpy").source == wrong


def test_a_file_with_no_format_may_quote_todays_reference(tmp_path):
    text = 'id = "mine"\ntitle = "t"\n[[edits]]\nfind = "self.q @ self.k.mT"\nreplace = "-self.q @ self.k.mT"'
    catalogue = load_catalogue(load_family("mha"), [write(tmp_path / "mine.toml", text).parent])
    assert "-self.q @" in catalogue.mutated(catalogue["mine"].variants, "numpy").source


def test_an_id_that_reached_a_family_after_the_release_stays_the_instructors(tmp_path):
    family, taken = load_family("mha"), "window-too-wide"
    assert taken in load_catalogue(family).files.keys() - RELEASED["families"]["mha"]["mutants"]
    mine = edited((FORMATS / "mutant-2" / "every-key.toml").read_text(), ('"every-key"', f'"{taken}"'))
    file = write(tmp_path / "mine.toml", mine)
    assert load_catalogue(family, [tmp_path]).files[taken] == file
