"""Runs right half-precision kernels on fresh large cases, and reports how near each came to being accused."""

import argparse
import secrets
import sys
import warnings
from collections import Counter, defaultdict
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
from msgspec.structs import replace
from right_kernels import FORWARD_ONLY, KERNELS, WITHOUT_SOFTCAP, with_options

from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.torch_backend import TorchBackend
from harness.calling.binding import Binding
from harness.calling.call_spec import capabilities_of
from harness.calling.local_subject import LocalSubject
from harness.calling.parsing import parse_binding
from harness.engine.runner import Runner
from harness.properties.checks.real_sizes import real_sizes
from harness.properties.context import CheckContext, Rules, Violation
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.large_cases import build_large
from harness.properties.inputs.large_recipes import large_recipes
from harness.spec import HALF_DTYPES
from harness.spec.ball import RADII_ALLOWED
from harness.spec.families.sdpa import FORMULA

ARRAYS = ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,Dv", "torch_mask:B,H,T,S"]
LONG = 1024


def runner_of(name):
    options = ["causal", "window", "align", "scale", *(() if name in WITHOUT_SOFTCAP else ["softcap"])]
    binding = Binding("attend", ARRAYS + options, returns=["context:B,H,T,Dv"])
    spec = parse_binding(binding, FORMULA.signature)
    subject = LocalSubject(spec, TorchBackend(), SimpleNamespace(attend=with_options(KERNELS[name])))
    return Runner.bounded(OracleCache(FORMULA), capabilities_of(spec, FRAMEWORKS["torch"]), subject, Rules())


def recipes(capabilities, seed, is_long):
    """A fuzz run's own, with one row and at most two heads to keep them cheap."""
    for number in count():
        longest = (
            (4200 if number % 12 == 1 else 1100 + number % 7 * 50) if is_long else 66 + number * 37 % 200
        )
        drawn = large_recipes(FORMULA, capabilities, HALF_DTYPES[number % 2], longest, 3, f"{seed} {number}")
        kept = [
            recipe for recipe in drawn if not is_long or max(recipe.sizes.values()) > longest // LONG * LONG
        ]
        for at in np.random.RandomState(number).permutation(len(kept))[:3]:
            sizes = kept[at].sizes
            groups = 1 if is_long and sizes["T"] > 100 else min(sizes["G"], 2)
            yield replace(kept[at], sizes=sizes | {"B": 1, "Hkv": 1, "G": groups})


def main(cases, seed, only):
    warnings.filterwarnings("ignore", "flex_attention called without")
    print(f"seed {seed}", flush=True)
    accused, tally = 0, Counter()
    for name in (names := [name for name in KERNELS if only in name]):
        runner, each = runner_of(name), -(-cases // len(names))
        shares, figures = [], defaultdict(list)
        for is_long, wanted in ((False, each - -(-each // 10)), (True, -(-each // 10))):
            for recipe in islice(recipes(runner.capabilities, f"{seed} {name} {is_long}", is_long), wanted):
                recipe = replace(recipe, gradients=name not in FORWARD_ONLY and recipe.seed % 3 > 0)
                case, ctx = build_large(FORMULA, runner.capabilities, recipe), CheckContext(runner)
                try:
                    real_sizes.test(ctx, case)
                except Violation as violation:
                    accused += 1
                    print(f"ACCUSED {name}: {violation.message}\n  {recipe}", flush=True)
                tally.update(coarse=ctx.compare.worst == RADII_ALLOWED)
                shares.append((ctx.compare.worst / RADII_ALLOWED, recipe))
                for _, is_gradient, figure in ctx.compare.precision:
                    figures[is_gradient].append(figure)
                length = max(case.sizes["T"], case.sizes["S"])
                tally.update(cases=1, long=length > LONG, longest=length > 4096, gradients=recipe.gradients)
        worst, recipe = max(shares, key=lambda pair: pair[0])
        errors = " and ".join(f"{np.median(found):.2f}" for found in figures.values())
        print(
            f"{name}: at most {worst:.2f} of the allowance; {errors} times a right kernel's error", flush=True
        )
        print(f"  {recipe}" * (worst > 0.8), end="\n" * (worst > 0.8))
    print(
        f"{accused} accusations in {tally['cases']} cases: {tally['long']} past {LONG} tokens, "
        f"{tally['longest']} past 4096, {tally['gradients']} with gradients. "
        f"{tally['coarse']} were beyond the allowance, and put down to lost precision"
    )
    return not accused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000, help="a tenth of them are long")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--only", default="", help="the kernels with this in their names")
    sys.exit(not main(**vars(parser.parse_args())))
