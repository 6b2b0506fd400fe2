"""Everything learns, and by the right amount."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.context import CheckContext, Inconclusive
from harness.properties.inputs.recipe import SMALL, InputSpace
from harness.properties.labels import label
from harness.spec import Array, Case, Feature, Gradient

FINE_STEP, COARSE_STEP = 1e-6, 1e-3


@check(
    "gradients",
    claim="The gradient of every input and parameter equals the analytic one, through every output.",
    why="A detached tensor gives right outputs, and part of the model silently stops learning.",
    hint="Look for detach(), .data, numpy() or a rebuilt tensor between that array and the outputs.",
    inputs=InputSpace(gradients="yes"),
    needs=(Feature.GRADIENTS, Feature.ORACLE),
    explained_by=("formula", "inputs-unmodified"),
    trials=88,
    locates=True,
)
def gradients(ctx: CheckContext, case: Case) -> None:
    # A backward function that is written by hand has arguments of its own to leave alone.
    seen = ctx.observe(case, Forward(watch=Feature.AUTOGRAD not in ctx.capabilities))
    ctx.match_oracle(case, seen.results, ctx.capabilities.gradient_keys(case))
    ctx.compare.unchanged(seen)


@check(
    "finite-differences",
    claim="In float64, each gradient agrees with central differences of the code's own outputs.",
    why="It needs no oracle, so it checks the backward pass of whatever the forward pass computes.",
    hint=gradients.hint,
    inputs=replace(SMALL, gradients="yes", dtypes=("float64",), least={"S": 2}, shrink="sizes"),
    needs=(Feature.GRADIENTS, Feature.FLOAT64),
    explained_by=("gradients", "deterministic", "float64"),
    trials=3,
)
def finite_differences(ctx: CheckContext, case: Case) -> None:
    if not ctx.rules.graded and ctx.attempt(case.forward_only()).error:
        raise Inconclusive("the code did not run on a float64 input")
    seen = ctx.run(case)
    random = np.random.RandomState(case.seed)
    too_coarse = False
    for name in ctx.capabilities.differentiable:
        key, direction = Gradient(name), random.standard_normal(case.arrays[name].shape)
        claimed = float((ctx.signature.filled(case, key, seen) * direction).sum())
        fine = _slope(ctx, case, name, direction, FINE_STEP)
        scale = max(1.0, abs(fine))
        if abs(claimed - fine) <= 1e-6 * scale:
            continue
        # Float32 inside the code turns the fine step into noise. Then the two steps disagree.
        coarse = _slope(ctx, case, name, direction, COARSE_STEP)
        if abs(claimed - coarse) <= 1e-3 * scale + 10 * abs(fine - coarse):
            too_coarse = True
            continue
        ctx.run(case)
        if key not in seen:
            ctx.fail(
                f"no gradient reaches {label(ctx.capabilities, name)}, though the outputs depend on it", key
            )
        slopes = f"the slope is {coarse:.5g}, and {label(ctx.capabilities, key)} says {claimed:.5g}"
        ctx.fail(f"along a random direction {slopes}", key, got=seen[key])
    if too_coarse:
        raise Inconclusive("the outputs are noisy or lose float64 precision, so differences say nothing")


def _slope(ctx: CheckContext, case: Case, name: str, direction: Array, step: float) -> float:
    def loss(move: float) -> float:
        seen = ctx.run(case.forward_only().with_arrays({name: case.arrays[name] + move * direction}))
        return sum(float((seen[out] * case.upstream[out]).sum()) for out in case.upstream)

    return (loss(step) - loss(-step)) / (2 * step)
