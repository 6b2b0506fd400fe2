"""How long a default `harness fuzz` takes beyond importing torch, in P, and whether its memory is flat."""

import sys
import tempfile

from common import HARNESS, ROOT, cost_of, in_p, measure_p, peak_memory_mb, verdict

TORCH = [sys.executable, "-c", "import torch"]
ADDITIVE = [ROOT / "tests" / "fixtures" / "modules" / "plain.toml"]
TARGETS = {
    "additive": (ADDITIVE, 10),
    "luong": ([ROOT / "examples" / "luong.toml"], 15),
    "sdpa": (["torch.nn.functional:scaled_dot_product_attention", "--family", "sdpa"], 15),
    "mha": ([ROOT / "examples" / "torch_multihead_attention.toml"], 15),
    "rope": ([ROOT / "examples" / "rotary.toml"], 15),
    "decode": ([ROOT / "examples" / "sliding_cache.toml"], 15),
}

with tempfile.TemporaryDirectory() as scratch:
    print(f"P = {measure_p().wall:.2f} s; importing torch takes {cost_of(TORCH, 3).wall:.2f} s")
    met = []
    for family, (target, limit) in TARGETS.items():
        cost = in_p([HARNESS, "fuzz", *target], 5, beyond=TORCH, cwd=scratch)
        met.append(verdict(family, cost.wall, "P", at_most=limit))
    usual, tenfold = (
        peak_memory_mb([HARNESS, "fuzz", *ADDITIVE, "--examples", n], cwd=scratch) for n in (40, 400)
    )
    print(f"memory: {usual:.0f} MB at 40 examples, {tenfold:.0f} MB at 400")
    met.append(verdict("memory at ten times the examples", tenfold / usual, "times", at_most=1.1))
sys.exit(not all(met))
