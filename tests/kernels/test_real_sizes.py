"""Faults that show only at real sizes or to the calibrated allowance, and code that cannot go that far."""

import json
import tracemalloc
from dataclasses import replace as replace_fields

import numpy as np
import pytest
from msgspec.structs import replace
from support import FIXTURES, edited, fuzzed, harness, own_causes, statuses, write

from harness import replay
from harness.base.errors import UsageError
from harness.calling.backends import FRAMEWORKS
from harness.calling.call_spec import capabilities_of
from harness.engine import reach
from harness.fuzzing.target import read_target
from harness.properties.expectations.calibrated import CalibratedFormula
from harness.properties.families import load_family
from harness.properties.inputs.large_cases import build_large
from harness.properties.inputs.large_recipes import large_recipes
from harness.spec import JUDGED_AS, Gradient, rounded
from harness.spec.estimates import stored


def kernel(folder, fault="", sizes="", gradients="none"):
    code, binding = (
        (FIXTURES / "kernels" / f"long_kernel.{suffix}").read_text() for suffix in ("py", "toml")
    )
    write(folder / "long_kernel.py", edited(code, ('FAULT = ""', f"FAULT = {fault!r}")))
    binding = edited(binding, ("G = 1 }", f"G = 1{sizes} }}")) + f'gradients = "{gradients}"\n'
    return write(folder / "long_kernel.toml", binding)


def at_real_sizes(binding, warm, **settings):
    return fuzzed(binding, warm, ["shapes"], **{"max_length": None, "examples": 1, **settings})


def recipes_of(family, max_length=None):
    family = load_family(family)
    capabilities = family.references["numpy"].capabilities
    return (
        family.formula,
        capabilities,
        list(large_recipes(family.formula, capabilities, "bfloat16", max_length, 3, "")),
    )


def test_a_right_kernel_passes_and_is_told_its_precision(warm):
    report = at_real_sizes(FIXTURES / "kernels" / "long_kernel.toml", warm, max_length=300)
    assert set(statuses(report).values()) == {"passed"} and "real-size-gradients" in statuses(report)
    [error] = report.precision
    assert error.dtype == "bfloat16" and 0.5 < error.outputs < 1.5 and 0.5 < error.gradients < 1.5
    assert "as a multiple of a right kernel's" in str(report)
    assert "sequences longer than 300 (none was drawn)" in report.not_tested


def test_code_that_returns_its_weights_is_not_asked_for_all_of_them(tmp_path, warm):
    code = """import numpy as np
def attend(q, k, v):
    weights = np.exp((scores := q @ k.mT / q.shape[-1] ** 0.5) - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights @ v, weights
"""
    binding = """family = "sdpa"
target = "eager.py:attend"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,D"]
returns = ["context:B,H,T,D", "weights:B,H,T,S"]
dtypes = ["float32"]
sizes = { B = 1, Hkv = 1, D = 16, T = "S" }
"""
    write(tmp_path / "eager.py", code)
    report = at_real_sizes(write(tmp_path / "eager.toml", binding), warm, max_length=4200)
    assert (report.passed, statuses(report)["real-size-keys"]) == (True, "passed")


def test_a_lost_key_past_4096_is_found_shrunk_saved_and_replayed(tmp_path, warm):
    binding = kernel(tmp_path, "lost key", ", D = 16")
    [failed] = own_causes(at_real_sizes(binding, warm, examples=20, save=tmp_path))
    assert (failed.id, failed.status, failed.example.sizes["S"]) == ("real-sizes", "failed", 4097)
    saved = json.loads((tmp_path / failed.saved).read_text())
    assert (saved["format"], saved["arrays"], saved["recipe"]["sizes"]["S"]) == (2, {}, 4097)
    kernel(tmp_path, "", ", D = 16")
    assert replay(failed.saved).passed


@pytest.mark.parametrize(
    ("fault", "status", "said"),
    [
        ("scale", "failed", "is off by"),
        ("unwritten", "failed", "T=333"),
        ("ragged", "crashed", "RuntimeError"),
        ("table", "crashed", "600 positions"),  # below the length that was asked for
    ],
)
def test_what_goes_wrong_is_reported(tmp_path, warm, fault, status, said):
    [found] = own_causes(at_real_sizes(kernel(tmp_path, fault, ", D = 64"), warm, max_length=700))
    assert (found.id, found.status) == ("real-sizes", status) and said in found.message
    assert "sizes = " not in found.hint


def test_lost_precision_is_a_figure_and_no_fault(tmp_path, warm):
    report = at_real_sizes(kernel(tmp_path, "coarse", ", D = 64"), warm, max_length=300, examples=40)
    assert statuses(report)["real-sizes"] == "passed" and report.precision[0].outputs > 3


def test_a_fault_of_the_backward_pass_alone(tmp_path, warm):
    binding = kernel(tmp_path, "backward", ", D = 16", "all")
    [found] = own_causes(at_real_sizes(binding, warm, max_length=530))
    assert found.id == "real-size-gradients" and "gradient of keys" in found.message


@pytest.mark.parametrize(("device", "status"), [("cpu", "passed"), ("cpu:0", "failed")])
def test_offsets_past_int32_are_tried_only_on_a_device(tmp_path, warm, device, status):
    """`cpu:0` stands in for one. The gaps between the rows are never touched, and so take no memory."""
    binding = kernel(tmp_path, "int32", ", D = 16")
    write(binding, edited(binding.read_text(), ("B = 1, ", "")))
    report = at_real_sizes(binding, warm, max_length=70, device=device)
    assert statuses(report)["real-sizes"] == status
    assert ("only with offsets past int32" in report.checks[1].message) == (status == "failed")


GROUPED = """
import numpy as np

def attend(q, k, v):
    assert q.shape[1] <= {most}, "too many heads"
    group = q.shape[1] // k.shape[1]
    heads = np.arange(q.shape[1]).reshape(-1, group)[:, np.arange(group) % {tile}].ravel()
    scores = q[:, heads] @ k.repeat(group, 1).swapaxes(2, 3) * q.shape[3] ** -0.5
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return weights / weights.sum(3, keepdims=True) @ v.repeat(group, 1)
"""


def grouped(folder, most=1000, tile=1000):
    write(folder / "grouped.py", GROUPED.format(most=most, tile=tile))
    return write(
        folder / "grouped.toml",
        'family = "sdpa"\ntarget = "grouped.py:attend"\ndtypes = ["float32"]\n'
        'call = ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D"]\nreturns = ["context:B,H,T,D"]\n',
    )


@pytest.mark.parametrize("tile", [4, 16])
def test_a_fault_in_the_large_groups_of_real_models_is_found(tmp_path, warm, tile):
    [found] = own_causes(at_real_sizes(grouped(tmp_path, tile=tile), warm, max_length=70, examples=20))
    assert f"G = {tile + 1} ({tile} passes)" in found.message


def test_code_that_refuses_many_heads_is_not_tested_with_them(tmp_path, warm):
    report = at_real_sizes(grouped(tmp_path, most=16), warm, max_length=70, examples=20)
    assert statuses(report)["real-sizes"] == "passed"
    assert [line for line in report.not_tested if "many heads (with H = " in line], report.not_tested


def test_a_length_is_one_past_tiles_that_are_no_power_of_two():
    assert [recipe for recipe in recipes_of("sdpa")[2] if recipe.sizes["S"] % 384 == 1]


def test_a_crash_on_ragged_lengths_is_no_refusal(tmp_path, warm):
    assert statuses(at_real_sizes(kernel(tmp_path, "ragged", ", D = 16"), warm))["real-sizes"] == "crashed"


@pytest.mark.parametrize(
    ("fault", "sizes", "settings", "said"),
    [
        ("table", ", D = 16", {}, "not tested beyond 600: at 601 the code raises ValueError"),
        ("wide", ", D = [16, 256]", {"max_length": 130}, "the widths 256 (the code raises ValueError"),
        ("slow", ", D = 16", {}, "a call would take about"),
    ],
)
def test_what_the_code_cannot_take_is_not_tested(tmp_path, warm, monkeypatch, fault, sizes, settings, said):
    monkeypatch.setattr(reach, "CALL_SECONDS", 0.5)
    binding = kernel(tmp_path, fault, sizes)
    report = fuzzed(binding, warm, [], **{"max_length": None, "examples": 1, **settings})
    assert statuses(report)["real-sizes"] == "passed"
    assert [line for line in report.not_tested if said in line], report.not_tested


def test_each_check_gets_long_cases_of_code_that_uses_up_its_time(tmp_path, warm, monkeypatch):
    monkeypatch.setattr(reach, "TOTAL_SECONDS", 0)
    monkeypatch.setattr(reach, "QUICK_SECONDS", 0)
    report = at_real_sizes(kernel(tmp_path, "", ", D = 16"), warm)
    assert statuses(report)["real-size-keys"] == "passed"


def test_a_list_of_sizes_gives_each_and_no_other(tmp_path):
    target = read_target(str(kernel(tmp_path, "", ", D = [64, 128]")))
    capabilities = capabilities_of(target.spec, FRAMEWORKS["torch"])
    small = target.family.sample(target.family.checks[0], capabilities, 22)
    large = large_recipes(target.family.formula, capabilities, "float16", None, 1, "")
    assert {case.sizes["D"] for case in small} == {recipe.sizes["Dv"] for recipe in large} == {64, 128}
    with pytest.raises(UsageError, match="sizes"):
        read_target(str(kernel(tmp_path, "", ", D = []")))


def test_a_negative_length_is_refused(tmp_path):
    done = harness("fuzz", kernel(tmp_path), "--max-length", -1)
    assert done.returncode == 2 and "--max-length" in done.stderr


def test_the_recipes_cover_each_kind_of_case():
    _, _, recipes = recipes_of("sdpa")
    long = [recipe for recipe in recipes if max(recipe.sizes["T"], recipe.sizes["S"]) > 4096]
    assert {np.sign(recipe.sizes["T"] - recipe.sizes["S"]) for recipe in long} >= {-1, 0}
    assert {recipe.options["causal"] for recipe in long} == {False, True}
    assert max(recipe.sizes["D"] for recipe in recipes) == 256
    assert {recipe.strided for recipe in recipes} == {"", "rows", "odd"}
    assert len({recipe.regime for recipe in recipes}) == 6


@pytest.mark.parametrize(
    ("queries", "keys"), [(range(2049, 5000), 2049), ([1], 4097), (range(66, 400), 1025)]
)
def test_each_option_and_mask_is_tried_alone_in_prefill_decoding_and_chunks(queries, keys):
    _, _, recipes = recipes_of("sdpa")
    long = [recipe for recipe in recipes if recipe.sizes["T"] in queries and recipe.sizes["S"] >= keys]
    features = {
        (r.padding, *r.pairs, *[name for name in ("window", "scale") if r.options[name]]) for r in long
    }
    assert features >= {("right",), ("left",), ("", "pair_mask"), ("", "window"), ("", "scale")}


@pytest.mark.parametrize("family", ["sdpa", "mha", "decode"])
def test_the_sampled_truth_is_that_of_the_whole_oracle(family):
    formula, capabilities, recipes = recipes_of(family, 170)
    for recipe in recipes[-6:]:
        sizes = {
            axis: min(size, 8 if formula.signature.roles[axis] == "width" else 2 if size < 9 else size)
            for axis, size in recipe.sizes.items()
        }
        case = build_large(formula, capabilities, replace(recipe, sizes=sizes, gradients=True))
        whole = case.whole(formula.signature)
        oracle, sampled = formula.oracle(whole, JUDGED_AS["float32"]), CalibratedFormula(formula)(case)
        assert not formula.has_empty_row(whole) and Gradient("query") in sampled
        for key, allowance in sampled.items():
            expected = case.sample(formula.signature, key, oracle[key].value)
            np.testing.assert_allclose(allowance.truth.reshape(expected.shape), expected, atol=1e-9)


def test_the_judge_holds_nothing_that_grows_with_the_square():
    formula, capabilities, recipes = recipes_of("sdpa")
    sizes = {"B": 1, "Hkv": 1, "G": 1, "T": 20_000, "S": 20_000, "D": 8, "Dv": 8}
    recipe = replace(recipes[0], sizes=sizes, gradients=True, pairs=("pair_mask", "bias"))
    tracemalloc.start()
    CalibratedFormula(formula)(case := build_large(formula, capabilities, recipe))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "pair_mask" in case.compact and peak < 20_000**2 / 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_calibration_rounds_as_the_dtype_does(dtype):
    random = np.random.RandomState(0)
    values = (random.standard_normal(10_000) * 10 ** random.uniform(-9, 4, 10_000)).astype(np.float32)
    assert (stored(values, JUDGED_AS[dtype]) == rounded(values, dtype)).mean() > 0.99  # all but ties


def test_many_heads_make_no_huge_layer_where_an_option_sets_the_width():
    formula, capabilities, _ = recipes_of("decode")
    assert "Wq" in capabilities.arrays
    options = {**capabilities.options, "rope": ("half",), "rotary_dim": (128,), "rope_scaling": (None,)}
    options = {name: values for name, values in options.items() if name not in formula.signature.mods}
    capabilities = replace_fields(capabilities, options=options, fixed={"E": "H * D"})
    assert max(r.sizes["E"] for r in large_recipes(formula, capabilities, "bfloat16", 70, 2, "")) <= 16 * 256
