"""Binds twelve public attention layers with `harness bind`, and runs `formula` on each binding as it is.

    python benchmarks/bind_layers.py [--way folder|model|layer] [--all-checks] [--keep DIR] [NAME ...]

A Hugging Face layer is given as a folder with its default config, as a tiny model, and by itself with example
inputs. x-transformers must be installed for its row.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import fuzzed, statuses, write

from harness.base.errors import UsageError
from harness.calling import SUBJECT_WORKER
from harness.fuzzing.drafting.recorded.draft import bind_layer
from harness.fuzzing.drafting.recorded.source import Source
from harness.sandbox.server import Server

DECODER = "model.layers.0.self_attn"
LAYERS = dict.fromkeys(["llama", "mistral", "qwen3", "gpt_oss", "deepseek_v3", "gemma2"], DECODER) | {
    "bert": "bert.encoder.layer.0.attention.self",
    "bloom": "transformer.h.0.self_attention",
    "t5": "encoder.block.0.layer.0.SelfAttention",
    "gpt2": "transformer.h.0.attn",
}
PLAIN = {
    "nn.MultiheadAttention": "torch.nn.MultiheadAttention(32, 4, batch_first=True), (x, x, x)",
    "x-transformers": "__import__('x_transformers').Attention(dim=32, heads=4, dim_head=8), (x,)",
}
WAYS = ("folder", "model", "layer")
MODEL = """
from functools import cache
from harness.scanning.target import load_target

@cache
def tiny():
    return load_target({folder!r}).model

def model():
    return type(tiny())(tiny().config)

def layer():
    import torch
    whole, calls = model().eval(), []
    own = whole.get_submodule({path!r})
    hook = own.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True)
    ids = torch.arange(5, 31).view(2, 13)
    more = {{"decoder_input_ids": ids}} if whole.config.is_encoder_decoder else {{}}
    with torch.no_grad():
        whole(ids, use_cache=False, **more)
    hook.remove()
    names = __import__("inspect").signature(own.forward).parameters
    return own, dict(zip(names, calls[0][0])) | calls[0][1]
"""


def source_of(name, way, home):
    if name in PLAIN:
        code = f"import torch\nx = torch.randn(2, 7, 32)\ndef make():\n    return {PLAIN[name]}\n"
        return Source(f"{write(home / 'plain.py', code)}:make")
    write(home / "config.json", json.dumps({"model_type": name}))
    if way == "folder":
        return Source(str(home), LAYERS.get(name))
    file = write(home / "built.py", MODEL.format(folder=str(home), path=LAYERS.get(name)))
    return Source(f"{file}:{way}", LAYERS.get(name) if way == "model" else None)


def outcome(name, way, home, server, all_checks):
    try:
        text, _ = bind_layer(source_of(name, way, home), None, home)
        report = fuzzed(
            write(home / f"{way}.toml", text), server, None if all_checks else ["formula"], seed=0
        )
    except UsageError as error:
        return False, str(error)
    write(home / f"{way}.txt", str(report))
    others = {
        check: status for check, status in statuses(report).items() if status not in ("passed", "skipped")
    }
    return statuses(report).get("formula") == "passed", f"{report.family} {others or ''}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*LAYERS, *PLAIN])
    parser.add_argument("--way", choices=WAYS, action="append")
    parser.add_argument("--all-checks", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the bindings and their reports")
    options = parser.parse_args()
    modules = [f"transformers.models.{name}.modeling_{name}" for name in options.names if name in LAYERS]
    met = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server([SUBJECT_WORKER, "harness.scanning.in_model", *modules]) as server,
    ):
        for way in options.way or WAYS:
            passes = 0
            for name in options.names:
                passed, remark = outcome(
                    name, way, (options.keep or Path(scratch)) / name, server, options.all_checks
                )
                passes += passed
                print(
                    f"{way:7}{name:23}{'passes' if passed else 'DOES NOT PASS':14}{remark}",
                    flush=True,
                )
            met.append(verdict(f"Given as a {way}", passes, "pass", at_least=len(options.names) - 2))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
