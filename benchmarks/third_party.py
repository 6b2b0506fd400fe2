"""Runs torch's own attention against the oracles, on ordinary input. Usage: third_party.py [sdpa|mha]"""

import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import msgspec
import torch
from common import ROOT
from torch.nn.attention import SDPBackend, sdpa_kernel

from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.torch_backend import TorchBackend
from harness.calling.call_spec import capabilities_of
from harness.calling.local_subject import LocalSubject
from harness.calling.parsing import parse_binding
from harness.calling.subject import ONE_CALL
from harness.fuzzing.target import read_target
from harness.properties.checks.gradients import gradients
from harness.properties.families import load_family
from harness.properties.inputs.drawing import draw_recipes
from harness.spec.ball import RADII_ALLOWED
from harness.spec.precision import JUDGED_AS

STRUCTURES = 1000
REFILLS = 10  # Hypothesis costs more than a case, so each structure gets this many sets of values and masks
SALT_STEP = 1_000_003


def scaled_dot_product_attention(*arrays, attn_mask, **options):
    """The flash backend refuses a mask of three axes, so that gets a fourth."""
    attn_mask = attn_mask[None] if attn_mask is not None and attn_mask.ndim == 3 else attn_mask
    return torch.nn.functional.scaled_dot_product_attention(*arrays, attn_mask, **options)


def measure(title, family, spec, namespace, backends, dtype_groups):
    """Compares every output and gradient. The dtypes of a group share their cases and answers."""
    capabilities, subject = (
        capabilities_of(spec, FRAMEWORKS["torch"]),
        LocalSubject(spec, TorchBackend(), namespace),
    )
    runs, failures, worst = Counter(), Counter(), Counter()
    for recipe in draw_recipes(family.builder, capabilities, gradients.inputs, STRUCTURES, "0 gradients"):
        for refill in range(REFILLS):
            for dtypes in dtype_groups:
                narrowest = msgspec.structs.replace(recipe, dtype=dtypes[-1])
                case = family.builder.build(capabilities, gradients.inputs, narrowest, refill * SALT_STEP)
                answers, keys = (
                    family.formula.oracle(case, JUDGED_AS[case.dtype]),
                    capabilities.result_keys(case),
                )
                for dtype in dtypes:
                    for backend, chosen in backends.items():
                        with chosen():
                            seen = subject.answer(replace(case, dtype=dtype), ONE_CALL).results
                        radii, name = max((answers[key].distance(seen[key]).max(), str(key)) for key in keys)
                        row = f"{title}{backend}, {dtype}"
                        runs[row] += 1
                        worst[row] = max(worst[row], radii)
                        if radii > RADII_ALLOWED:
                            failures[row] += 1
                            print(f"{row}: {name} is {radii:.2f} radii off, refill {refill} of {narrowest}")
    for row in sorted(runs):
        print(
            f"{row}: {failures[row]} failures in {runs[row]} cases, worst {worst[row]:.2f} radii", flush=True
        )
    return not failures


def sdpa():
    family = load_family("sdpa")
    # The flash backend takes only values that are as wide as the keys.
    binding = msgspec.structs.replace(
        family.convention("scaled_dot_product_attention", []), sizes={"Dv": "D"}
    )
    backends = {
        ", math": partial(sdpa_kernel, SDPBackend.MATH),
        ", flash": partial(sdpa_kernel, SDPBackend.FLASH_ATTENTION),
    }
    dtypes = [("float64", "float32"), ("bfloat16",)]
    return measure(
        "sdpa",
        family,
        parse_binding(binding, family.formula.signature),
        sys.modules[__name__],
        backends,
        dtypes,
    )


def mha():
    target = read_target(str(ROOT / "examples" / "torch_multihead_attention.toml"))
    return measure(
        "MultiheadAttention", target.family, target.spec, torch.nn, {"": nullcontext}, [("float32",)]
    )


if __name__ == "__main__":
    parts = {"sdpa": sdpa, "mha": mha}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}")
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
