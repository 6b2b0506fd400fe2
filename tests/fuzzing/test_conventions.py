"""Modules with their own names, layouts and masks bind without Python, and their faults are found."""

import re

import pytest
from support import MODULES, copy_of_module, fuzzed, own_causes, real_faults, statuses

ZOO = sorted(path.stem for path in MODULES.glob("*.toml") if path.stem != "plain")
QUICK = ["shapes", "masked-weights", "formula", "weighted-read", "padding-content", "row-independence"]
INVERTED = ("return ~keep", "return keep")
OVER_THE_BATCH = ("softmax(source_axis)", "softmax(batch_axis)")


def unmapped(binding):
    binding.write_text(re.sub(r"parameters = .*", "", binding.read_text()))
    return binding


@pytest.mark.parametrize("name", ZOO)
@pytest.mark.sweep(keep=5)
def test_a_right_module_passes(warm, name):
    report = fuzzed(MODULES / f"{name}.toml", warm, examples=12)
    assert report.passed, str(report)
    assert statuses(report)["formula"] == "passed"
    assert {check.id for check in own_causes(report)} <= {"empty-row", "non-finite-padding"}, str(report)


@pytest.mark.parametrize("name", [name for name in ZOO if name != "joined"])
@pytest.mark.sweep(keep=3)
def test_an_inverted_mask_fails(warm, tmp_path, name):
    report = fuzzed(copy_of_module(tmp_path, name, INVERTED), warm, QUICK, examples=8)
    assert not report.passed


@pytest.mark.parametrize("name", [name for name in ZOO if name != "raw_scores"])
@pytest.mark.sweep(keep=3)
def test_a_softmax_over_the_batch_fails(warm, tmp_path, name):
    report = fuzzed(copy_of_module(tmp_path, name, OVER_THE_BATCH), warm, QUICK, examples=8)
    assert not report.passed


@pytest.mark.parametrize(("name", "fault"), real_faults().items())
@pytest.mark.sweep(keep=5)
def test_a_real_fault_is_found_and_spills_nowhere(warm, tmp_path, name, fault):
    binding = copy_of_module(tmp_path, "plain", (fault["find"], fault["replace"]))
    report = fuzzed(binding, warm, [fault["check"], "formula"])
    assert statuses(report)[fault["check"]] == fault["status"], str(report)
    assert report.passed == (fault["status"] == "hazard"), str(report)


def test_reading_padding_on_an_empty_row_is_a_hazard_that_only_strict_fails(warm):
    binding = MODULES / "many_queries.toml"
    assert len(binding.read_text().splitlines()) <= 10
    lenient, strict = (
        fuzzed(binding, warm, ["formula", "empty-row"], strict=strict) for strict in (False, True)
    )
    assert (lenient.passed, strict.passed) == (True, False)
    assert statuses(lenient) == {"formula": "passed", "empty-row": "hazard"}
    assert "reads padding" in own_causes(lenient)[0].message


@pytest.mark.parametrize("name", ["many_queries", "time_major", "with_lengths"])
@pytest.mark.sweep(keep=1)
def test_without_a_parameter_map_the_other_checks_still_run(warm, tmp_path, name):
    report = fuzzed(unmapped(copy_of_module(tmp_path, name)), warm, examples=12)
    assert report.passed, str(report)
    assert statuses(report)["formula"] == "skipped"
    for check in (
        "weighted-read",
        "padding-content",
        "permutation",
        "query-dependence",
        "finite-differences",
    ):
        assert statuses(report)[check] == "passed"
    assert "no [parameters] map" in str(report)


@pytest.mark.parametrize(
    ("edit", "check"),
    [
        (("torch.tanh(", "("), "query-dependence"),
        (("], memory)", "], memory.detach())"), "finite-differences"),
        (("softmax(1)", "softmax(0)"), "row-independence"),
        (
            ("= self.enc(memory)", "= self.enc(memory) + torch.arange(memory.shape[1])[:, None]"),
            "permutation",
        ),
        (("= self.enc(memory)", "= self.enc(memory) * (1 + torch.is_grad_enabled())"), "grad-mode"),
    ],
)
def test_without_a_parameter_map_faults_are_still_found(warm, tmp_path, edit, check):
    report = fuzzed(unmapped(copy_of_module(tmp_path, "plain", edit)), warm, [check])
    assert statuses(report) == {check: "failed"}


def test_float32_inside_a_float64_call_is_no_failure(warm, tmp_path):
    edit = (".squeeze(2)", ".squeeze(2).float().to(memory.dtype)")
    report = fuzzed(copy_of_module(tmp_path, "plain", edit), warm, ["float64", "finite-differences"])
    assert (report.passed, statuses(report)) == (
        True,
        {"float64": "hazard", "finite-differences": "inconclusive"},
    )
