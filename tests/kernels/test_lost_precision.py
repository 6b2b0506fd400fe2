"""A gradient that is off in one row is a fault only if its error comes again."""

import pytest
from support import ROOT

from harness.properties.checks.real_sizes import real_sizes
from harness.properties.context import CheckContext, Violation
from harness.properties.inputs.large_cases import build_large
from harness.spec.ball import RADII_ALLOWED
from harness.spec.large_case import LargeRecipe

KERNEL = "tiles of 128 under autograd"
OPTIONS = {"scale": None, "softcap": 50.0, "causal": True, "align": "bottom_right", "window": None}
SIZES = {"B": 1, "Hkv": 1, "G": 1, "T": 65, "S": 1350, "D": 32, "Dv": 32}
RECIPE = LargeRecipe(SIZES, 2578540787, "float16", OPTIONS, regime="marked", gradients=True)


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import kernel_false_accusations

    return kernel_false_accusations


def worst_error(benchmark):
    ctx = CheckContext(runner := benchmark.runner_of(KERNEL))
    real_sizes.test(ctx, build_large(runner.formula, runner.capabilities, RECIPE))
    return ctx.compare.worst


def test_the_rounding_that_reaches_a_running_maximum_is_no_fault(benchmark):
    assert worst_error(benchmark) == RADII_ALLOWED  # which stands for anything beyond the allowance


def test_an_error_of_that_size_which_comes_again_is_one(benchmark, monkeypatch):
    right = benchmark.KERNELS[KERNEL]

    def wrong(q, k, *rest):
        k, gain = k.clone(), k.new_ones(k.shape[2], 1)
        gain[256] = 1.02
        if k.requires_grad:
            k.register_hook(lambda gradient: gradient * gain)
        return right(q, k, *rest)

    monkeypatch.setitem(benchmark.KERNELS, KERNEL, wrong)
    with pytest.raises(Violation, match=r"gradient of keys.* S=256"):
        worst_error(benchmark)
