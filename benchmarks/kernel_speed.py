"""What a bfloat16 `harness fuzz` of torch's CPU kernel costs outside the kernel, by default and at 40,960."""

import json
import sys
import tempfile
from pathlib import Path

from common import HARNESS, compile_source, cost_of, cpu_and_memory, measure_p, verdict

LONGER = 40_960
TIMED_KERNEL = """
import time
from pathlib import Path

import torch

LOG = Path(__file__).with_name("seconds").open("a", buffering=1)


def timed(function):
    def call(*arguments, **keywords):
        started = time.process_time()
        try:
            return function(*arguments, **keywords)
        finally:
            print(time.process_time() - started, file=LOG)

    return call


torch.Tensor.backward = timed(torch.Tensor.backward)
kernel = timed(torch.nn.functional.scaled_dot_product_attention)


def attend(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    return kernel(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
"""
FUZZ = [
    "fuzz",
    "kernel.py:attend",
    "--family",
    "sdpa",
    "--dtype",
    "bfloat16",
    "--seed",
    "1",
    "--json",
    "run.json",
]


def own_cost(folder, importing, *options):
    """CPU seconds outside the kernel and torch's import, and the peak memory of all processes, in MB."""
    (folder / "seconds").write_text("")
    total, memory = cpu_and_memory([HARNESS, *FUZZ, *options], cwd=folder)
    inside = sum(map(float, (folder / "seconds").read_text().split()))
    report = json.loads((folder / "run.json").read_text())
    if not report["passed"]:
        sys.exit(f"The right kernel failed: {report['checks']}")
    print(f"{' '.join(options) or 'default'}: {total:.1f} s, {inside:.1f} s in the kernel; {memory:.0f} MB")
    print("".join(f"  not tested: {line}\n" for line in report["not_tested"] if "longer" in line), end="")
    return total - inside - importing, memory


def main(folder):
    compile_source()
    (folder / "kernel.py").write_text(TIMED_KERNEL)
    p, importing = measure_p(3).cpu, cost_of([sys.executable, "-c", "import torch"], 3).cpu
    print(f"CPU time throughout. P = {p:.2f} s; importing torch takes {importing:.2f} s", flush=True)
    seconds, memory = own_cost(folder, importing)
    met = [
        verdict(f"own time, {seconds:.1f} s", seconds / p, "P", at_most=25),
        verdict("memory", memory / 1024, "GB", at_most=2),
    ]
    longer_seconds, longer_memory = own_cost(folder, importing, "--max-length", str(LONGER))
    met.append(verdict(f"own time at {LONGER}", longer_seconds / seconds, "times", at_most=10))
    met.append(verdict(f"memory at {LONGER}", longer_memory / memory, "times", at_most=10))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
