"""Soft caps, ALiBi, T5's buckets, sinks, QK-norm and the log-sum-exp, on code that is not the reference."""

from dataclasses import replace

import numpy as np
import pytest
from families.scoring import FORMS, bound
from support import fuzzed, own_causes, reported, statuses, write

from harness import UsageError
from harness.properties.checks.gradients import finite_differences
from harness.properties.checks.values import formula
from harness.properties.families import load_family
from harness.spec import Case, Gradient
from harness.spec.blocks.alibi import standard_slopes
from harness.spec.blocks.alignment import distances
from harness.spec.blocks.relative_bias import buckets_of
from harness.spec.precision import SINGLE

COMPARING = ("formula", "gradients", "tile-edges")
CAP = "(logits / cap).tanh() * cap"
ALIBI = "wide(slopes)[..., None, None] * ahead.abs()"
SINK = "wide(sinks)[:, None, None]"
LSE = "lse = every.logsumexp(-1)"
# The pitfall, the family, the variants that are on, and the edit. The first three always run.
FAULTS = [
    ("softcap-dropped", "sdpa", "softcap", ("if cap:", "if False:")),
    ("sink-counted-twice", "sdpa", "sinks", (SINK, f"({SINK} + math.log(min(S, 2)))")),
    ("alibi-slopes-power-of-two", "sdpa", "alibi", ("1 << int(math.log2(heads))", "heads")),
    ("softcap-as-clamp", "mha", "softcap qk_norm", (CAP, "logits.clamp(-cap, cap)")),
    ("softcap-slope-wrong", "decode", "softcap sinks", (CAP, f"logits + ({CAP} - logits).detach()")),
    ("alibi-extra-slopes", "decode", "alibi qk_norm", ("[0::2]", "[1::2]")),
    ("alibi-ignores-offset", "sdpa", "slopes", (ALIBI, ALIBI.replace("ahead", "(ahead + S - T)"))),
    ("relative-position-reversed", "mha", "buckets sinks", ("(ahead, len", "(-ahead, len")),
    ("buckets-last-wrong", "sdpa", "buckets", ("max=count - 1", "max=count - 2")),
    ("sink-gradient-wrong", "sdpa", "sinks", (SINK, f"{SINK}.detach()")),
    ("sink-capped", "mha", "softcap sinks", (SINK, f"(({SINK} / cap).tanh() * cap if cap else {SINK})")),
    ("norm-eps-ignored", "sdpa", "qk_norm", ("+ eps)", "+ 1e-6)")),
    ("norm-gain-offset", "decode", "qk_norm alibi", ("* gain", "* (1 + gain)")),
    ("lse-without-maximum", "decode", "lse", (LSE, f"{LSE} - every.amax(-1)")),
    ("lse-in-base-2", "mha", "lse softcap", (LSE, f"{LSE} / math.log(2)")),
]


def drawn(family, check, variants, count):
    capabilities = replace(family.references["numpy"], variants=variants).capabilities
    return capabilities, family.sample(check, capabilities, count)


def assert_named(warm, folder, pitfall, family, variants, edit):
    report = fuzzed(bound(folder, family, variants, edit), warm, COMPARING, examples=20, seed=3)
    assert (report.passed, [each.id for each in report.diagnosis]) == (False, [pitfall])


@pytest.mark.parametrize("family", FORMS)
@pytest.mark.parametrize("variants", ["softcap alibi sinks qk_norm lse", "slopes buckets lse"])
@pytest.mark.sweep(keep=2)
def test_right_code_passes(family, variants, warm, tmp_path):
    report = fuzzed(bound(tmp_path, family, variants), warm, examples=11)
    assert report.passed, str(report)
    assert {statuses(report)[check] for check in ("formula", "gradients")} == {"passed"}


@pytest.mark.parametrize("fault", FAULTS[:3], ids=lambda fault: fault[0])
def test_a_common_fault_is_named(fault, warm, tmp_path):
    assert_named(warm, tmp_path, *fault)


@pytest.mark.parametrize("fault", FAULTS[3:], ids=lambda fault: fault[0])
@pytest.mark.sweep(keep=2)
def test_each_further_fault_is_named(fault, warm, tmp_path):
    assert_named(warm, tmp_path, *fault)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("norm", ["qk_norm", "head_gains"])
@pytest.mark.sweep(keep=2)
def test_the_oracles_gradients_match_central_differences(name, norm):
    family, random, compared = load_family(name), np.random.default_rng(0), set()
    variants = ("softcap", "alibi", "relative_bias", "sinks", "lse", norm)
    capabilities, cases = drawn(family, finite_differences, variants, 8)

    def loss(case):
        answers = family.formula.oracle(case, SINGLE)
        return sum((np.where(fed, answers[n].value, 0) * fed).sum() for n, fed in case.upstream.items())

    for case in (case for case in cases if not family.formula.has_empty_row(case)):
        answers = family.formula.oracle(case, SINGLE)
        for array in (array for array in capabilities.differentiable if array in case.arrays):
            step = 1e-7 * random.standard_normal(case.arrays[array].shape)
            above, below = (loss(case.with_arrays({array: case.arrays[array] + s})) for s in (step, -step))
            analytic = (answers[Gradient(array)].value * step).sum()
            assert analytic == pytest.approx((above - below) / 2, rel=1e-4, abs=1e-12), array
            compared.add(array)
    assert compared > {"sinks", "relative_bias", "q_gain" if norm == "qk_norm" else "k_head_gains"}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.sweep(keep=1)
def test_the_cases_reach_where_each_variant_matters(name):
    family = load_family(name)
    cases = drawn(family, formula, ("alibi",), 60)[1]
    assert len({case.sizes["H"] for case in cases if case.option("alibi")} & {3, 5, 6, 7, 12}) >= 3
    cases = drawn(family, formula, ("relative_bias",), 60)[1]
    assert sum(distances(case).max() > case.option("max_distance") for case in cases) >= 2
    cases = [case for case in drawn(family, formula, ("softcap",), 30)[1] if case.option("softcap") == 2]
    assert max(np.abs(family.formula.oracle(case, SINGLE)["scores"].value).max() for case in cases) > 1.9


def in_bfloat16(binding, warm):
    """At real sizes only, where the allowance is the calibrated one."""
    return fuzzed(binding, warm, ["shapes"], dtypes=["bfloat16"], max_length=300, examples=4, seed=5)


@pytest.mark.parametrize("variants", ["softcap alibi sinks qk_norm lse", "slopes buckets lse"])
@pytest.mark.sweep(keep=1)
def test_a_right_bfloat16_kernel_passes_at_real_sizes(variants, warm, tmp_path):
    report = in_bfloat16(bound(tmp_path, "sdpa", variants), warm)
    assert {statuses(report)[check] for check in ("real-sizes", "real-size-gradients")} == {"passed"}


@pytest.mark.parametrize(
    "wrong", ["lse = (every * 1.02).logsumexp(-1)", "lse = every[..., :256].logsumexp(-1)"]
)
@pytest.mark.sweep(keep=1)
def test_a_wrong_lse_fails_at_real_sizes(wrong, warm, tmp_path):
    binding = bound(tmp_path, "sdpa", "lse", (LSE, wrong), more='gradients = "none"')
    [failed] = own_causes(in_bfloat16(binding, warm))
    assert (failed.id, failed.status) == ("real-sizes", "failed")
    assert "lse" in failed.message.lower()


@pytest.mark.parametrize(
    ("variants", "edit", "said"),
    [
        ("qk_norm", ('qk_norm = "head"', ""), "qk_norm"),
        ("qk_norm", ("[options]", "[options]\nnorm_eps = 0"), "above 0"),
        ("buckets", ("[options]", "[options]\nmax_distance = 4"), "more than half"),
    ],
)
def test_settings_that_make_no_sense_are_refused(variants, edit, said, warm, tmp_path):
    binding = bound(tmp_path, "sdpa", variants)
    binding.write_text(binding.read_text().replace(*edit))
    with pytest.raises(UsageError, match=said):
        fuzzed(binding, warm, ["formula"], examples=3)


def test_the_slopes_are_those_of_transformers():
    torch, bloom = map(pytest.importorskip, ("torch", "transformers.models.bloom.modeling_bloom"))
    for heads in range(1, 113):
        theirs = bloom.build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1]
        # They raise a float32 to a power of up to 2 * heads.
        np.testing.assert_allclose(standard_slopes(heads), theirs, rtol=(2 * heads + 2) * SINGLE.unit)


@pytest.mark.parametrize(("count", "furthest"), [(32, 128), (12, 20), (16, 40), (64, 256), (320, 800)])
@pytest.mark.parametrize("causal", [True, False])
def test_the_buckets_are_those_of_transformers(count, furthest, causal):
    torch, t5 = map(pytest.importorskip, ("torch", "transformers.models.t5.modeling_t5"))
    options = {"num_buckets": count, "max_distance": furthest, "bucket_sides": "auto", "causal": causal}
    case = Case({"T": furthest + 9, "S": furthest + 9}, {}, options)
    ahead = torch.tensor(-distances(case))
    theirs = t5.T5Attention._relative_position_bucket(ahead, not causal, count, furthest)
    np.testing.assert_array_equal(buckets_of(case)[0], theirs)


@pytest.mark.sweep(keep=0)
def test_an_assignment_with_variants_is_graded(tmp_path):
    binding = bound(tmp_path / "solution", "sdpa", "alibi buckets sinks lse")
    binding.rename(tmp_path / binding.name)
    bound(tmp_path / "student", "sdpa", "", (SINK, f"({SINK} / width**0.5)"))
    part = f'[[parts]]\nname = "attention"\nbinding = "{binding.name}"'
    write(tmp_path / "assignment.toml", f'title = "Scores"\nsolution = "solution"\n{part}')
    _, report = reported("grade", tmp_path / "student", "--assignment", tmp_path, "--only", "code")
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["sink-scaled"]
    assert [part["score"] for part in report["parts"]] == [0.75]
