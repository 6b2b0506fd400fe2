"""Tells faulty attention from code that computes none: a constant, NaN, an echo, a plain average, a crash.

In attention, what a source position does to the results depends on the query or the parameters. So its
content is changed with each of two queries and sets of parameters, and the two effects must differ.
If the weights never change, as uniform ones do not, only a result that is right can show it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from harness.calling.call_spec import CallSpec
from harness.calling.subject import Subject, Verbatim
from harness.spec import MASK, SOURCE, WEIGHTS, Array, Case, Key, Results, rounded

POSITIONS = 4  # that are tried; two must have an effect
LEAST_EFFECT = 1e-4  # relative to the results, and far above float32's rounding
REPEATS = 32  # for code whose results are noisy, as with dropout
STANDARD_ERRORS = 6


IsRight = Callable[[Case, Key, Array], bool]


def attends(subject: Subject, spec: CallSpec, cases: Sequence[Case], is_right: IsRight) -> bool:
    """Each case is also tried with nothing masked, since a fault may spoil every padded row."""
    usable = [case.forward_only() for case in cases if case.sizes[SOURCE] > 1]
    unmasked = [case.with_arrays({MASK: case.arrays[MASK] | True}) for case in usable if MASK in case.arrays]
    return any(_attends_on(subject, spec, case, is_right) for case in (*usable, *unmasked))


def _attends_on(subject: Subject, spec: CallSpec, case: Case, is_right: IsRight) -> bool:
    first, again = (_outputs(subject, spec, case) for _ in range(2))
    if not first:
        return False
    noisy = any(not np.array_equal(array, again.get(key, 0), equal_nan=True) for key, array in first.items())
    grid = _changed_cases(spec, case)
    runs = [[_outputs(subject, spec, each) for each in grid] for _ in range(REPEATS if noisy else 1)]
    effective = np.zeros(len(grid) // 2 - 1, bool)
    weights = first.get(WEIGHTS, np.zeros(0))
    is_fixed = weights.any() and all(np.array_equal(run.get(WEIGHTS, 0), weights) for run in runs[0])
    for key, array in first.items():
        if is_fixed and not is_right(case, key, array):
            continue
        if all(key in run and run[key].shape == array.shape for repeat in runs for run in repeat):
            stacked = np.array([[run[key] for run in repeat] for repeat in runs], float)
            differs = _effects_differ(stacked.reshape(len(runs), 2, -1, *array.shape))
            if key == WEIGHTS and array.shape[-1:] == (case.sizes[SOURCE],):
                for position, row in enumerate(differs):
                    row[..., position] = False  # a score has that effect too, with nothing normalised or read
            effective |= differs.reshape(len(differs), -1).any(1)
    return int(effective.sum()) >= 2


def _changed_cases(spec: CallSpec, case: Case) -> list[Case]:
    """The case and its copies with one source position changed; then all those with the rest changed."""
    signature, random = spec.signature, np.random.RandomState(0)
    given = [name for name in (*signature.inputs, *signature.parameters) if name in case.arrays]
    sources = [name for name in given if SOURCE in signature.axes(name)]
    drawn = {name: rounded(random.standard_normal(case.arrays[name].shape), case.dtype) for name in given}

    def moved(name: str, position: int) -> Array:
        at = signature.spread(np.arange(case.sizes[SOURCE]) == position, (SOURCE,), signature.axes(name))
        return np.where(at, drawn[name], case.arrays[name])

    positions = range(min(POSITIONS, case.sizes[SOURCE]))
    row = [case, *(case.with_arrays({name: moved(name, s) for name in sources}) for s in positions)]
    rest = {name: drawn[name] for name in given if name not in sources}
    return row + [replace(each.with_arrays(rest), seed=case.seed + 1) for each in row]


def _effects_differ(results: Array) -> Array:
    """From [repeat, setting, 1 + position, ...] to [position, ...]. False where a result is not finite."""
    with np.errstate(all="ignore"):
        effects = results[:, :, 1:] - results[:, :, :1]
        difference = effects[:, 1] - effects[:, 0]
        least = LEAST_EFFECT * np.abs(results).max((0, 1, 2))
        noise = STANDARD_ERRORS * difference.std(0) / len(results) ** 0.5
        differs: Array = np.abs(difference.mean(0)) > least + noise
    return differs


def _outputs(subject: Subject, spec: CallSpec, case: Case) -> Results:
    """Empty if the code raises. Results of the wrong shape are taken as they are."""
    seen = subject.run(case)
    if seen.error and seen.error.kind != "raised" and spec.contract:
        inputs = (e for e in spec.arrays if e.name in spec.signature.inputs and e.name in case.arrays)
        laid_out = {e.name: e.layout.to_theirs(case.arrays[e.name], case.sizes) for e in inputs}
        seen = subject.run(case.with_arrays(laid_out), Verbatim())
    return seen.results
