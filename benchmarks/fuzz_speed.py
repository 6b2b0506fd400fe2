"""How long `harness fuzz` takes on small cases, beyond importing torch, and whether its memory is flat."""

import sys
import tempfile

from common import HARNESS, ROOT, compile_source, cost_of, measure_p, peak_memory_mb, timed, verdict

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
WITH_VARIANTS = {
    f"{file.stem} with three variants": ([file], 15)
    for file in sorted(ROOT.glob("benchmarks/variants/*.toml"))
}


def main(scratch):
    compile_source()
    print(f"P = {measure_p().wall:.2f} s; importing torch takes {cost_of(TORCH, 3).wall:.2f} s")
    met = []
    for family, (target, limit) in (TARGETS | WITH_VARIANTS).items():
        seconds, in_p = timed([HARNESS, "fuzz", *target, "--max-length", 0], 5, beyond=TORCH, cwd=scratch)
        met.append(verdict(f"{family}, {seconds.wall:.1f} s", in_p.wall, "P", at_most=limit))
    usual, tenfold = (
        peak_memory_mb([HARNESS, "fuzz", *ADDITIVE, "--examples", n], cwd=scratch) for n in (40, 400)
    )
    print(f"memory: {usual:.0f} MB at 40 examples, {tenfold:.0f} MB at 400")
    met.append(verdict("memory at ten times the examples", tenfold / usual, "times", at_most=1.1))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(folder))
