"""`harness bind` on a model or an example: right code passes with no edit, and wrong code does not."""

import json
import tomllib

import pytest
from support import ROOT, fuzzed, harness, statuses, write

from harness.base.errors import UsageError

WRITTEN = ROOT / "tests" / "fixtures" / "layers" / "written.py"
CROSS = {"init": "16, 12, n_heads=2", "inputs": [f"{WRITTEN}:cross_inputs"]}
CACHED = {"init": "16, 4, 2", "inputs": ["2,6,16"]}


def bound(target, folder, family=None, **options):
    from harness.fuzzing.drafting.recorded.draft import bind_layer
    from harness.fuzzing.drafting.recorded.source import Source

    text, _ = bind_layer(Source(str(target), **options), family, folder)
    return write(folder / "binding.toml", text)


def notes_of(binding):
    return [line[2:] for line in binding.read_text().splitlines()[1:] if line.startswith("# ")]


def formula(binding, server):
    return statuses(fuzzed(binding, server, ["formula"], examples=5))["formula"]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "gpt",
            {"layer": "blocks[1]"},
            {
                "init": {
                    "config": {"new": "Config", "n_embd": "E", "n_head": "H", "n_layer": 2, "block_size": 20}
                },
                "options": {"causal": True, "max_positions": 20},
            },
        ),
        (
            "rotary_model",
            {"layer": "1"},
            {"options": {"rope": "interleaved", "base": 500.0, "chunks": "whole"}},
        ),
        ("rotary_layer", {}, {"sizes": {"E": 16, "D": 4, "Hkv": 2, "G": 2}}),
        ("Cached", CACHED, {"call": ["x:B,S,E", "past=cache"], "options": {"window": 10}}),
        ("Cross", CROSS, {"call": ["query:T,B,E", "keys:S,B,Dk", "mask=keep_mask:B,S"]}),
        ("transformer", {"layer": "layers.1.multihead_attn"}, {"target": "torch.nn:MultiheadAttention"}),
    ],
)
def test_a_right_layer_passes_with_no_edit(name, options, expected, tmp_path, warm):
    binding = bound(f"{WRITTEN}:{name}", tmp_path, **options)
    keys = tomllib.loads(binding.read_text())
    assert {key: keys[key] for key in expected} == expected
    assert formula(binding, warm) == "passed"


@pytest.mark.sweep(keep=2)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt_with_a_wrong_scale", {"layer": "blocks.1"}),
        ("unscaled", {}),
        ("TopLeft", CACHED),
        ("MaskIgnored", CROSS),
    ],
)
def test_a_fault_is_not_written_into_the_binding(name, options, tmp_path, warm):
    binding = bound(f"{WRITTEN}:{name}", tmp_path, **options)
    assert "did not give the formula's numbers" in binding.read_text()
    assert formula(binding, warm) == "failed"


def test_a_fault_that_the_formula_can_describe_is_left_to_confirm(tmp_path):
    keys = tomllib.loads(bound(f"{WRITTEN}:gpt_with_a_leak", tmp_path, layer="1").read_text())
    assert keys["confirm"] == ["It has no causal mask, where blocks.0, blocks.2 have a causal mask."]


def test_a_step_that_the_formula_lacks_leaves_the_laws(tmp_path):
    text = bound(f"{WRITTEN}:gated", tmp_path).read_text()
    assert "also has gate.weight, gate.bias" in text
    assert "parameters" not in tomllib.loads(text)


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3", "bloom", "gpt2", "t5", "deepseek_v3"])
def test_a_hugging_face_folder_is_bound_with_its_cache(kind, tmp_path):
    """A trial with other numbers than the formula's leaves a note. benchmarks/bind_layers.py fuzzes them."""
    pytest.importorskip("transformers")
    write(tmp_path / "config.json", json.dumps({"model_type": kind}))
    binding = bound(tmp_path, tmp_path, layer="0")
    assert ("=cache" in binding.read_text()) == (kind != "t5")
    assert "[parameters]" in binding.read_text()
    assert notes_of(binding) == ["A norm or a residual of the layer's own is left out, at `dense`."] * (
        kind == "bloom"
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (
            "gpt",
            {"layer": "blocks.7"},
            "no attention layer at `blocks.7`. Name one of these: blocks.0, blocks.1",
        ),
        ("gpt", {"layer": "blocks"}, "several attention layers"),
        ("gpt", {"family": "sdpa"}, "family is `mha` or `decode`"),
        ("no_attention", {}, "computes no attention"),
        ("Cached", {"inputs": ["2,6,16"]}, "missing a required argument: 'dim'. Give its arguments"),
        ("Cached", {"init": "open('x')"}, "--init takes plain values"),
        ("Cached", CACHED | {"inputs": ["2,6,5"]}, "on its example inputs"),
        ("Cached", CACHED | {"inputs": ["wide"]}, "--inputs takes a shape"),
    ],
)
def test_bad_input_is_refused_with_the_fix(name, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        bound(f"{WRITTEN}:{name}", tmp_path, **options)


def test_the_command_takes_a_function_with_no_arguments_for_one_that_makes_a_model(tmp_path):
    done = harness("bind", f"{WRITTEN}:gpt", "--out", tmp_path / "gpt.toml")
    assert done.returncode == 0, done.stderr
    assert "more than 20 tokens" in done.stderr
    keys = tomllib.loads((tmp_path / "gpt.toml").read_text())
    assert (tmp_path / keys["target"]).resolve() == WRITTEN.with_name("written.py:Causal")
    assert "confirm" not in keys


STYLES = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from scanned_models import *

class Checkpointed(GPT):
    def forward(self, ids):
        return checkpoint(super().forward, ids, use_reentrant=REENTRANT)

class Head(nn.Module):
    def __init__(this, width):
        super().__init__()
        this.qkv = nn.Linear(width, 24)

    def forward(this, x):
        return F.scaled_dot_product_attention(*this.qkv(x).chunk(3, -1), is_causal=True)

class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads, self.out = nn.ModuleList(Head(WIDTH) for _ in range(4)), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.out(torch.cat([head(x) for head in self.heads], -1))

def checkpointed():
    model = Checkpointed(("", ""))
    model.blocks[0].attn.fault = "changed, so that it is run in its model"
    return model

def masked_translator():
    class Masked(Translator):
        def forward(self, src, tgt, tgt_mask):
            return self.transformer(self.embed(src), self.embed(tgt), tgt_mask=tgt_mask)

    model = Masked()
    model.transformer.decoder.layers[0].multihead_attn.changed = 1
    return model, (torch.randint(9, (9, 2)), torch.randint(9, (6, 2)), torch.ones(6, 6).triu(1).bool())
"""


@pytest.mark.sweep(keep=3)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "check", "reentrant"),
    [
        ("checkpointed", {}, "gradients", False),
        ("checkpointed", {}, "gradients", True),
        ("slotted_gpt", {}, "formula", None),
        ("BufferedGPT", {}, "formula", None),
        ("masked_translator", {"layer": "layers.0.multihead_attn"}, "formula", None),
        ("Heads", {"inputs": ["2,6,32"]}, "row-independence", None),
        ("Head", {"init": "16", "inputs": ["2,6,16"]}, "formula", None),
    ],
)
def test_a_right_layer_is_not_accused_for_how_its_model_runs_it(
    name, options, check, reentrant, tmp_path, warm
):
    models = (ROOT / "tests" / "fixtures" / "scanned_models.py").read_text()
    code = STYLES.replace("from scanned_models import *", f"{models}\nREENTRANT = {reentrant}")
    binding = bound(f"{write(tmp_path / 'model.py', code)}:{name}", tmp_path, **options)
    assert statuses(fuzzed(binding, warm, [check], examples=10))[check] == "passed"
