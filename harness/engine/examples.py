"""Finds the smallest input that shows a failure, and puts it in the form that a report holds."""

import numpy as np

from harness.engine.runner import CheckOutcome, Runner
from harness.properties.context import Violation
from harness.properties.labels import label, shown_axes
from harness.properties.shrink import Shrinker
from harness.properties.shrink_large import RecipeShrinker
from harness.reports.model import Example, Grid, HeatMap, Number
from harness.sandbox.ending import WorkerEnded
from harness.spec import MASK, PAIR_MASK, WEIGHTS, Array, Capabilities, Case, Feature, Key
from harness.spec.large_case import LargeCase

MAX_VALUES = 64
MAX_COMPILATIONS = 10  # while one failure is shrunk
MAX_HEAT_MAP = (16, 32)


def smallest(runner: Runner, outcome: CheckOutcome) -> tuple[Case, Violation]:
    """Shrinks the most telling failure, as long as it stays the same kind of failure."""
    check, (case, first) = outcome.check, outcome.failures[0]
    found, gave_up, timer = first, False, runner.timer
    kept, most = case, timer.compilations + MAX_COMPILATIONS if timer else 0

    def still_fails(candidate: Case) -> bool:
        nonlocal found, gave_up, kept
        if timer and timer.compilations >= most and candidate.sizes != kept.sizes:
            return False
        try:
            violation = None if gave_up else runner.violation(check, candidate)
        except WorkerEnded:
            violation, gave_up = None, True
        if violation is None or _kind(violation) != _kind(first):
            return False
        found, kept = violation, candidate
        return True

    if isinstance(case, LargeCase):
        case = RecipeShrinker(runner.formula, runner.capabilities, case, still_fails).smallest()
    if isinstance(case, LargeCase):
        return case, found
    return Shrinker(runner.formula, runner.capabilities, check.inputs, case, still_fails).smallest(), found


def _kind(violation: Violation) -> tuple[object, ...]:
    error = violation.error
    finite = violation.got is None or bool(np.isfinite(violation.got).all())
    return violation.hazard, violation.symptom, finite, error and (error.kind, error.types, error.stack[-1:])


def example_of(runner: Runner, violation: Violation) -> Example:
    case, capabilities = violation.case, runner.capabilities
    if isinstance(case, LargeCase):
        return _large_example(capabilities, case, violation)
    inputs = [_grid(capabilities, name, array) for name, array in case.arrays.items()]
    inputs += [_grid(capabilities, name, a, "the gradient fed into ") for name, a in case.upstream.items()]
    axes = {axis for grid in inputs for axis in grid.axes}
    pair = violation.expected, violation.got
    expected, got = (None if array is None else _grid(capabilities, violation.key, array) for array in pair)
    return Example(
        sizes={axis: size for axis, size in case.sizes.items() if axis in axes or not any(axes)},
        settings=_settings(capabilities, case),
        inputs=inputs,
        expected=expected,
        got=got,
        weights=_heat_map(runner, violation),
    )


def _large_example(capabilities: Capabilities, case: LargeCase, violation: Violation) -> Example:
    """Its recipe stands for its inputs, and the wrong row for its result."""
    assert case.recipe
    recipe, name = case.recipe, f"that row of {label(capabilities, violation.key)}"
    drawn = {
        "values": recipe.regime * (recipe.regime != "unit"),
        "padding": recipe.padding * (not np.all(case.arrays.get(MASK, True))),
        "with": " and ".join(name for name in recipe.pairs if name in case.compact),
        "strides": recipe.strided,
    }
    expected, got = (
        None if row is None else Grid(name, [""], [row.size], _numbers(row.ravel()[:MAX_VALUES]))
        for row in (violation.expected, violation.got)
    )
    settings = _settings(capabilities, case) | {name: value for name, value in drawn.items() if value}
    return Example(recipe.sizes, settings, [], expected, got)


def _settings(capabilities: Capabilities, case: Case) -> dict[str, str]:
    varied = [n for n in case.options if capabilities.options.get(n) != capabilities.signature.options[n][:1]]
    settings = {name: str(case.option(name)) for name in varied}
    return settings | ({"dtype": case.dtype} if case.dtype != "float32" else {})


def _grid(capabilities: Capabilities, key: Key, array: Array, prefix: str = "") -> Grid:
    shown = shown_axes(capabilities, key, array)
    return Grid(
        name=prefix + label(capabilities, key),
        axes=[axis for _, axis in shown],
        shape=[array.shape[at] for at, _ in shown],
        values=_numbers(array.ravel()[:MAX_VALUES]),
        boolean=array.dtype == bool,
    )


def _numbers(values: Array) -> list[Number]:
    return [
        float(f"{x:.9g}") + 0.0 if np.isfinite(x) else "nan" if np.isnan(x) else "inf" if x > 0 else "-inf"
        for x in values.astype(float).tolist()
    ]


def _heat_map(runner: Runner, violation: Violation) -> HeatMap | None:
    case, got = violation.case, violation.seen.get(WEIGHTS)
    if got is None or not got.size or Feature.ORACLE not in runner.capabilities:
        return None
    case = case.with_arrays({n: a != 0 for n, a in case.arrays.items() if n in (MASK, PAIR_MASK)})
    rows, columns = MAX_HEAT_MAP
    expected, got, readable = (
        array.reshape(-1, array.shape[-1])[:rows, :columns]
        for array in (runner.expectation.truth(case)[WEIGHTS].value, got, runner.formula.readable(case))
    )
    return HeatMap([_numbers(row) for row in expected], [_numbers(row) for row in got], readable.tolist())
