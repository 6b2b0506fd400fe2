"""A scan passes right models, and lays each fault at its module."""

import runpy
from types import SimpleNamespace

import pytest
from support import FIXTURES, own_causes, statuses

import harness


@pytest.fixture(scope="module")
def models():
    return SimpleNamespace(**runpy.run_path(str(FIXTURES / "scanned_models.py")))


def marked(report):
    return {layer.name: layer.status for layer in report.layers if layer.status != "passed"}


def test_a_right_model_passes_every_law_with_no_example(models):
    report = harness.scan(models.GPT())
    assert [layer.name for layer in report.layers] == [f"blocks.{n}.attn" for n in range(3)]
    assert {name for name, status in statuses(report).items() if status != "passed"} == {"backends"}
    assert "passed  blocks.{0-2}.attn" in str(report)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("dropout", "determinism"),
        ("first-mask", "rows"),
        ("mask-replaces-causal", "causality"),
        ("mask-ignored", "padding-left"),
        ("positions-restart", "cache-steps"),
        ("top-left", "cache-chunks"),
        ("keys-detached", "gradients"),
        ("output-detached", "gradients"),
        ("no-rope", "formula"),
    ],
)
def test_a_fault_is_laid_at_its_layer_and_no_other(models, fault, check):
    report = harness.scan(models.GPT(("", fault, "")))
    assert marked(report) == {"blocks.1.attn": "failed"}
    assert [each.id for each in own_causes(report)] == [check]


def test_two_faulty_layers_are_both_found_behind_each_other(models):
    report = harness.scan(models.GPT(("top-left", "", "top-left")))
    assert marked(report) == {"blocks.0.attn": "failed", "blocks.2.attn": "failed"}


def test_a_cache_for_single_steps_is_a_convention(models):
    report = harness.scan(models.GPT(("top-left", "top-left")))
    assert (report.passed, statuses(report)["cache-chunks"]) == (True, "hazard")


def test_a_fault_outside_attention_says_so(models):
    report = harness.scan(models.GPT(("mlp-leaks", "")))
    first = own_causes(report)[0]
    assert (first.id, first.status, first.layers) == ("causality", "failed", ["blocks.0.mlp.0"])
    assert "no attention layer" in first.message
    assert not marked(report)


def test_a_model_with_a_cache_must_be_causal_though_all_its_layers_agree(models):
    assert statuses(harness.scan(models.GPT(("sees-next",))))["causality"] == "failed"


def test_a_law_that_crashes_fails_with_the_line(models):
    report = harness.scan(models.GPT(("", "cache-crashes")))
    first = own_causes(report)[0]
    assert (report.passed, first.status, first.layers) == (False, "crashed", ["blocks.1.attn"])
    assert "raise IndexError" in first.location.code


def test_nan_passes_no_law(models):
    report = harness.scan(models.GPT(("", "nan")))
    assert marked(report) == {"blocks.0.attn": "inconclusive", "blocks.1.attn": "failed"}
    assert statuses(report)["rows"] == "blocked"


def test_nan_at_padding_is_a_hazard_that_strict_fails(models):
    model = models.GPT(("infinite-mask",))
    report = harness.scan(model)
    assert (report.passed, marked(report)) == (True, {"blocks.0.attn": "hazard"})
    assert not harness.scan(model, strict=True).passed


def test_a_model_with_no_attention_never_passes(models):
    report = harness.scan(models.nn.Linear(3, 3))
    assert (report.passed, report.layers, statuses(report)["layers"]) == (False, [], "failed")


@pytest.mark.parametrize(
    ("name", "faulty", "layer", "check"),
    [
        ("LastTokenGPT", (True, False), "h.1", "causality"),
        ("BufferedGPT", (0, 1), "layers.1", "cache-steps"),
        ("Vision", (True, False), "layers.1.self_attn", "rows"),
    ],
)
def test_other_styles(models, name, faulty, layer, check):
    right, wrong = (harness.scan(getattr(models, name)(*each)) for each in ((), (faulty,)))
    assert (right.passed, marked(right), statuses(right)[check]) == (True, {}, "passed")
    assert (marked(wrong), statuses(wrong)[check]) == ({layer: "failed"}, "failed")


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_time_first_inputs_and_a_padding_token_are_learned(models):
    inputs = [models.torch.randint(2, models.WORDS, (length, 2)) for length in (7, 5)]
    right, wrong = (harness.scan(models.Translator(each), *inputs) for each in (True, False))
    assert (right.passed, len(right.layers), marked(right)) == (True, 6, {})
    assert "`src` as [tokens, rows]" in right.notes[-1]
    assert marked(wrong) == {f"transformer.decoder.layers.{n}.multihead_attn": "failed" for n in (0, 1)}


def test_no_padding_token_is_assumed_where_no_layer_ignores_one(models):
    report = harness.scan(models.Recurrent(), strict=True)
    assert (report.passed, len(report.layers), statuses(report)["padding-right"]) == (True, 1, "skipped")


def test_the_model_is_left_exactly_as_it_was(models):
    torch, model = models.torch, models.BufferedGPT().bfloat16().train()
    model.embed.weight.data *= 1e-3
    tensors = [*model.parameters(), *(layer.cache for layer in model.layers)]
    before, generator = [(each.data_ptr(), each.clone()) for each in tensors], torch.get_rng_state()
    assert harness.scan(model).passed
    for tensor, (address, values) in zip(tensors, before, strict=True):
        assert (tensor.data_ptr(), tensor.dtype, tensor.grad_fn) == (address, values.dtype, None)
        assert tensor.equal(values)
    assert all(each.grad is None for each in model.parameters())
    assert all(m.training and not m._forward_hooks and not m._forward_pre_hooks for m in model.modules())
    assert torch.get_rng_state().equal(generator)


def test_a_waiver_covers_only_its_modules_and_shows_its_reason(models):
    model = models.LastTokenGPT((True, True, False, True, False))
    waive = {"formula": "see causality", "causality:h.2": "it reads the prefix", "rows": "stale"}
    report = harness.scan(model, waive=waive)
    assert (report.passed, marked(report)) == (False, {"h.2": "skipped", "h.4": "failed"})
    assert "Waived causality in h.2: it reads the prefix" in str(report)
    assert "the waiver of `rows` covers no finding" in report.notes
    assert harness.scan(model, waive=waive | {"causality:h.*": "by design"}).passed


def test_one_line_makes_a_test(models):
    harness.scan_test(models.LastTokenGPT)()
    with pytest.raises(pytest.fail.Exception, match="FAILED causality"):
        harness.scan_test(models.LastTokenGPT((True, False)))()


def test_a_cache_of_slots_is_read_without_its_empty_ones(models):
    model, inputs = models.slotted_gpt()
    report = harness.scan(model, *inputs, strict=True)
    assert {layer.formula for layer in report.layers} == {"causal, 4 heads, scale 1/sqrt(8)"}
    assert (report.passed, statuses(report)["cache-steps"]) == (True, "passed")


@pytest.mark.parametrize(("fault", "check"), [("no-scale", "formula"), ("slots-restart", "cache-steps")])
def test_a_fault_behind_a_cache_of_slots_is_found(models, fault, check):
    model, inputs = models.slotted_gpt(("", fault, ""))
    report = harness.scan(model, *inputs)
    assert (marked(report), own_causes(report)[0].id) == ({"layers.1": "failed"}, check)


def test_a_local_layer_is_not_accused_for_the_fault_of_the_other(models):
    banded = models.BandedAttention
    layers = [banded(), banded(4, ahead=1), banded(), banded(4)]
    layers[3].span = models.torch.tensor(4)  # so that no setting excuses it
    assert marked(harness.scan(models.stacked(*layers))) == {"2": "failed", "4": "hazard"}


def test_a_window_that_a_layer_states_under_any_name_may_be_meant(models):
    assert harness.scan(models.stacked(*map(models.BandedAttention, (48, 4, 48)))).passed


def test_a_layer_that_runs_twice_has_one_vote(models):
    layers = [models.BandedAttention(scale=each) for each in (None, 1.0, None)]
    assert marked(harness.scan(models.stacked(*layers, *layers))) == {"2": "failed"}


def test_an_adapter_does_not_make_a_layer_cross_attention(models):
    report = harness.scan(models.stacked(*map(models.AdaptedAttention, (True, False, True))))
    assert (marked(report), statuses(report)["causality"]) == ({"2": "failed"}, "failed")


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("plain", {"scale": 1}),
        ("residual", {"scale": 1}),
        ("memory", {"scale": 1}),
        ("talking", {"ahead": 1}),
    ],
)
def test_packed_documents_and_extensions_are_neither_accused_nor_a_cover(models, kind, fault):
    inputs = models.torch.randint(9, (2, 8)), models.torch.tensor([[0] * 3 + [1] * 5] * 2)
    right, wrong = (harness.scan(models.PackedGPT(kind, **each), *inputs) for each in ({}, fault))
    assert (right.passed, marked(right), marked(wrong)) == (True, {}, {"layers.1": "failed"})


def test_a_scale_that_cannot_be_read_is_listed_as_not_tested(models):
    report = harness.scan(models.stacked(models.BandedAttention(span=1)))
    assert "the scale of 1, which could not be read" in report.not_tested


@pytest.mark.parametrize("shift", [0, -1])
def test_padding_is_judged_beside_a_class_token(models, shift):
    inputs = models.torch.randn(2, 9, models.WIDTH), models.torch.tensor([9, 4])
    assert harness.scan(models.Classifier(shift=shift), *inputs, strict=True).passed
    report = harness.scan(models.Classifier((True, False, True), shift), *inputs)
    assert (marked(report), len(own_causes(report))) == ({"layers.1": "failed"}, 1)


@pytest.mark.parametrize(("span", "shown"), [(2, 8), (20, 24)])
def test_a_map_ends_soon_after_its_first_difference(models, span, shown):
    [check] = own_causes(harness.scan(models.stacked(*map(models.BandedAttention, (48, span, 48)))))
    assert len(check.example.reach.got) == shown
