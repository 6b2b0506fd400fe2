"""A score follows the causes, and code that computes no attention gets 0. benchmarks/scores.py runs more."""

import pytest
from support import edited, reference, statuses, unlisted_faults, with_pitfalls, write

from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.mutants.catalogue import load_catalogue
from harness.reports.html import report_page
from harness.reports.json_file import report_json

RETURN = "return context, weights"
NO_BIAS = ("bias=True", "bias=False")
HALVED = ("self.v(hidden)", "self.v(hidden * 0.5)")
PRIVATE = """id = "private-halved"
title = "the scores are halved"
symptom = "The weights are too even."
hint = "Do not scale."
edits = [{ find = "self.v(hidden)", replace = "self.v(hidden * 0.5)" }]
"""
NOT_ATTENTION = {
    "zeros": "return context * 0, weights * 0",
    "nan": "return context * torch.nan, weights * torch.nan",
    "echo": "return keys[:, 0], mask.to(keys.dtype)",
    "average": "w = mask / mask.sum(1, keepdim=True).clamp(min=1); return (w[..., None] * keys).sum(1), w",
    "noise": "w = torch.rand_like(weights).softmax(1); return (w[..., None] * keys).sum(1), w",
    "uniform, and mixed": "return (keys.mean(1) + query.mean(1, True)).tanh(), torch.ones_like(weights) / 4",
    "scores alone": "return keys.mean(1), scores",
    "nothing": "return None",
    "zeros of another shape": "return context * 0, weights[..., None] * 0",
}


def torch_with(*edits):
    return edited(reference("torch"), *edits)


@pytest.fixture
def grade(grader, warm, tmp_path):
    def graded(source, settings=""):
        path = write(tmp_path / "work" / "additive.py", source)
        if not settings:
            return grader.grade(path)
        assignment = load_assignment(write(tmp_path / "lab.toml", settings))
        with Grader(GradingSettings(assignment, "code"), warm) as own:
            return own.grade(path)

    return graded


def deductions(report):
    assert report.score == pytest.approx(max(0, 1 - sum(cause.deduction for cause in report.code.causes)))
    return {cause.id: cause.deduction for cause in report.code.causes}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (with_pitfalls("numpy", "s02"), {"s02": 0.25}),
        (with_pitfalls("numpy", "s03", "s07"), {"s03": 0.25, "s07": 0.25}),
        (with_pitfalls("tinyllm", "s06", "proj-detached"), {"s06": 0.25, "proj-detached": 0.15}),
        (with_pitfalls("numpy", "s04.read", "s08.after"), {"s04": 0.25, "s08": 0.25}),
        (with_pitfalls("tinyllm", "rng-restarts"), {"rng-restarts": 0.05}),
        (torch_with(("mask.shape != (B, S)", "mask.shape[0] != B")), {"validation": 0.05}),
        (torch_with(HALVED), {"scores": 0.25}),
        (torch_with(("self.v(hidden)", "self.v(hidden * 100)")), {"scores": 0.25}),
        (torch_with((RETURN, "return context, weights * 0 + 1")), {"masked-weights": 0.25}),
        (torch_with(NO_BIAS), {"no-key-bias": 0.15}),
        (torch_with(NO_BIAS, ('float("-inf")', "-1e9")), {"no-key-bias": 0.15, "s02": 0.25}),
        (torch_with((RETURN, "return context * 0, weights")), {"worked-example": 0.25}),
        (unlisted_faults()["tanh-overflows"], {"scores": 0.25}),
        (unlisted_faults()["d-weights-edited-in-place"], {"gradients": 0.25}),
        (unlisted_faults()["dropout-left-on"], {"deterministic": 0.25}),
        (
            torch_with(("proj + asked", "proj - asked"), (RETURN, "return context, weights.detach()")),
            {"query-subtracted": 0.15, "gradients": 0.25},
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.sweep(keep=7)
def test_each_distinct_cause_is_deducted_once(grade, source, expected):
    report = grade(source)
    assert deductions(report) == expected, str(report)
    assert not report.passed


def test_renamed_layers_cost_one_cause_and_the_rest_is_judged(grade):
    source = with_pitfalls("torch", "s01").replace("self.query", "self.W_q").replace("self.key", "self.W_k")
    report = grade(source)
    assert deductions(report) == {"parameters": 0.25, "s01": 0.25}, str(report)
    assert "key.bias to be W_k.bias" in " ".join(report.notes)


@pytest.mark.parametrize("name", NOT_ATTENTION)
@pytest.mark.sweep(keep=4)
def test_code_that_computes_no_attention_gets_nothing(grade, name):
    report = grade(torch_with((RETURN, NOT_ATTENTION[name])))
    assert (report.score, deductions(report)) == (0, {"no-attention": 1})
    assert "computes no attention" in str(report)


@pytest.mark.parametrize("settings", ['scoring = "checks"', "[checks]\ngradients = 1"])
@pytest.mark.sweep(keep=1)
def test_the_share_of_checks_is_as_released_except_for_no_attention(grade, settings):
    assert round(grade(torch_with(NO_BIAS), settings).score, 2) == 0.07
    assert grade(torch_with((RETURN, NOT_ATTENTION["zeros"])), settings).score == 0


def test_an_assignment_that_asks_only_for_the_mask_needs_no_attention(grade, grader):
    off = "\n".join(
        f"{check.id} = 0" for check in grader.folder.parts[0].family.graded if check.id != "length-mask"
    )
    assert grade(torch_with((RETURN, "return None")), f"[checks]\n{off}").score == 1


def test_a_fault_that_prevents_the_checks_cannot_hide_others_cheaply(grade):
    report = grade(torch_with((RETURN, "return context, weights[:, None]")))
    assert 0 < report.score < 0.35
    assert "costs their share" in str(report)
    assert statuses(report)["length-mask"] == "passed"


def test_deductions_go_by_id_then_by_the_assignments_tier(grade):
    settings = 'tiers.required = ["no-key-bias"]\n[deductions]\nrequired = 0.4\ns07 = 0.125\n'
    source = torch_with(NO_BIAS, HALVED, ("< lengths[:, None]", "<= lengths[:, None]"))
    report = grade(source, settings)
    assert deductions(report) == {"no-key-bias": 0.4, "scores": 0.4, "s07": 0.125}
    assert "-0.125  s07" in str(report)
    assert "7.5 of 100 points" in str(report)


@pytest.mark.parametrize(
    "pair",
    [
        ("query-subtracted", "softmax-acf3"),
        ("raw-keys", "softmax-3806"),
        ("mask-edited", "softmax-acf3"),
        ("no-key-bias", "s04"),
    ],
)
@pytest.mark.sweep(keep=2)
def test_a_cheap_fault_does_not_hide_a_costly_one(grade, grader, pair):
    catalogue = load_catalogue(grader.folder.parts[0].family)
    variants = [catalogue[name].variants[0] for name in pair]
    report = grade(catalogue.mutated(variants, "tinyllm").source)
    assert 0.6 <= report.score <= 0.7, str(report)  # the second alone gets 0.75


@pytest.mark.parametrize(
    ("feedback", "shown"),
    [
        ("name", ["private-halved", "halved", "too even", "Do not scale"]),
        ("hint", ["Do not scale"]),
        ("count", []),
    ],
)
def test_a_private_mutant_is_named_only_from_feedback_name(grade, tmp_path, feedback, shown):
    write(tmp_path / "private" / "mine.toml", PRIVATE)
    report = grade(torch_with(HALVED), f'feedback = "{feedback}"\nmutants = ["private"]')
    assert report.score == 0.85
    for text in (" ".join(str(report).split()), report_json(report), report_page(report)):
        assert [
            part for part in ("private-halved", "halved", "too even", "Do not scale") if part in text
        ] == shown
