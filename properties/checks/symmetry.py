"""Changes to the input that must move the output in a known way, or not at all."""

from functools import partial

import numpy as np

from harness.properties.check import law
from harness.properties.context import Trial
from harness.properties.violation import NotApplicable
from harness.spec.ball import Ball
from harness.spec.case import Case
from harness.spec.signature import BATCH, MASK, SOURCE


def taken(trial: Trial, case: Case, balls: dict[str, Ball], axis: str, at: list[int]) -> dict[str, Ball]:
    """Results, indexed as `Signature.take` indexes a case."""
    take = partial(trial.signature.take_array, sizes=case.sizes, axis=axis, at=np.array(at))
    return {name: ball.moved(partial(take, name)) for name, ball in balls.items()}


def shuffled(case: Case, count: int) -> list[int]:
    """An order of `count` things that is not the given one."""
    if count < 2:
        raise NotApplicable
    order: list[int] = np.random.RandomState(case.seed).random_sample(count).argsort().tolist()
    return order if order != sorted(order) else order[::-1]


@law(
    "permutation",
    claim="Reordering the source reorders the weights with it, and changes nothing else.",
    why="Attention knows nothing of order. That must come from the encoder.",
    hint="Look for code that takes the mask to be a prefix, or that treats some position specially.",
    after=("deterministic", "masked-weights", "formula"),
    rests_on=("shapes",),
    trials=33,
)
def permutation(trial: Trial, case: Case) -> None:
    source = case.sizes[SOURCE]
    movable = (
        source if "holes" in trial.profile or MASK not in case.arrays else case.arrays[MASK].sum(-1).min()
    )
    order = shuffled(case, movable) + list(range(movable, source))
    expected, moved = trial.around(case, trial.run(case)), case
    for axis in trial.theory.source_axes(case):
        expected, moved = taken(trial, case, expected, axis, order), trial.signature.take(moved, axis, order)
    trial.close(
        expected, trial.run(moved), f"against the same source in the order {np.argsort(order)[:8].tolist()}, "
    )


@law(
    "row-independence",
    claim="A row gives the same alone as in a batch.",
    why="Otherwise a sentence's result depends on what it was batched with.",
    hint="Check the axis of each softmax, sum and maximum, and how the mask is broadcast or reshaped.",
    after=("deterministic", "masked-weights", "formula"),
    rests_on=("shapes",),
    trials=33,
)
def row_independence(trial: Trial, case: Case) -> None:
    row = case.seed % case.sizes[BATCH]
    alone = trial.theory.resized(case, trial.profile, BATCH, [row])
    if alone is None or case.sizes[BATCH] == 1:
        raise NotApplicable
    by_itself = trial.around(alone, trial.run(alone))
    seen = trial.run(case)
    expected = trial.around(case, trial.without_nan(seen))
    for name, ball in expected.items():
        ball.value[row] = by_itself[name].value[0]
    trial.close(expected, seen, f"against row {row} alone, ")


@law(
    "wider-padding",
    claim="More padding changes nothing.",
    why="The same sentence is padded differently in each batch.",
    hint="Look for a use of the padded length S where the real length belongs.",
    needs=(MASK,),
    after=("deterministic", "masked-weights", "formula", "padding-content"),
    trials=22,
)
def wider_padding(trial: Trial, case: Case) -> None:
    source, extra = case.sizes[SOURCE], 1 + case.seed % 5
    wider = trial.theory.resized(case, trial.profile, SOURCE, [*range(source), *[0] * extra])
    if wider is None:
        raise NotApplicable
    wider = wider.with_arrays({MASK: wider.arrays[MASK] & (np.arange(source + extra) < source)})
    if trial.theory.has_empty_row(wider) or not trial.theory.admits(wider, trial.profile):
        raise NotApplicable
    readable = trial.theory.readable(case)
    if (trial.theory.readable(wider)[tuple(map(slice, readable.shape))] != readable).any():
        raise NotApplicable  # causality that is aligned to the last position moves with it
    narrow = trial.run(case)
    seen = trial.run(wider)
    expected = trial.around(wider, trial.without_nan(seen))
    for name, ball in expected.items():
        ball.value[tuple(slice(size) for size in narrow[name].shape)] = narrow[name]
    trial.close(expected, seen, f"against the same input without its last {extra} padded position(s), ")
