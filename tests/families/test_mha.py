import numpy as np
import pytest
import torch
from families.diagnosing import diagnosing, statuses
from support import FIXTURES, ROOT, edited, reported, write

from harness.impls.dot_product.on_torch import attend
from harness.properties.checks.gradients import gradients
from harness.properties.families import load_family
from harness.spec import Gradient
from harness.spec.precision import SINGLE

FAMILY = load_family("mha")
EXAMPLES = ROOT / "examples"
BINDING = """
target = "multi_head.py:MultiHead"
init = { width = "E", heads = "H", p = "dropout", causal = "causal" }
sizes = { E = "H * D" }
call = ["query:B,T,E", "keys:B,S,E", "pad_mask:B,S"]
returns = ["output:B,T,E"]

[parameters]
Wq = "packed[:E]"
Wk = "packed[E:2*E]"
Wv = "packed[2*E:]"
Wo = "last.weight"
b_o = "last.bias"
"""
SPLIT = (
    "x.unflatten(2, (self.heads, -1)).transpose(1, 2).flatten(0, 1)",
    "x.reshape(len(x) * self.heads, x.size(1), -1)",
)
MERGE = ("read.transpose(1, 2).flatten(2)", "read.reshape(x.shape)")
FAULTS = {
    "heads-split-by-reshape": SPLIT,
    "heads-merged-by-reshape": MERGE,
    "scale-from-model-width": ("q.size(2) ** 0.5", "x.size(2) ** 0.5"),
    "keys-from-query": ("memory @ w_k.T", "x @ w_k.T"),
    "qkv-order": ("w_q, w_k, w_v =", "w_k, w_v, w_q ="),
    "no-output-projection": ("return self.last(", "return ("),
    "masks-tiled-over-heads": ("repeat_interleave(self.heads, 0)", "repeat(self.heads, 1, 1)"),
    "dropout-in-eval": (", self.training)", ")"),
    "causal-inverted": ("triu(1)", "tril(0)"),
    "mask-inverted": ("padding[:, None]", "~padding[:, None]"),
}


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing("mha", FIXTURES / "families" / "multi_head.py") as diagnosed:
        yield lambda folder, *edits: diagnosed(folder, write(folder / "bound.toml", BINDING), *edits)


def test_the_oracle_agrees_with_torch_in_float64():
    capabilities = FAMILY.references["torch"].capabilities
    for case in FAMILY.sample(gradients, capabilities, 22):
        given = {name: torch.tensor(array.copy()) for name, array in case.arrays.items()}
        leaves = {name: given[name].requires_grad_() for name in capabilities.differentiable}
        masks = {"real": given["mask"][:, None, None], "pairs": given.get("pair_mask", True)}
        constants = {name: given.get(name) for name in ("bias", "positions")}
        options = {name: case.option(name) for name in case.options}
        results = attend(case.sizes["D"], **constants, **masks, **leaves, **options)[:3]
        outputs = dict(zip(("context", "weights", "output"), results, strict=True))
        torch.autograd.backward(results, [torch.tensor(case.upstream[name]) for name in outputs])
        answers = FAMILY.formula.oracle(case, SINGLE)
        for key, got in (outputs | {Gradient(n): leaf.grad for n, leaf in leaves.items()}).items():
            np.testing.assert_allclose(answers[key].value, got.detach(), rtol=1e-9, atol=1e-10)


def test_the_right_module_passes(diagnosed, tmp_path):
    assert diagnosed(tmp_path) == ([], [])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_named(diagnosed, tmp_path, fault):
    assert diagnosed(tmp_path, FAULTS[fault])[1] == [fault]


def test_two_faults_are_both_named(diagnosed, tmp_path):
    assert sorted(diagnosed(tmp_path, SPLIT, MERGE)[1]) == [
        "heads-merged-by-reshape",
        "heads-split-by-reshape",
    ]


def fuzzed(binding, folder):
    return reported("fuzz", binding, "--seed", 1, "--examples", 8, cwd=folder)


def test_torchs_module_passes_and_its_nan_on_an_empty_row_is_a_hazard(tmp_path):
    done, report = fuzzed(EXAMPLES / "torch_multihead_attention.toml", tmp_path)
    assert done.returncode == 0, done.stdout
    assert {statuses(report)[check] for check in ("formula", "gradients", "head-order")} == {"passed"}
    empty_row = next(check for check in report["checks"] if check["id"] == "empty-row")
    assert empty_row["status"] == "hazard"
    assert "nan" in empty_row["message"]
    assert set(empty_row["example"]["sizes"].values()) == {1}
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["empty-row-nan"]


def test_a_block_that_takes_only_x_passes(tmp_path):
    done, report = fuzzed(EXAMPLES / "gpt_block.toml", tmp_path)
    assert done.returncode == 0, done.stdout
    assert {statuses(report)[check] for check in ("formula", "future", "row-independence")} == {"passed"}


def test_a_block_that_sees_the_future_fails_without_a_parameter_map(tmp_path):
    write(
        tmp_path / "gpt_block.py", edited((EXAMPLES / "gpt_block.py").read_text(), (", is_causal=True", ""))
    )
    binding = (EXAMPLES / "gpt_block.toml").read_text().partition("[parameters]")[0]
    done, report = fuzzed(write(tmp_path / "unmapped.toml", binding), tmp_path)
    assert done.returncode == 1
    assert [check for check, status in statuses(report).items() if status == "failed"] == ["future"]
