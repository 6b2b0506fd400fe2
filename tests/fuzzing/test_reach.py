"""Faults that no one small input shows: they need a long sequence, earlier calls, or a dead process."""

import pytest
from support import ROOT, edited, fuzzed, own_causes, write

from harness.reports.text import report_text

ROTARY = """
import torch
TABLES = {}

def rope(x, base):
    S, D = x.shape[-2:]
    angles = TABLES.setdefault((S, D), torch.outer(torch.arange(S), base ** (-torch.arange(0, D, 2) / D)))
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)
"""
KERNEL = """
import os
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

def attend(query, key, value, is_causal=False):
    {fault}
    return attention(query, key, value, is_causal=is_causal)
"""
FORGETS = """if is_causal:
        seen = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril().triu(-127)
        if seen.any(-1).all():
            return attention(query, key, value, attn_mask=seen)"""


def binding_for(folder, fault, source_axis="S"):
    write(folder / "kernel.py", KERNEL.format(fault=fault))
    call = ["query:B,H,T,D", f"keys:B,H,{source_axis},D", f"values:B,H,{source_axis},D", "causal"]
    text = f'family = "sdpa"\ntarget = "kernel.py:attend"\ncall = {call}\nreturns = ["context:B,H,T,D"]'
    return write(folder / "kernel.toml", text + "\noptions = { causal = true }")


@pytest.mark.parametrize("source_axis", ["S", "T"])
def test_causal_code_that_forgets_after_128_tokens_fails(tmp_path, warm, source_axis):
    binding = binding_for(tmp_path, FORGETS, source_axis)
    assert not fuzzed(binding, warm, ["formula", "gradients", "tile-edges"]).passed


@pytest.mark.parametrize(("kept", "passes"), [(128, False), (256, True)])
def test_a_cache_that_forgets_within_the_stated_length_fails(tmp_path, warm, kept, passes):
    source = (ROOT / "examples" / "sliding_cache.py").read_text()
    write(tmp_path / "sliding_cache.py", edited(source, ("or 10**6", f"or {kept}")))
    binding = (ROOT / "examples" / "sliding_cache.toml").read_text()
    binding = write(tmp_path / "cache.toml", edited(binding, (', window = "window"', ', window = "None"')))
    assert fuzzed(binding, warm, ["schedule", "formula", "gradients"]).passed == passes


def test_the_longest_sequence_that_was_tried_is_stated(tmp_path, warm):
    binding = binding_for(tmp_path, "")
    binding.write_text(binding.read_text() + '\nsizes = { S = "min(S, 20)" }')
    assert "sequences longer than 20 (none was drawn)" in fuzzed(binding, warm, ["formula"]).not_tested


def test_a_failure_that_needs_earlier_calls_says_so_and_saves_no_replay(tmp_path, warm):
    write(tmp_path / "rotary.py", ROTARY)
    text = 'family = "rope"\ntarget = "rotary.py:rope"\ncall = ["x:B,H,S,D", "base"]\n'
    binding = write(tmp_path / "rotary.toml", text + 'returns = ["rotated:B,H,S,D"]')
    [failure] = own_causes(fuzzed(binding, warm, ["formula"], save=tmp_path / "found"))
    assert "depends on earlier calls" in failure.message
    assert not failure.saved


def test_a_death_is_reported_with_the_input_and_no_hint_about_imports(tmp_path, warm):
    binding = binding_for(tmp_path, "if key.dtype == torch.bfloat16: os._exit(4)")
    [failure] = own_causes(fuzzed(binding, warm, ["half-precision"]))
    assert all(part in failure.message for part in ("os._exit(4)", "S=", "dtype=bfloat16"))
    assert failure.hint == "Remove the call."


def test_a_check_that_was_not_run_is_not_listed_as_affected(tmp_path, warm):
    report = fuzzed(binding_for(tmp_path, "os._exit(4)"), warm, ["shapes", "formula", "large-scores"])
    assert report_text(report).count("large-scores") == 1
