"""The inputs reach the cases that show faults, and never the ones that would accuse right code."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.calling.backends import FRAMEWORKS
from harness.calling.binding import Binding
from harness.calling.call_spec import capabilities_of
from harness.calling.layout import ArrayLayout
from harness.calling.parsing import parse_binding
from harness.grading.assignment import load_assignment
from harness.grading.assignment_folder import reference_part
from harness.grading.cases import frozen_cases, store_cases
from harness.properties.checks.values import formula
from harness.properties.families import family_names, load_family
from harness.properties.inputs.choosing import MAX_ELEMENTS
from harness.properties.inputs.drawing import draw_recipes
from harness.properties.shrink import Shrinker
from harness.spec.precision import SINGLE

ADDITIVE = load_family("additive")
CAPABILITIES = ADDITIVE.references["tinyllm"].capabilities
PART = reference_part("additive")
FROZEN = frozen_cases(PART)
CORPUS = FROZEN.recipes
CHECKS = {check.id: check for check in ADDITIVE.graded}


def cases_of(check_id):
    return list(FROZEN.cases(CHECKS[check_id], CAPABILITIES))


def test_drawing_the_cases_again_keeps_those_that_are_stored(tmp_path):
    copy = shutil.copytree(PART.cases.parent, tmp_path / "copy")
    assert store_cases(load_assignment(copy)) == []
    assert (copy / PART.cases.name).read_bytes() == PART.cases.read_bytes()


def test_the_corpus_is_up_to_date():
    assert {name: len(recipes) for name, recipes in CORPUS.items()} == {
        n: check.trials for n, check in CHECKS.items()
    }


def test_the_corpus_fills_with_the_same_numbers_everywhere():
    first = cases_of("formula")[0]
    expected = np.random.RandomState(CORPUS["formula"][0].seed).standard_normal(first.arrays["query"].shape)
    assert np.array_equal(first.arrays["query"], expected.astype(np.float32))


@pytest.mark.parametrize(
    "holds",
    [
        lambda c: len({c.sizes[axis] for axis in ("B", "S", "Dq", "Dk", "A")}) == 5,
        lambda c: c.sizes["B"] == c.sizes["S"] == c.sizes["Dq"] == c.sizes["Dk"] == c.sizes["A"] > 1,
        *(lambda c, axis=axis: c.sizes[axis] == 1 for axis in ("B", "S", "Dq", "Dk", "A")),
        lambda c: c.sizes["S"] > 256,
        lambda c: c.sizes["A"] > 64,
        lambda c: c.sizes["B"] > 16,
        lambda c: c.sizes["S"] > 1 and c.arrays["mask"].all(),
        lambda c: not c.arrays["mask"][:, 0].all(),
        lambda c: (np.abs(np.diff(c.arrays["mask"].astype(int))).sum(1) > 1).any(),
        lambda c: np.abs(c.arrays["keys"]).max() < 0.1,
        lambda c: np.abs(c.arrays["keys"]).max() > 100,
    ],
)
def test_each_kind_of_case_occurs(holds):
    assert sum(map(holds, cases_of("formula"))) >= 2


def test_large_scores_reach_both_signs():
    scores = [ADDITIVE.formula.oracle(case, SINGLE)["scores"].value for case in cases_of("large-scores")]
    assert sum(e.max() < -104 for e in scores) >= 3
    assert sum(e.max() > 89 for e in scores) >= 3


@pytest.mark.parametrize("name", family_names())
def test_ordinary_cases_hold_no_hazard(name):
    family = load_family(name)
    check = next(check for check in family.checks if check.id == "formula")
    capabilities = family.references[family.mutated[0]].capabilities
    for case in family.sample(check, capabilities, 33):
        assert not family.formula.has_empty_row(case)
        assert all(np.isfinite(array).all() for array in case.arrays.values())


def test_sizes_stay_within_the_memory_budget_when_the_code_fixes_a_large_one():
    binding = Binding("x", ["query:B,T,Dq", "keys:B,S,Dk"], returns=["weights:B,T,S"], sizes={"A": 1024})
    capabilities = capabilities_of(parse_binding(binding, ADDITIVE.formula.signature), FRAMEWORKS["torch"])
    for sizes in (
        recipe.sizes for recipe in draw_recipes(ADDITIVE.builder, capabilities, formula.inputs, 44)
    ):
        assert sizes["A"] == 1024
        assert sizes["B"] * sizes["T"] * sizes["S"] * sizes["A"] <= 4 * MAX_ELEMENTS


def test_shrinking_keeps_the_failure_and_makes_no_empty_row():
    def fails(case):
        return case.sizes["S"] >= 3 and not case.arrays["mask"].all()

    for case in list(filter(fails, cases_of("formula")))[:12]:
        small = Shrinker(ADDITIVE.formula, CAPABILITIES, formula.inputs, case, fails).smallest()
        assert small.sizes == dict.fromkeys(case.sizes, 1) | {"S": 3}
        assert small.arrays["mask"].sum() in (1, 2)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.permutations("BHSD"), st.lists(st.integers(1, 3), min_size=4, max_size=4), st.integers(0, 2))
def test_a_layout_is_the_transpose_that_it_spells_and_comes_back(order, lengths, joined):
    sizes, axes = dict(zip("BHSD", lengths, strict=True)), [(axis,) for axis in order]
    axes[joined : joined + 2] = [axes[joined] + axes[joined + 1]]
    layout = ArrayLayout(tuple((axis,) for axis in "BHSD"), ((), *axes), "")
    array = np.arange(np.prod(lengths)).reshape(lengths)
    theirs = layout.to_theirs(array, sizes)
    assert theirs.ravel().tolist() == np.einsum(f"BHSD->{''.join(order)}", array).ravel().tolist()
    assert np.array_equal(layout.to_ours("x", theirs, sizes), array)


@pytest.mark.parametrize(
    ("axes", "batch", "shape"),
    [("...", 1, ()), ("B,...", 1, (1,)), ("...", 5, (5,)), ("B, ...", 6, (2, 3)), ("...", 24, (2, 2, 6))],
)
def test_dots_stand_for_any_leading_axes(axes, batch, shape):
    binding = Binding("f", [f"x:{axes},D,S"], returns=[f"rotated:{axes},S,D"])
    layout = parse_binding(binding, load_family("rope").formula.signature).arrays[0].layout
    sizes, array = {"B": batch, "H": 1, "S": 3, "D": 2}, np.arange(batch * 6).reshape(batch, 1, 3, 2)
    theirs = layout.to_theirs(array, sizes)
    assert np.array_equal(theirs, array.mT.reshape(*shape, 2, 3))
    assert layout.position("S", sizes) == len(shape) + 1
    assert np.array_equal(layout.to_ours("x", theirs, sizes), array)
