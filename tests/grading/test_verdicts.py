"""Right code passes, wrong code fails, and a pitfall is named exactly. benchmarks/detection.py runs more."""

import pytest
from support import RIGHT, edited, own_causes, reference, statuses, unlisted_faults, with_pitfalls, write

from harness.properties.families import load_family

REQUIRED = ["s01", "s02", "s03", "s04.read", "s04.scores", "s05", "s06", "s07", "s08.twice", "s08.after"]
STRETCH = [
    "proj-detached",
    "mask-edited",
    "no-max-shift",
    "stale-proj",
    "proj-skipped",
    "rng-restarts",
    "int-mask-inverted",
    "mask-broadcasts",
    "renormalised",
    "nan-to-num",
]
UNLISTED = unlisted_faults()


def named(report):
    return sorted(pitfall.id for pitfall in report.diagnosis)


@pytest.mark.parametrize("path", sorted(RIGHT.glob("[a-z]*")), ids=lambda path: path.stem)
@pytest.mark.sweep(keep=8)
def test_right_code_passes(grader, path):
    report = grader.grade(path)
    assert (report.passed, report.score, report.diagnosis) == (True, 1.0, []), str(report)
    assert report.flavour == path.name.partition("_")[0]
    assert sum(check.trials for check in report.checks) >= 1000


@pytest.mark.parametrize(
    ("flavour", "fault"),
    [
        *zip(["torch", "numpy"] * 5, REQUIRED, strict=True),
        *zip(["torch", "tinyllm"] * 5, STRETCH, strict=True),
    ],
)
@pytest.mark.sweep(keep=12)
def test_a_pitfall_is_named_and_reported_once(grader, tmp_path, flavour, fault):
    report = grader.grade(write(tmp_path / "additive.py", with_pitfalls(flavour, fault)))
    assert not report.passed
    assert 0 < report.score < 1
    assert named(report) == [fault.partition(".")[0]], str(report)
    assert [check.pitfalls for check in own_causes(report)] == [named(report)], str(report)


@pytest.mark.parametrize(
    "pair", [("s02", "s04.read"), ("s03", "s06"), ("s01", "s05"), ("s04.scores", "s08.twice")]
)
def test_both_of_two_pitfalls_are_named(grader, tmp_path, pair):
    report = grader.grade(write(tmp_path / "additive.py", with_pitfalls("numpy", *pair)))
    assert named(report) == [fault.partition(".")[0] for fault in pair], str(report)


@pytest.mark.parametrize(
    "name",
    [
        *list(UNLISTED)[::9],
        "padding-scored-zero",
        "epsilon-1e-6",
        "d-weights-edited-in-place",
        "passed-proj-remembered",
    ],
)
@pytest.mark.sweep(keep=4)
def test_a_fault_outside_the_catalogue_fails_and_gets_no_name(grader, tmp_path, name):
    report = grader.grade(write(tmp_path / "additive.py", UNLISTED[name]))
    assert (report.passed, named(report)) == (False, []), str(report)


def test_a_mask_fault_is_named_beside_an_unknown_score_fault(grader, tmp_path):
    source = with_pitfalls("numpy", "s01") + "\n_tanh = np.tanh\nnp.tanh = lambda x: _tanh(x) * 0.7\n"
    report = grader.grade(write(tmp_path / "additive.py", source))
    assert named(report) == ["s01"]
    assert {check.id: check.pitfalls for check in own_causes(report)} == {
        "scores": [],
        "masked-weights": ["s01"],
    }


def test_a_cache_of_one_entry_that_all_modules_share_is_found(grader, tmp_path):
    cached = "    @__import__('functools').lru_cache(1)\n    def project_keys("
    source = edited(reference("torch"), ("    def project_keys(", cached))
    assert statuses(grader.grade(write(tmp_path / "additive.py", source)))["no-stale-state"] != "passed"


def test_lost_float64_precision_is_a_hazard_that_costs_nothing(grader, tmp_path):
    source = edited(
        reference("torch"), ("return context, weights", "return context.float(), weights.float()")
    )
    report = grader.grade(write(tmp_path / "additive.py", source))
    assert (report.passed, report.score) == (True, 1.0)
    assert (statuses(report)["float64"], statuses(report)["finite-differences"]) == ("hazard", "inconclusive")


def test_the_smallest_input_can_be_worked_by_hand(grader, tmp_path):
    report = grader.grade(write(tmp_path / "additive.py", with_pitfalls("numpy", "s03")))
    (example,) = (check.example for check in own_causes(report))
    assert max(example.sizes.values()) <= 2
    assert {value for grid in example.inputs for value in grid.values} <= {-1, 0, 1}
    assert example.expected.values != example.got.values


def test_numpy_is_excused_only_what_it_cannot_do(grader):
    skipped = {
        name
        for name, status in statuses(grader.grade(RIGHT / "numpy_plain.py")).items()
        if status == "skipped"
    }
    assert skipped == {"float64", "finite-differences", "proj-gradients", "grad-mode"}
    assert len(load_family("additive").graded) > 20


def test_layers_that_start_at_zero_fail(grader, tmp_path):
    source = reference("numpy").replace(").astype(np.float32)", ").astype(np.float32) * 0")
    assert statuses(grader.grade(write(tmp_path / "additive.py", source)))["seeded-start"] == "failed"
