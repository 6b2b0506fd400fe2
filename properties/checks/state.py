"""A call depends on its arguments and the parameters alone, and leaves its arguments as they were."""

from dataclasses import replace

from harness.properties.check import law
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import Violation
from harness.spec.case import Case, Mode
from harness.spec.precision import rounded
from harness.spec.signature import BATCH, MASK, SOURCE

_SMALL = Draw(shapes=SMALL_SHAPES, regimes=("unit",), least={"S": 2})
_WITH_GRADIENTS = replace(_SMALL, gradients="also")


@law(
    "deterministic",
    claim="The same input gives the same output.",
    why="Dropout that stays on outside training makes every evaluation noisy.",
    hint="Look for dropout or noise that does not ask whether the module is training.",
    draw=replace(_SMALL, shrink="nothing"),
    rests_on=("shapes",),
    trials=8,
)
def deterministic(trial: Trial, case: Case) -> None:
    first, second = (trial.without_nan(trial.run(case)) for _ in range(2))
    trial.same(case, first, second, "on a second run, ")


@law(
    "inputs-unmodified",
    claim="A call leaves its arguments as they were.",
    why="A decoder passes the same keys and mask at every step.",
    hint="Look for +=, item assignment, out= or a method that ends in _ on an argument or a view of one.",
    draw=replace(_SMALL, shapes=(*SMALL_SHAPES, "different"), rows="padded"),
    rests_on=("shapes",),
    trials=20,
)
def inputs_unmodified(trial: Trial, case: Case) -> None:
    trial.unchanged(trial.observe(case, Mode(watch=True)))


@law(
    "no-stale-state",
    claim="A module that has been called before gives the same as a new one, whatever has changed since.",
    why="Training calls one module again and again, with new weights and new batches.",
    hint="Look for anything that a call stores on the module and a later call reads.",
    draw=_WITH_GRADIENTS,
    after=("deterministic", "inputs-unmodified", "formula"),
    rests_on=("shapes",),
    trials=4,
)
def no_stale_state(trial: Trial, case: Case) -> None:
    steps = _one_change_at_a_time(trial, case)
    fresh = [trial.around(step, trial.without_nan(trial.run(step))) for _, step in steps]
    trial.run(case.forward_only())
    for (change, step), expected in zip(steps, fresh, strict=True):
        trial.close(
            expected, trial.without_nan(trial.run(step, Mode(reuse=True))), f"called again with {change}, "
        )


def _one_change_at_a_time(trial: Trial, case: Case) -> list[tuple[str, Case]]:
    signature, step = trial.signature, case.forward_only()
    steps = []
    if signature.parameters:
        halved = {name: step.arrays[name] / 2 for name in signature.parameters if name in step.arrays}
        step = replace(
            step.with_arrays({n: rounded(a, case.dtype) for n, a in halved.items()}), seed=case.seed // 2 + 1
        )
        steps.append(("new parameters", step))
    for name in (name for name in signature.inputs if name in trial.profile):
        step = step.with_arrays({name: -step.arrays[name]})
        steps.append((f"new {name}", step))
    if MASK in step.arrays:
        steps.append(("a new mask", step := step.with_arrays({MASK: step.arrays[MASK] | True})))
    for axis in (SOURCE, BATCH):
        longer = trial.theory.resized(step, trial.profile, axis, [*range(step.sizes[axis]), 0])
        if longer and not trial.theory.has_empty_row(longer):
            steps.append((f"a larger {axis}", step := longer))
    return steps + [("the first input and a backward pass", case)] * (2 if case.wants_gradients else 0)


@law(
    "overlapping-calls",
    claim="A second call disturbs neither the outputs nor the backward pass of the first.",
    why="A decoder makes all its steps before the one backward pass.",
    hint="Look for an output buffer that is reused, or for values that backward reads from the module.",
    draw=_WITH_GRADIENTS,
    after=("deterministic", "inputs-unmodified", "formula", "no-stale-state"),
    rests_on=("shapes",),
    trials=6,
)
def overlapping_calls(trial: Trial, case: Case) -> None:
    _same_in(trial, case, Mode(interrupted=True), "after a second call on other inputs, ")


@law(
    "grad-mode",
    claim="The outputs are the same with and without gradient recording.",
    why="Evaluation often takes a fast path that training never runs.",
    hint="Look for code that asks for requires_grad, the grad mode or `training`.",
    draw=replace(_SMALL, gradients="also"),
    needs=("autograd",),
    after=("deterministic", "formula"),
    rests_on=("shapes",),
    trials=8,
)
def grad_mode(trial: Trial, case: Case) -> None:
    plain = case.forward_only()
    expected = trial.around(plain, trial.without_nan(trial.run(case)))
    trial.close(
        expected, trial.without_nan(trial.run(plain, Mode(inference=True))), "without gradient recording, "
    )


@law(
    "non-contiguous",
    claim="Inputs and upstream gradients that are not contiguous give the same results.",
    why="Transposed and sliced tensors are what real models pass.",
    hint="Use reshape in place of view, and do not assume how an array lies in memory.",
    draw=replace(_WITH_GRADIENTS, variants=("rows", "all", "rows")),
    after=("deterministic", "formula"),
    rests_on=("shapes",),
    trials=24,
    grading="off",
)
def non_contiguous(trial: Trial, case: Case) -> None:
    try:
        _same_in(trial, case, Mode(strided=case.variant), "with strided tensors, ")
    except Violation as violation:
        # Fused kernels commonly refuse a last axis that is not dense, which is no wrong answer.
        violation.hazard |= case.variant == "all" and violation.problem is not None
        raise


def _same_in(trial: Trial, case: Case, mode: Mode, when: str) -> None:
    expected = trial.around(case, trial.without_nan(trial.run(case)))
    trial.close(expected, trial.without_nan(trial.run(case, mode)), when)
