from dataclasses import replace

import numpy as np
import pytest
import torch
from families.diagnosing import diagnosing, statuses
from support import FIXTURES, reported, write

from harness.calling.conventions import torch_convention
from harness.properties.checks.gradients import gradients
from harness.properties.families import load_family
from harness.spec import Case, Gradient
from harness.spec.blocks.dot_product import scale_of
from harness.spec.precision import SINGLE

FAMILY = load_family("sdpa")
KERNELS = FIXTURES / "families" / "kernels.py"
CACHED = """
target = "kernels.py:cached"
call = ["query:B,T,H,D", "keys:B,S,H,D", "values:B,S,H,Dv", "keep_mask:B,S", "window"]
returns = ["context:B,T,H,Dv"]
options = { causal = true, align = "bottom_right" }
"""
PLAIN, WINDOWED, FLASH, BY_HAND = "kernels.py:attend", "cached.toml", "kernels.py:flash", "kernels.py:by_hand"
FAULTS = {
    "scale-by-width": (PLAIN, ("1 / math.sqrt(q.size(-1))", "1 / q.size(-1)")),
    "scale-ignored": (PLAIN, ("if scale is None:", "if True:")),
    "softmax-over-queries": (PLAIN, ("dim=-1", "dim=-2")),
    "diagonal-left-out": (PLAIN, ("triu(1)", "triu(0)")),
    "causal-sees-next": (PLAIN, ("triu(1)", "triu(2)")),
    "causal-inverted": (PLAIN, ("masked_fill(future", "masked_fill(~future")),
    "causal-bottom-right": (PLAIN, ("triu(1)", "triu(1 + k.size(2) - q.size(2))")),
    "additive-mask-as-bool": (PLAIN, ("logits + attn_mask", "logits.where(attn_mask.bool(), -math.inf)")),
    "mask-inverted": (PLAIN, ("~attn_mask", "attn_mask")),
    "kv-heads-tiled": (
        PLAIN,
        ("repeat_interleave(q.size(1) // x.size(1), dim=1)", "repeat(1, q.size(1) // x.size(1), 1, 1)"),
    ),
    "causal-top-left": (WINDOWED, ("arange(held - new, held)", "arange(new)")),
    "window-too-wide": (WINDOWED, ("age < ", "age <= ")),
    "masks-joined-with-or": (WINDOWED, ("allowed & keep", "allowed | keep")),
    "accumulator-not-rescaled": (FLASH, ("alpha * acc", "acc")),
    "denominator-not-rescaled": (FLASH, ("alpha * norm", "norm")),
    "first-tile-masked": (FLASH, ("peak.nan_to_num(neginf=0)", "peak")),
    "last-tile-dropped": (FLASH, ("range(0, length, block)", "range(0, max(length - block + 1, 1), block)")),
    "last-tile-unmasked": (
        FLASH,
        (
            "    peak, norm, acc =",
            "    k, v = (torch.nn.functional.pad(x, (0, 0, 0, -length % block)) for x in (k, v))\n"
            "    extra = torch.nn.functional.pad(extra, (0, -length % block))\n"
            "    peak, norm, acc =",
        ),
    ),
    "no-row-sum": (BY_HAND, ("(dp - (do * (p @ v)).sum(-1, keepdim=True))", "dp")),
    "dk-not-transposed": (BY_HAND, ("ds.mT @ q", "ds @ q")),
    "dq-not-scaled": (BY_HAND, ("ds @ k / root", "ds @ k")),
}


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing("sdpa", KERNELS) as diagnosed:
        yield diagnosed


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / WINDOWED, CACHED)
    return tmp_path


def test_visibility():
    def drawn(causal, window=None, align="top_left"):
        case = Case(
            {"B": 1, "H": 1, "T": 2, "S": 4}, {}, {"causal": causal, "window": window, "align": align}
        )
        return ["".join(map(str, row)) for row in FAMILY.formula.readable(case)[0, 0].astype(int)]

    assert drawn(True) == ["1000", "1100"]
    assert drawn(True, None, "bottom_right") == ["1110", "1111"]
    assert drawn(True, 2, "bottom_right") == ["0110", "0011"]
    assert drawn(False, 2) == ["1100", "1110"]


def test_the_oracle_agrees_with_torch_in_float64():
    formula = FAMILY.formula
    for case in FAMILY.sample(gradients, FAMILY.released["numpy"].capabilities, 33):
        case = replace(case, upstream={"context": case.upstream["context"]})
        leaves = {n: torch.tensor(case.arrays[n], requires_grad=True) for n in ("query", "keys", "values")}
        mask = torch.tensor(np.where(formula.readable(case), case.arrays.get("bias", 0.0), -np.inf))
        context = torch.nn.functional.scaled_dot_product_attention(
            *leaves.values(), mask, scale=scale_of(case), enable_gqa=True
        )
        context.backward(torch.tensor(case.upstream["context"]))
        answers = formula.oracle(case, SINGLE)
        for key, got in {"context": context, **{Gradient(n): t.grad for n, t in leaves.items()}}.items():
            np.testing.assert_allclose(answers[key].value, got.detach(), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("target", [PLAIN, WINDOWED, FLASH, BY_HAND])
def test_right_kernels_pass(diagnosed, folder, target):
    assert diagnosed(folder, target) == ([], [])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_named(diagnosed, folder, fault):
    assert diagnosed(folder, *FAULTS[fault])[1] == [fault]


def test_torchs_own_function_needs_no_binding(tmp_path):
    target = "torch.nn.functional:scaled_dot_product_attention"
    done, report = reported("fuzz", target, "--family", "sdpa", "--seed", 1, "--examples", 11, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert {statuses(report)[check] for check in ("formula", "future", "grouped-heads")} == {"passed"}
    assert statuses(report)["non-finite-padding"] == "hazard"
    assert report["diagnosis"] == []


def test_what_a_function_does_not_take_is_listed_as_not_tested(tmp_path):
    arguments = ("--family", "sdpa", "--seed", 1, "--examples", 4, "--dtype", "bfloat16")
    done, report = reported("fuzz", f"{KERNELS}:by_hand", *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert {statuses(report)[check] for check in ("future", "grouped-heads", "padding-content")} == {
        "skipped"
    }
    assert {"causal", "scale"} <= {line.split()[0] for line in report["not_tested"]}


@pytest.mark.parametrize("names", [[], ["q", "k"], ["x", "y", "z"], ["q", "k", "v", "mask"]])
def test_other_argument_names_are_not_guessed(names):
    assert torch_convention("attend", dict.fromkeys(names, True)) is None


@pytest.mark.parametrize(
    "fault", ["scale-by-width", "causal-sees-next", "diagonal-left-out", "kv-heads-tiled"]
)
def test_bfloat16_still_shows_the_fault(diagnosed, folder, fault):
    failed, named = diagnosed(folder, *FAULTS[fault], dtypes=("bfloat16",))
    assert "formula" in failed
    assert named == [fault]


def test_bfloat16_accuses_no_right_kernel(diagnosed, folder):
    assert diagnosed(folder, PLAIN, dtypes=("bfloat16",)) == ([], [])


def test_an_argument_that_torch_lacks_is_left_at_its_default():
    binding = torch_convention("attend", {"Q": True, "K": True, "V": True, "block": False, "scale": False})
    assert binding.call[3:] == ["scale=scale"]
