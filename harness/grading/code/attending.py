"""Tells faulty code from code that computes nothing: a constant, NaN, an echo, a plain average, a crash.

In attention, what a source position does to the results depends on the query or the scores' parameters. So
its content is changed with each of two queries and sets of those parameters, and the two effects must differ.
If the weights never change, as uniform ones do not, only a result that is right can show it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from harness.calling.call_spec import CallSpec
from harness.calling.subject import Subject, Verbatim
from harness.engine.runner import Runner
from harness.spec import MASK, PAIR_MASK, SOURCE, WEIGHTS, Array, Case, Feature, Key, Results, rounded
from harness.spec.block import Random
from harness.spec.formula import Formula
from harness.spec.precision import SINGLE

POSITIONS = 4  # that are tried; two must have an effect
LEAST_EFFECT = 1e-4  # relative to the results, and far above float32's rounding
REPEATS = 32  # for code whose results are noisy, as with dropout
STANDARD_ERRORS = 6


def is_attention(formula: Formula) -> bool:
    return "scores" in formula.signature.steps and formula.signature.outputs.keys() != {WEIGHTS}


def computes_something(runner: Runner, spec: CallSpec, cases: Sequence[Case]) -> bool:
    """Each case is also tried with nothing masked, since a fault may spoil every padded row.

    Some are tried with everything masked, which is what code that inverts its mask reads.
    """
    longer = [case for case in cases if case.sizes.get(SOURCE, 2) > 1]  # none, if there is no such axis
    usable = [case.forward_only() for case in longer or cases]
    unmasked = [case.with_arrays({MASK: case.arrays[MASK] | True}) for case in usable if MASK in case.arrays]
    masks = runner.capabilities.arrays & {MASK, PAIR_MASK} if is_attention(runner.formula) else set()
    inverted = [_all_masked(spec, case, masks) for case in usable[:4] if masks]
    shows_it = _attends_on if is_attention(runner.formula) else _responds_on
    return any(shows_it(runner, spec, case) for case in (*usable, *unmasked, *inverted))


def _all_masked(spec: CallSpec, case: Case, masks: Collection[str]) -> Case:
    shapes = {name: spec.signature.shape(name, case.sizes) for name in masks}
    shapes |= {
        name: (1,) * len(shape[1:]) + shape[-1:] for name, shape in shapes.items() if name == PAIR_MASK
    }
    return case.with_arrays({name: np.zeros(shape, bool) for name, shape in shapes.items()})


def _responds_on(runner: Runner, spec: CallSpec, case: Case) -> bool:
    """Whether a result is not all one number, is no input, and changes with the inputs, if there are any."""
    drawn = _redrawn(spec, case)
    if not runner.formula.admits(case.with_arrays(drawn), runner.capabilities):  # such as negative weights
        finished = runner.formula.finish(case.with_arrays(drawn), runner.capabilities, Random(0))
        drawn = {name: rounded(finished.arrays[name], case.dtype) for name in drawn}
    first, other = (_outputs(runner.subject, spec, each) for each in (case, case.with_arrays(drawn)))
    for block in runner.formula.blocks:
        if (verdict := block.shows_work(case, first)) is not None:
            return verdict
    return any(
        len(np.unique(array[~np.isnan(array.astype(float))])) > min(array.ndim, 1)
        and not any(np.array_equal(array, case.arrays[name]) for name in drawn)
        and not (drawn and np.array_equal(array, other.get(key, array), equal_nan=True))
        for key, array in first.items()
    )


def _attends_on(runner: Runner, spec: CallSpec, case: Case) -> bool:
    subject, source_axes = runner.subject, runner.formula.source_axes(case)
    first, again = (_outputs(subject, spec, case) for _ in range(2))
    if not first:
        return False
    if any(block.shows_work(case, first) for block in runner.formula.blocks):
        return True
    noisy = any(not np.array_equal(array, again.get(key, 0), equal_nan=True) for key, array in first.items())
    grid = _changed_cases(runner.formula, spec, case)
    runs = [[_outputs(subject, spec, each) for each in grid] for _ in range(REPEATS if noisy else 1)]
    effective = np.zeros(len(grid) // 4, bool)
    weights = first.get(WEIGHTS, np.zeros(0))
    is_fixed = weights.any() and all(np.array_equal(run.get(WEIGHTS, 0), weights) for run in runs[0])
    for key, array in first.items():
        if is_fixed and not _is_about_right(runner, case, key, array):
            continue
        if all(key in run and run[key].shape == array.shape for repeat in runs for run in repeat):
            stacked = np.array([[run[key] for run in repeat] for repeat in runs], float)
            differs = _effects_differ(stacked.reshape(len(runs), -1, 2, 2, *array.shape))
            along = [at for at, axis in enumerate(spec.signature.axes(key)[::-1], 1) if axis in source_axes]
            if along and array.shape[::-1][along[0] - 1 : along[0]] == (case.sizes[SOURCE],):
                for position, row in enumerate(differs):
                    # A score or an echo has an effect at its own position, with nothing normalised or read.
                    np.moveaxis(row, -along[0], 0)[position] = False
            effective |= differs.reshape(len(differs), -1).any(1)
    return int(effective.sum()) >= 2


def _redrawn(spec: CallSpec, case: Case) -> dict[str, Array]:
    signature, random = spec.signature, np.random.RandomState(0)
    given = [name for name in (*signature.inputs, *signature.parameters) if name in case.arrays]
    return {name: rounded(random.standard_normal(case.arrays[name].shape), case.dtype) for name in given}


def _changed_cases(formula: Formula, spec: CallSpec, case: Case) -> list[Case]:
    """For each position: the case, and the case with the rest changed; each without and with its change."""
    signature, drawn = spec.signature, _redrawn(spec, case)
    along = {n: axis for n in drawn for axis in formula.source_axes(case) if axis in signature.axes(n)}
    scores = formula.oracle(case, SINGLE)["scores"].value if signature.parameters.keys() & drawn else None

    def bears_on_scores(name: str) -> bool:
        if scores is None or name in signature.inputs:
            return True
        changed = formula.oracle(case.with_arrays({name: drawn[name]}), SINGLE)["scores"].value
        return not np.array_equal(changed, scores, equal_nan=True)

    rest = {name: drawn[name] for name in drawn if name not in along and bears_on_scores(name)}
    # In self-attention the queries are the other positions.
    has_query = bool(rest.keys() & signature.inputs.keys())
    other = replace(case.with_arrays(rest), seed=case.seed + 1)
    other = other if has_query else other.with_arrays({name: drawn[name] for name in along})

    def holding(base: Case, content: dict[str, Array], position: int) -> Case:
        here = np.arange(case.sizes[SOURCE]) == position
        at = {name: signature.spread(here, (axis,), signature.axes(name)) for name, axis in along.items()}
        return base.with_arrays({name: np.where(at[name], content[name], base.arrays[name]) for name in at})

    positions = range(min(POSITIONS, case.sizes[SOURCE]))
    contents = dict(case.arrays), drawn
    return [holding(base, content, s) for s in positions for base in (case, other) for content in contents]


def _effects_differ(results: Array) -> Array:
    """From [repeat, position, setting, content, ...] to [position, ...]. False where one is not finite."""
    with np.errstate(all="ignore"):
        effects = results[:, :, :, 1] - results[:, :, :, 0]
        difference = effects[:, :, 1] - effects[:, :, 0]
        least = LEAST_EFFECT * np.abs(results).max((0, 1, 2, 3))
        noise = STANDARD_ERRORS * difference.std(0) / len(results) ** 0.5
        differs: Array = np.abs(difference.mean(0)) > least + noise
    return differs


def _is_about_right(runner: Runner, case: Case, key: Key, got: Array) -> bool:
    if Feature.ORACLE not in runner.capabilities:
        return True  # it cannot be told
    ball = runner.expectation.truth(case).get(key)
    return ball is not None and ball.value.shape == got.shape and np.allclose(got, ball.value, 1e-2, 1e-3)


def _outputs(subject: Subject, spec: CallSpec, case: Case) -> Results:
    """Empty if the code raises. Results of the wrong shape are taken as they are."""
    seen = subject.run(case)
    if seen.error and seen.error.kind != "raised" and spec.contract:
        inputs = (e for e in spec.arrays if e.name in spec.signature.inputs and e.name in case.arrays)
        laid_out = {e.name: e.layout.to_theirs(case.arrays[e.name], case.sizes) for e in inputs}
        seen = subject.run(case.with_arrays(laid_out), Verbatim())
    return seen.results
