"""Subtle faults in a tiled half-precision kernel, judged by allclose, by flash-attention's rule and by us."""

import argparse
import re
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from common import verdict
from tiled_kernel import BACKWARD, FAULTS, attend

from harness.calling.backends import FRAMEWORKS
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import read_target
from harness.reports.words import has_own_cause
from harness.sandbox.server import Server

DTYPES = ("bfloat16", "float16")
BINDING = """
family = "sdpa"
target = "{kernel}:attend"
call = ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D", "lengths:B",
        "causal", "window", "softcap", "{fault!r}"]
returns = ["context:B,H,T,D"]
options = {{ align = "bottom_right" }}
dtypes = ["{dtype}"]
"""
# The other two rules' normal inputs: T, S, D, key heads, group, real keys, causal, window, softcap.
# Each fault is at work in at least one, but for the clamp, which normal inputs never reach.
GRID = [
    (113, 203, 128, 2, 2, 203, True, None, None),
    (512, 512, 80, 1, 2, 512, False, 100, None),
    (1, 1339, 128, 2, 2, 1339, False, None, 30.0),
    (3, 1339, 64, 2, 2, 1339, True, 256, None),
    (600, 1100, 256, 1, 2, 1000, False, None, 30.0),
    (1023, 1100, 64, 2, 1, 1100, True, None, None),
    (1400, 1400, 128, 1, 1, 1400, True, 300, 30.0),
    (2051, 2051, 64, 1, 1, 2051, False, None, None),
    (4224, 4224, 64, 1, 1, 4224, True, None, None),
]


def plain(q, k, v, lengths, causal, window, softcap, dtype):
    """Ordinary attention, with each step's result and gradient rounded to `dtype`."""

    def kept(x):
        return x.to(dtype).float()

    q, k, v = (x.float().repeat_interleave(q.size(1) // x.size(1), 1) for x in (q, k, v))
    scores, source = kept(kept(q * q.size(3) ** -0.5) @ k.mT), k.size(2)
    scores = kept(softcap * kept(kept(scores / softcap).tanh())) if softcap else scores
    behind = torch.arange(source - q.size(2), source)[:, None] - torch.arange(source)
    keep = (
        (behind.abs() < (window or source))
        & ((behind >= 0) | (not causal))
        & (torch.arange(source) < lengths)
    )
    return kept(kept(scores.masked_fill(~keep, -torch.inf).softmax(-1)) @ v)


def results(function, arrays, *settings):
    """The context and the three gradients."""
    *leaves, fed = (x.detach().requires_grad_() for x in arrays)
    context = function(*leaves, *settings)
    return [
        x.detach().float() for x in (context, *torch.autograd.grad(context, leaves, fed.to(context.dtype)))
    ]


@cache
def trial(row, dtype):
    """The inputs, the settings, the float32 results, and the largest errors of plain code in the dtype."""
    queries, source, width, heads, group, real, *options = row
    random, dtype = torch.Generator().manual_seed(source), getattr(torch, dtype)
    shapes = [(heads * group, queries), (heads, source), (heads, source), (heads * group, queries)]
    arrays = [torch.randn(1, *shape, width, generator=random).to(dtype) for shape in shapes]
    settings = torch.tensor([real]), *options
    truths = results(plain, [x.float() for x in arrays], *settings, torch.float32)
    rough = results(plain, arrays, *settings, dtype)
    return arrays, settings, truths, [(a - b).abs().max() for a, b in zip(rough, truths, strict=True)]


@cache
def alarms(row, dtype, fault):
    """[results, 2]: whether allclose at 1e-2 fails each result, and whether flash-attention's rule does."""
    arrays, settings, truths, errors = trial(row, dtype)
    found = zip(results(attend, arrays, *settings, fault), truths, errors, (2, 3, 3, 3), strict=True)
    return ~torch.tensor(
        [
            [torch.allclose(got, truth, rtol=1e-2, atol=1e-2), (got - truth).abs().max() <= factor * error]
            for got, truth, error, factor in found
        ]
    )


def other_rules(fault, dtype):
    """Whether each fails the kernel. An alarm that the right kernel raises too does not catch a fault."""
    raised = torch.zeros(2, dtype=torch.bool)
    for row in GRID:
        if not raised.all():
            raised |= (alarms(row, dtype, fault) & ~(alarms(row, dtype, "right") & (fault != "right"))).any(0)
    return raised.tolist()


def ours(fault, dtype, seed, server, folder):
    """What the first failure says, if there is one.

    A check draws the same cases whichever others run, so each runs alone until one fails: real sizes first.
    """
    binding, kernel = folder / "kernel.toml", Path(__file__).with_name("tiled_kernel.py").resolve()
    binding.write_text(BINDING.format(kernel=kernel.as_posix(), fault=fault, dtype=dtype))
    target = read_target(str(binding))
    family = target.family
    stages = [replace(family, listed_checks=(), large_checks=(check,)) for check in family.large_checks]
    stages = stages[::-1] if fault in BACKWARD else stages
    for stage in (*stages, replace(family, large_checks=())):
        report = fuzz_target(replace(target, family=stage), FuzzSettings(seed=seed), warm=server)
        if not report.passed:
            first = next(c for c in report.checks if has_own_cause(c) and c.status != "hazard")
            return " ".join([f"{first.id}: {first.message}", *first.pitfalls])
    return ""


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("faults", nargs="*", help="by default all, and first `right`, the kernel with none")
parser.add_argument("--seed", type=int, default=1, help="the next one gives each fault the other dtype")
arguments = parser.parse_args()
rows, accused = [], []
with Server([FRAMEWORKS["torch"].backend]) as server, tempfile.TemporaryDirectory() as scratch:
    for name in arguments.faults or ["right", *FAULTS]:
        for dtype in (
            DTYPES if name == "right" else [DTYPES[([*FAULTS].index(name) + arguments.seed + 1) % 2]]
        ):
            others, said = other_rules(name, dtype), ours(name, dtype, arguments.seed, server, Path(scratch))
            is_located = name in FAULTS and bool(re.search(FAULTS[name][1], said, re.IGNORECASE))
            marks = zip(("allclose", "flash", "ours", "located"), (*others, said, is_located), strict=True)
            print(f"{name}, {dtype}: {', '.join(rule for rule, mark in marks if mark) or 'passes'}")
            print(f"    {said}\n" * bool(said), end="", flush=True)
            if name in FAULTS:
                rows.append((*others, bool(said), is_located))
            else:
                accused.append(bool(said))
met = [verdict("right kernels accused", sum(accused), "", at_most=0)] if accused else []
if rows:
    allclose, flash, caught, located = map(sum, zip(*rows, strict=True))
    print(f"Of {len(rows)} faults, allclose catches {allclose}, and flash-attention's rule {flash}.")
    met += [
        verdict(f"caught, {caught}", 100 * caught / len(rows), "%", at_least=95),
        verdict(
            "caught by another rule alone", sum((a or b) and not c for a, b, c, _ in rows), "", at_most=0
        ),
        verdict(f"named or located, {located}", 100 * located / len(rows), "%", at_least=70),
    ]
sys.exit(not all(met))
