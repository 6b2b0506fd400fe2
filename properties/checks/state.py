"""A call depends on its arguments and the parameters alone, and leaves its arguments as they were."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation, without_nan
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec import BATCH, MASK, SOURCE, Case, Feature, rounded
from harness.spec.formula import Balls

MANY_RUNS = "many runs"  # the scenario of a case that is run RERUNS times
RERUNS = 20
_SMALL = replace(SMALL, least={"S": 2})
_WITH_GRADIENTS = replace(_SMALL, gradients="also")


@check(
    "deterministic",
    claim="The same input gives the same output.",
    why="Dropout that stays on outside training makes every evaluation noisy.",
    hint="Look for dropout or noise that does not ask whether the module is training.",
    inputs=replace(_SMALL, shrink="nothing"),
    trials=8,
)
def deterministic(ctx: CheckContext, case: Case) -> None:
    if case.scenario == MANY_RUNS:
        _run_many_times(ctx, case)
        return
    first, second = (without_nan(ctx.run(case)) for _ in range(2))
    ctx.same(case, first, second, "on a second run, ")


def _run_many_times(ctx: CheckContext, case: Case) -> None:
    """Runs differ at most as sums in another order do, which in half precision is far inside the bound."""
    if (seen := ctx.attempt(case)).error and (seen := ctx.attempt(case := case.forward_only())).error:
        raise NotApplicable
    first, expected = without_nan(seen.results), None
    for _ in range(RERUNS - 1):
        again = without_nan(ctx.run(case))
        if again.keys() == first.keys() and all(np.array_equal(first[key], again[key]) for key in first):
            continue
        expected = expected or _reordered(ctx.expect.rerun_bounds(case, first))
        ctx.compare.close(expected, again, "in one of many runs of the same input, as after a race, ")


def _reordered(bounds: Balls) -> Balls:
    """The terms of a sum that cancels, such as a gradient's, are as large as the other results."""
    typical = max(float(np.sqrt(np.mean(ball.value**2))) for ball in bounds.values())
    narrowed = dict(bounds)
    for key, ball in bounds.items():
        if ball.precision.storage:
            size = np.maximum(np.abs(ball.value).max(-1, keepdims=True), typical)
            narrowed[key] = replace(ball, radius=np.minimum(ball.radius, 4 * ball.precision.storage * size))
    return narrowed


@check(
    "inputs-unmodified",
    claim="A call leaves its arguments as they were.",
    why="A decoder passes the same keys and mask at every step.",
    hint="Look for +=, item assignment, out= or a method that ends in _ on an argument or a view of one.",
    inputs=replace(_SMALL, shapes=(*SMALL_SHAPES, "different"), rows="padded"),
    trials=20,
)
def inputs_unmodified(ctx: CheckContext, case: Case) -> None:
    ctx.compare.unchanged(ctx.observe(case, Forward(watch=True)))


@check(
    "no-stale-state",
    claim="A module that has been called before gives the same as a new one, whatever has changed since.",
    why="Training calls one module again and again, with new weights and new batches.",
    hint="Look for anything that a call stores on the module and a later call reads.",
    inputs=_WITH_GRADIENTS,
    explained_by=("deterministic", "inputs-unmodified", "formula"),
    trials=4,
    interleaved=False,
)
def no_stale_state(ctx: CheckContext, case: Case) -> None:
    steps = _one_change_at_a_time(ctx, case)
    fresh = [ctx.baseline(step) for _, step in steps]
    ctx.run(case.forward_only())
    for (change, step), expected in zip(steps, fresh, strict=True):
        ctx.rerun(expected, step, f"called again with {change}, ", Forward(reuse=True))


def _one_change_at_a_time(ctx: CheckContext, case: Case) -> list[tuple[str, Case]]:
    signature, step = ctx.signature, case.forward_only()
    steps = []
    if signature.layers or ctx.capabilities.arrays.intersection(signature.drawn):
        halved = {n: rounded(a / 2, case.dtype) for n, a in step.arrays.items() if n in signature.parameters}
        step = replace(step.with_arrays(halved), seed=case.seed // 2 + 1)
        steps.append(("new parameters", step))
    for name in (name for name in signature.inputs if name in ctx.capabilities.arrays):
        if ctx.formula.admits(negated := step.with_arrays({name: -step.arrays[name]}), ctx.capabilities):
            steps.append((f"new {name}", step := negated))
    if MASK in step.arrays:
        steps.append(("a new mask", step := step.with_arrays({MASK: step.arrays[MASK] | True})))
    for axis in (SOURCE, BATCH):
        longer = ctx.formula.resized(step, ctx.capabilities, axis, [*range(step.sizes[axis]), 0])
        if longer and not ctx.formula.has_empty_row(longer) and ctx.formula.alike(case, longer):
            steps.append((f"a larger {axis}", step := longer))
    return steps + [("the first input and a backward pass", case)] * (2 if case.upstream else 0)


@check(
    "overlapping-calls",
    claim="A second call disturbs neither the outputs nor the backward pass of the first.",
    why="A decoder makes all its steps before the one backward pass.",
    hint="Look for an output buffer that is reused, or for values that backward reads from the module.",
    inputs=_WITH_GRADIENTS,
    explained_by=("deterministic", "inputs-unmodified", "formula", "no-stale-state"),
    trials=6,
)
def overlapping_calls(ctx: CheckContext, case: Case) -> None:
    ctx.rerun(ctx.baseline(case), case, "after a second call on other inputs, ", Forward(interrupted=True))


@check(
    "grad-mode",
    claim="The outputs are the same with and without gradient recording.",
    why="Evaluation often takes a fast path that training never runs.",
    hint="Look for code that asks for requires_grad, the grad mode or `training`.",
    inputs=replace(_SMALL, gradients="also"),
    needs=(Feature.AUTOGRAD,),
    explained_by=("deterministic", "formula"),
    trials=8,
)
def grad_mode(ctx: CheckContext, case: Case) -> None:
    plain = case.forward_only()
    expected = ctx.expect.rerun_bounds(plain, without_nan(ctx.run(case)))
    ctx.rerun(expected, plain, "without gradient recording, ", Forward(inference=True))


@check(
    "non-contiguous",
    claim="Inputs and upstream gradients that are not contiguous give the same results.",
    why="Transposed and sliced tensors are what real models pass. A refusal is only a hazard.",
    hint="Use reshape in place of view, and do not assume how an array lies in memory.",
    inputs=replace(_WITH_GRADIENTS, scenarios=("rows", "all", "rows")),
    explained_by=("deterministic", "formula"),
    trials=24,
    grading="off",
)
def non_contiguous(ctx: CheckContext, case: Case) -> None:
    strided = Forward(strided="all" if case.scenario == "all" else "rows")
    expected = ctx.baseline(case)
    try:
        ctx.rerun(expected, case, "with strided tensors, ", strided)
    except Violation as violation:
        # `view` and fused kernels refuse some strides, which is no wrong answer.
        if violation.error and violation.error.kind == "raised":
            violation.hazard, violation.when, violation.hint = (
                True,
                "with strided tensors, ",
                non_contiguous.hint,
            )
        raise
