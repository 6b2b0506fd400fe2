"""A layer's formula is read right, and a fault in it is laid at that layer and no other."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from harness.scanning.formulas import check_formulas
from harness.scanning.recording import record

B, T, H, KV, D = 2, 11, 4, 2, 8
HEADS = torch.tensor([1.0, 1, 0, 1])[:, None, None]
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def rotated(x, base=1000.0, start=0, interleaved=False):
    angles = torch.arange(start, start + x.shape[-2])[:, None] * base ** -(torch.arange(0, D, 2) / D)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    parts = a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()
    return torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)


class Attention(nn.Module):
    def __init__(self, spelling, fault=""):
        super().__init__()
        self.spelling, self.fault, self.window = spelling, fault, 4
        self.qkv, self.out = nn.Linear(H * D, (H + 2 * KV) * D), nn.Linear(H * D, H * D)
        self.q_norm, self.k_norm = nn.RMSNorm(D), nn.RMSNorm(D)

    def forward(self, x):
        fault = self.fault
        qkv = F.linear(x, self.qkv.weight, None if fault == "bias lost" else self.qkv.bias)
        q, k, v = qkv.split([H * D, KV * D, KV * D], -1)
        q = x if fault == "q not projected" else q
        q, k, v = (self.split(each) for each in (q, *((v, k) if fault == "k for v" else (k, v))))
        q, k = (q, k) if fault == "no norm" else (self.q_norm(q), self.k_norm(k))
        turn = {"base": {"base": 100.0}, "layout": {"interleaved": True}}.get(fault, {})
        q = q if fault == "no rope" else rotated(q, start=int(fault == "q shifted"), **turn)
        k = k if fault in ("no rope", "k not rotated") else rotated(k, **turn)
        v = rotated(v) if fault == "v rotated" else v
        k, v = (a.repeat(1, 2, 1, 1) if fault == "tiled" else a.repeat_interleave(2, 1) for a in (k, v))
        q = {"clipped": q.clamp(-1, 1), "one head's scale": q * (1 + HEADS)}.get(fault, q)
        heads = v if fault == "no attention" else self.attend(q, k, v)
        heads = {
            "heads flipped": heads.flip(1),
            "output halved": heads / 2,
            "head dropped": heads * HEADS,
        }.get(fault, heads)
        merged = (heads if fault == "merge" else heads.transpose(1, 2)).reshape(x.shape)
        if fault in ("negated", "projected twice"):
            return -self.out(merged) if fault == "negated" else self.out(self.out(merged))
        if fault == "transposed":
            return merged @ self.out.weight + self.out.bias
        return merged if fault == "no output projection" else self.out(merged)

    def split(self, x):
        return x.reshape(B, -1, T, D) if self.fault == "split" else x.view(B, T, -1, D).transpose(1, 2)

    def attend(self, q, k, v):
        fault = self.fault
        scale = {"no scale": 1.0, "scale": 1.1 * D**-0.5}.get(fault, D**-0.5)
        window = self.window + {"window wide": 1, "window narrow": -1, "no window": T}.get(fault, 0)

        def reads(b, h, i, j):
            return (j <= i + int(fault == "sees next")) & (i - j < window)

        def modified(score, b, h, i, j):
            score = score if fault == "no softcap" else 20 * torch.tanh(score / 20)
            return score if fault == "no alibi" else score - (i - j) / 4 ** (h + 1)

        h, i, j = torch.arange(H)[:, None, None], torch.arange(T)[:, None], torch.arange(T)
        if self.spelling == "flex":
            return flex_attention(q, k, v, modified, create_block_mask(reads, None, None, T, T, "cpu"), scale)
        if self.spelling == "sdpa":
            bias = modified(torch.zeros(()), 0, h, i, j).masked_fill(~reads(0, h, i, j), -torch.inf)
            return F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
        scores = (
            torch.einsum("bhid,bhjd->bhij", q * scale, k) if self.spelling == "einsum" else q @ k.mT * scale
        )
        scores = modified(scores, 0, h, i, j).masked_fill(~reads(0, h, i, j), -torch.inf)
        weights = scores.softmax(-2 if fault == "over queries" else -1)
        return {"twice": weights.softmax(-1), "no softmax": scores.nan_to_num(neginf=0)}.get(
            fault, weights
        ) @ v


class Stack(nn.ModuleList):
    def forward(self, x):
        for layer in self:
            x = x + layer(x)
        return x


def verdicts_of(*layers):
    return check_formulas(record(Stack(layers), torch.randn(B, T, H * D)))


def failures(verdicts):
    return {
        v.layer: [d.pitfall or d.trait for d in v.deviations if d.failed] for v in verdicts if v.deviations
    }


@pytest.mark.parametrize("spelling", ["matmul", "einsum", "sdpa", "flex"])
def test_the_line_names_each_block_however_it_is_spelled(spelling):
    verdicts = verdicts_of(*(Attention(spelling) for _ in range(2)))
    line = "causal, 4 heads over 2, scale 1/sqrt(8), window 4, QK-norm, RoPE half, base 1000, ALiBi"
    assert [each.line for each in verdicts] == [line + ", softcap 20" * (spelling != "sdpa")] * 2
    assert failures(verdicts) == {}


NAMED = {
    "no scale": "no-scale",
    "scale": "scale",
    "no rope": "rope-left-out",
    "k not rotated": "rope-on-one-side",
    "q shifted": "positions-off-by-one",
    "base": "RoPE",
    "layout": "layout-ignored",
    "v rotated": "values-rotated",
    "window wide": "window-too-wide",
    "window narrow": "mask",
    "no window": "window-ignored",
    "sees next": "causality",
    "tiled": "kv-heads-tiled",
    "split": "heads-split-by-reshape",
    "merge": "heads-merged-by-reshape",
    "heads flipped": "merge",
    "output halved": "output scale",
    "no output projection": "no-output-projection",
    "k for v": "qkv-order",
    "bias lost": "projection biases",
    "no norm": "QK-norm",
    "no alibi": "bias",
    "q not projected": "projection-skipped",
    "negated": "output scale",
    "projected twice": "output projection",
    "no attention": "weights",
    "transposed": "weight-not-transposed",
    **dict.fromkeys(["head dropped", "clipped", "one head's scale"], "further steps"),
}
EAGER = {"no softcap": "softcap", "over queries": "softmax-over-queries", "twice": "softmax-twice"}
EAGER |= {"no softmax": "softmax-missing"}


@pytest.mark.parametrize(
    ("spelling", "fault"),
    [
        *(("matmul", fault) for fault in NAMED | EAGER),
        *(
            (spelling, fault)
            for spelling in ("einsum", "sdpa")
            for fault in ("scale", "window wide", "tiled")
        ),
        *(("flex", fault) for fault in ("no softcap", "no alibi")),
    ],
)
def test_with_no_config_a_fault_fails_against_the_other_layers(spelling, fault):
    found = failures(verdicts_of(*(Attention(spelling, each) for each in ("", fault, ""))))
    assert list(found) == ["1"]
    assert (NAMED | EAGER)[fault] in found["1"]


def test_with_no_config_only_what_no_convention_excuses_fails_in_every_layer():
    assert failures(verdicts_of(Attention("sdpa", "tiled"))) == {"0": []}
    assert failures(verdicts_of(Attention("sdpa", "merge"))) == {"0": ["heads-merged-by-reshape"]}


@pytest.mark.parametrize(("fault", "setting"), [("no window", "is_global"), ("no rope", "nope")])
def test_a_layer_that_says_that_it_is_of_another_kind_is_a_hazard_at_most(fault, setting):
    odd = Attention("sdpa", fault)
    setattr(odd, setting, True)
    assert failures(verdicts_of(Attention("sdpa"), odd, Attention("sdpa"))) == {"1": []}


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_half_precision_raises_no_alarm():
    model = Stack(Attention("matmul") for _ in range(3))
    with torch.autocast("cpu", torch.bfloat16):
        recording = record(model, torch.randn(B, T, H * D))
    assert failures(check_formulas(recording)) == {}


SIZES = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": H}
GROUPED = SIZES | {"num_key_value_heads": KV, "head_dim": D}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 500.0, "original_max_position_embeddings": 8}
CONFIGS = {
    "llama": GROUPED | {"attention_bias": True},
    "qwen3": GROUPED | {"rope_parameters": YARN, "max_position_embeddings": 32},
    "gemma2": GROUPED | {"sliding_window": 4, "query_pre_attn_scalar": 25},
    "gpt_neo": {"hidden_size": 32, "num_heads": H, "num_layers": 2, "attention_types": [[["global"], 2]]},
    "bert": SIZES,
    "t5": {"d_model": 32, "d_kv": D, "d_ff": 16, "num_heads": H, "num_layers": 3},
}


def built(kind):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(kind, vocab_size=20, **CONFIGS[kind])
    return transformers.AutoModel.from_config(config, attn_implementation="eager").eval()


def recorded(model):
    ids = torch.randint(3, 20, (B, T))
    more = {"decoder_input_ids": ids[:, :7]} if model.config.is_encoder_decoder else {}
    return record(model, ids, use_cache=False, **more)


@pytest.mark.parametrize(
    ("kind", "line", "hazards"),
    [
        ("gemma2", "causal, 4 heads over 2, scale 0.2, window 4, RoPE half, base 10000, softcap 50", 0),
        ("qwen3", "causal, 4 heads over 2, scale 0.4584, QK-norm, RoPE half, base 500, yarn", 0),
        ("t5", "bidirectional, 4 heads, scale 1, relative bias", 0),
        ("gpt_neo", "causal, 4 heads, scale 1", 2),
    ],
)
def test_a_right_model_agrees_with_its_config(kind, line, hazards):
    verdicts = check_formulas(recorded(built(kind)))
    assert verdicts[0].line == line
    assert list(failures(verdicts).values()) == [[]] * hazards


def wider(mask):
    return torch.maximum(mask, F.pad(mask[..., 1:], (0, 1), value=-1e30))


def tiled(x):
    return x.repeat(1, H // KV, 1, 1)


# Each edits the layer, or the arguments with which it calls the library's attention function.
EDITS = {
    "scale": lambda a: {"scaling": 0.7},
    "softcap": lambda a: {"softcap": None},
    "window-too-wide": lambda a: {"attention_mask": wider(a["attention_mask"])},
    "kv-heads-tiled": lambda a: {"key": tiled(a["key"]), "value": tiled(a["value"])},
    "RoPE": lambda a: {"query": rotated(a["query"]), "key": rotated(a["key"])},
    "bias": lambda a: {"position_bias": None},
}


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        *((kind, "scale") for kind in ("llama", "qwen3", "gemma2", "bert", "t5")),
        *(("llama", fault) for fault in ("kv-heads-tiled", "RoPE", "rope-left-out", "bias-lost")),
        *(("gemma2", fault) for fault in ("softcap", "window-too-wide")),
        ("t5", "bias"),
    ],
)
def test_a_fault_fails_against_the_config_in_one_layer_or_in_all(kind, fault, everywhere, monkeypatch):
    model = built(kind)
    names = [name for name in recorded(model).layers if "EncDec" not in name]
    names = [name for name in names if "window" not in fault or model.get_submodule(name).sliding_window]
    faulty = names if everywhere else names[-1:]
    code = sys.modules[type(model).__module__]
    right = code.eager_attention_forward

    def attend(module, query, key, value, attention_mask, **named):
        named |= {"query": query, "key": key, "value": value, "attention_mask": attention_mask}
        is_faulty = fault in EDITS and module in map(model.get_submodule, faulty)
        return right(module, **named | (EDITS[fault](named) if is_faulty else {}))

    def unrotated(_, args, named):
        cos, sin = named["position_embeddings"]
        return args, named | {"position_embeddings": (torch.ones_like(cos), torch.zeros_like(sin))}

    monkeypatch.setattr(code, "eager_attention_forward", attend)
    for layer in map(model.get_submodule, faulty):
        if fault == "kv-heads-tiled":
            layer.num_key_value_groups = 1
        elif fault == "rope-left-out":
            layer.register_forward_pre_hook(unrotated, with_kwargs=True)
        elif fault == "bias-lost":
            layer.v_proj.forward = lambda x, weight=layer.v_proj.weight: F.linear(x, weight)
    assert failures(check_formulas(recorded(model))) == {name: [fault] for name in faulty}
