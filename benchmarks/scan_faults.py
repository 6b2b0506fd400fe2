"""Plants a fault in one layer of a Llama, a BERT, a T5, a ViT or a small GPT, and scans the model.

    python benchmarks/scan_faults.py [MODEL ...]

A fault counts as found if that layer fails, and every other passes.
"""

import sys
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
import transformers
from common import ROOT, verdict
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import harness

sys.path.insert(0, str(ROOT / "tests" / "fixtures"))
from scanned_models import GPT

SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
TEXT = SMALL | {"vocab_size": 100}


def attend(fault, module, q, k, v, mask, scaling, position_bias=None, **_):
    """Takes the place of transformers' attention function in the faulty layer."""
    groups = q.shape[1] // k.shape[1]
    k, v = (
        x.repeat(1, groups, 1, 1) if fault == "heads-tiled" else x.repeat_interleave(groups, 1)
        for x in (k, v)
    )
    k, v = {
        "keys-detached": (k.detach(), v),
        "keys-as-values": (k, k),
        "values-shifted": (k, v.roll(1, 2)),
    }.get(fault, (k, v))
    scale = {"wrong-scale": 2 * scaling, "scale-5-percent": 1.05 * scaling, "no-scale": 1}.get(fault, scaling)
    scores = q @ k.mT * scale + (0 if position_bias is None or fault == "no-bias" else position_bias)
    queries, keys = scores.shape[-2:]
    real = torch.ones(1, 1, 1, keys, dtype=torch.bool)
    if mask is not None and fault != "padding-ignored":
        real = mask[..., -1:, :] if mask.dtype == torch.bool else mask[..., -1:, :] == 0
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    ahead -= 0 if fault == "top-left" and queries > 1 else keys - queries
    seen = real[:1] if fault == "first-mask" else real
    if module.is_causal != (fault in ("not-causal", "made-causal")):
        seen = seen & (ahead <= (fault == "sees-next"))
    if fault == "window":
        seen = seen & (ahead.abs() < 6)
    if fault == "mask-after-softmax":
        weights = scores.softmax(-1) * seen
    else:
        hidden = 0 if fault == "masked-with-zero" else -1e9
        weights = scores.masked_fill(~seen, hidden).softmax(-2 if fault == "softmax-axis" else -1)
    mixed = F.dropout(weights, 0.1, fault == "dropout") @ v
    if fault == "rows-mixed":
        mixed = mixed + 0.01 * mixed.roll(1, 0)
    merged = mixed.transpose(1, 2)
    return (mixed.reshape(merged.shape) if fault == "merged-by-reshape" else merged).contiguous(), weights


ROTATIONS = {
    "no-rope": lambda cos, sin: (torch.ones_like(cos), torch.zeros_like(sin)),
    "rope-reversed": lambda cos, sin: (cos, -sin),
    "rope-twice": lambda cos, sin: (cos**2 - sin**2, 2 * sin * cos),
}


def plant(layer, fault):
    def forward(*args, **kwargs):
        if fault in ROTATIONS:
            kwargs["position_embeddings"] = ROTATIONS[fault](*kwargs["position_embeddings"])
        with patch.object(ALL_ATTENTION_FUNCTIONS, "get_interface", lambda *_: partial(attend, fault)):
            return own(*args, **kwargs)

    own, layer.forward = layer.forward, forward


def t5():
    config = transformers.T5Config(vocab_size=100, d_model=64, d_kv=16, d_ff=64, num_layers=3, num_heads=4)
    return transformers.T5ForConditionalGeneration(config)


MODELS = {
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**TEXT, num_key_value_heads=2)),
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**TEXT)),
    "t5": t5,
    "vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, image_size=64)),
    "gpt": GPT,
}
ANYWHERE = "wrong-scale softmax-axis dropout rows-mixed keys-detached merged-by-reshape"
PADDING = "padding-ignored first-mask mask-after-softmax"
# For each model, a layer and the faults to plant in it. "right" must pass.
PLANTED = [
    ("llama", "model.layers.1.self_attn", f"right {ANYWHERE} {PADDING} no-rope rope-reversed rope-twice"),
    ("llama", "model.layers.0.self_attn", "sees-next not-causal top-left heads-tiled no-rope"),
    ("llama", "model.layers.2.self_attn", "window scale-5-percent masked-with-zero keys-as-values"),
    ("bert", "bert.encoder.layer.1.attention.self", f"right {ANYWHERE} {PADDING}"),
    ("bert", "bert.encoder.layer.2.attention.self", "made-causal no-scale window values-shifted"),
    ("t5", "encoder.block.1.layer.0.SelfAttention", "right wrong-scale padding-ignored no-bias made-causal"),
    ("t5", "decoder.block.2.layer.0.SelfAttention", "right sees-next top-left dropout no-bias"),
    ("t5", "decoder.block.0.layer.1.EncDecAttention", f"right wrong-scale softmax-axis {PADDING}"),
    ("vit", "vit.layers.1.attention", f"right {ANYWHERE} made-causal no-scale keys-as-values"),
    ("gpt", "blocks.1.attn", "right no-scale scale-by-model no-rope rope-base sees-next not-causal top-left"),
    ("gpt", "blocks.2.attn", "positions-restart cache-reversed mask-ignored first-mask mask-replaces-causal"),
    ("gpt", "blocks.0.attn", "softmax-axis dropout rows-mixed keys-detached merged-by-reshape nan"),
]


def main(names):
    torch.set_num_threads(1)
    found, accused = [], 0
    for name, path, faults in (each for each in PLANTED if each[0] in names):
        for fault in faults.split():
            torch.manual_seed(0)
            layer = (model := MODELS[name]()).get_submodule(path)
            if name == "gpt":
                layer.fault = fault
            else:
                plant(layer, fault)
            report = harness.scan(model)
            marked = {each.name: each.status for each in report.layers if each.status in ("failed", "hazard")}
            is_right = marked == ({} if fault == "right" else {path: "failed"})
            found += [is_right] * (fault != "right")
            accused += fault == "right" and not (is_right and report.passed)
            checks = " ".join(each.id for each in report.checks if each.layers and not each.blocked_by)
            print(f"{name:6}{fault:22}{checks}", *([] if is_right else ["MISSED", marked]), flush=True)
    print(f"{sum(found)} of {len(found)} faults were found at their layer and no other")
    met = verdict("Found", 100 * sum(found) / len(found), "%", at_least=95)
    return not (verdict("Right models accused", accused, "", at_most=0) and met)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
