"""A run claims no more than it showed."""

import pytest
from support import copy_of_module, fuzzed, statuses, write

KERNEL = """
from torch.nn.functional import scaled_dot_product_attention as attention

def attend(q, k, v):
    return attention(q, k, v, is_causal=True, scale={} * q.size(-1) ** -0.5)
"""
BINDING = """
family = "sdpa"
target = "kernel.py:attend"
call = ["query:B,H,T,D", "keys:B,H,T,D", "values:B,H,T,D"]
returns = ["context:B,H,T,D"]
options = { causal = true }
"""


def in_bfloat16(folder, warm, factor, sizes):
    write(folder / "kernel.py", KERNEL.format(factor))
    binding = write(folder / "kernel.toml", f"{BINDING}sizes = {{ B = 1, Hkv = 1, G = 1, {sizes} }}")
    return fuzzed(binding, warm, ["deterministic", "formula"], dtypes=["bfloat16"], examples=2)


def test_a_wrong_scale_that_the_bound_covers_is_inconclusive(tmp_path, warm):
    report = in_bfloat16(tmp_path, warm, 1.1, "T = 512, D = 128")
    assert statuses(report) == {"deterministic": "passed", "formula": "inconclusive"}
    assert "laws only" in str(report).splitlines()[-1]


def test_a_tight_bound_is_conclusive_in_bfloat16_too(tmp_path, warm):
    report = in_bfloat16(tmp_path, warm, 1, "T = 3, D = 4")
    assert (statuses(report)["formula"], str(report).splitlines()[-1]) == ("passed", "PASSED (seed 0)")


def test_a_run_without_a_parameter_map_is_on_laws_only(tmp_path, warm):
    binding = copy_of_module(tmp_path, "plain")
    write(binding, binding.read_text().partition("parameters =")[0])
    report = fuzzed(binding, warm, ["formula", "permutation"], examples=2)
    assert (report.laws_only, str(report).splitlines()[-1]) == (True, "PASSED on laws only (seed 0)")


EAGER = """
import torch

def attend(q, k, v):
    scores = q.float() @ k.float().mT * q.size(-1) ** -0.5
    scores = ({}).masked_fill(torch.ones_like(scores).triu(1) > 0, -torch.inf)
    terms = (scores - {}).exp()
    return (terms @ v.float() / terms.sum(-1, True).clamp(min=1e-38)).to(v.dtype)
"""
TOP = "scores.amax(-1, True)"


def with_large_scores(folder, warm, scores="scores", shift=TOP, declared="", width=4, **settings):
    write(folder / "kernel.py", EAGER.format(scores, shift))
    sizes = f"sizes = {{ B = 1, Hkv = 1, G = 1, D = {width} }}\ngradients = 'none'"
    binding = write(folder / "kernel.toml", BINDING.replace("true }", f"true{declared} }}") + sizes)
    return statuses(fuzzed(binding, warm, ["large-scores"], dtypes=["bfloat16"], **settings))


@pytest.mark.parametrize(
    ("scores", "declared"), [("50 * (scores / 50).tanh()", ""), ("scores", ", softcap = 50.0")]
)
def test_a_wrong_cap_is_not_let_off_as_a_hazard(tmp_path, warm, scores, declared):
    found = with_large_scores(tmp_path, warm, scores, declared=declared, max_length=130, examples=20)
    assert found["real-sizes"] == "failed"


def test_a_row_that_underflows_is_a_hazard_though_the_bound_covers_it(tmp_path, warm):
    found = with_large_scores(tmp_path, warm, shift=f"{TOP}.clamp(min=0)", width=128, examples=40)
    assert found["large-scores"] == "hazard"


def test_code_that_only_overflows_still_has_only_a_hazard(tmp_path, warm):
    found = with_large_scores(tmp_path, warm, shift="0", max_length=130, examples=20)
    assert (found["large-scores"], found["real-sizes"]) == ("hazard", "passed")
