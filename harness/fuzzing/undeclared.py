"""Finds the variants of attention that failing code computes, and that its binding does not declare."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from math import ceil, inf, log10, prod
from operator import itemgetter
from typing import Any

import numpy as np

from harness.base.errors import UsageError
from harness.calling.subject import ONE_CALL, Observation, Request
from harness.engine.runner import KEPT, CheckOutcome, Runner
from harness.properties.checks import values
from harness.properties.family import Family
from harness.sandbox.ending import WorkerEnded
from harness.spec import PAIR_MASK, QUERIES, SOURCE, Array, Case, Feature, Scalar
from harness.spec.ball import RADII_ALLOWED
from harness.spec.block import Omission, Options, Slot

MOST_AT_ONCE = 3  # variants
SEARCHED_CASES, FRESH_CASES, MOST_ROUNDS = 2, 30, 4
CLOSER = 4  # times. A variant that comes so much closer may be one of several
LIKELY_MASKS, DIGITS = 4, 3
BUDGET, CHEAP = 1000, 8000  # runs of the oracle on up to so many scores. A larger case counts as several
_Ranking = list[tuple[float, Any]]  # values with their misfits, the closest first


def undeclared_variants(family: Family, runner: Runner, outcomes: Sequence[CheckOutcome]) -> dict[str, str]:
    """A remark for the first failed check, if the code passes `formula` with further options."""
    signature = runner.formula.signature
    failed = next((outcome for outcome in outcomes if outcome.status == "failed"), None)
    if not failed or Feature.ORACLE not in runner.capabilities or not signature.variants:
        return {}
    compared = (outcome for outcome in outcomes if outcome.check.locates)
    cases = [case for each in compared for case, violation in each.failures if not violation.error]
    try:
        found = _Search(family, runner).options_for(cases)
    except (UsageError, WorkerEnded):  # as for options that do not suit the binding
        return {}
    if not found:
        return {}
    from harness.fuzzing.drafting.writing import inline  # late, since tomlkit is slow to import

    lines = [
        f"`{name} = {inline(value)}`" for name, value in found.items() if value != signature.options[name][0]
    ]
    advice = f"If that is meant, add {' and '.join(lines)} under [options] in the binding."
    return {failed.check.id: f"The results are those of a variant that is not declared. {advice}"}


@dataclass(frozen=True, eq=False)
class _Trial:
    """A case and what the code gave. As a subject it gives that again, since no further option reaches it."""

    case: Case
    seen: Observation
    errors: dict[str, Array | None] = field(default_factory=dict)  # by the options that were tried

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        return self.seen


class _Search:
    """Matches a few failing cases, and then tries fresh ones."""

    def __init__(self, family: Family, runner: Runner) -> None:
        self._family, self._runner, self._formula = family, runner, runner.formula
        self._blocks = sorted(runner.formula.blocks, key=lambda block: block.slot is not Slot.VISIBLE)
        self._trials: list[_Trial] = []
        self._budget = BUDGET

    def options_for(self, failing: Sequence[Case]) -> Options | None:
        """Small cases leave some values open, such as a long prefix. Those that still fail then join them."""
        left = failing
        for _ in range(MOST_ROUNDS):
            self._trials[:0] = self._tried(left)
            explanations = (self._explained({}, 1 + depth) for depth in range(MOST_AT_ONCE))
            if not (found := next(filter(None, explanations), None)):
                break
            if not (left := self._still_failing(found, failing)):
                return found
        return None

    def _tried(self, cases: Sequence[Case]) -> list[_Trial]:
        """Most masks take no more queries than keys. Of the cheap cases, the longest tells the most."""

        def order(case: Case) -> tuple[int, ...]:
            return case.sizes.get(QUERIES, 0) > case.sizes[SOURCE], self._cost(case), -case.sizes[SOURCE]

        chosen = sorted((case.forward_only() for case in cases), key=order)[:SEARCHED_CASES]
        trials = (_Trial(case, self._runner.subject.run(case)) for case in chosen)
        return [trial for trial in trials if not trial.seen.error]

    def _explained(self, options: Options, depth: int) -> Options | None:
        """`options`, with those of at most `depth` more variants."""
        usable = (trial for trial in self._trials if self._errors(trial, options) is not None)
        failing = (trial for trial in usable if self._misfit(trial, options) > RADII_ALLOWED)
        if not (searched := list(islice(failing, SEARCHED_CASES if depth else 1))):
            return options if self._budget > 0 else None
        closer = (more for trial in searched if depth for more in self._closer(trial, options))
        return next(filter(None, (self._explained(more, depth - 1) for more in closer)), None)

    def _closer(self, trial: _Trial, options: Options) -> Iterator[Options]:
        """With each further variant that brings the formula to the code's results, or much closer."""
        case, before = trial.case.with_options(**self._completed(options)), self._misfit(trial, options)
        for block, omission in ((b, each) for b in self._blocks for each in b.omissions(case)):
            names = omission.options(omission.values[0]).keys() if omission.values else ()
            if self._budget <= 0 or not names or any(n in options or self._is_declared(n) for n in names):
                continue
            if block.slot is Slot.VISIBLE:
                omission = _likely_masks(self._runner, case, self._errors(trial, options), omission)
            ranked = self._ranked(trial, options, omission, before)
            matching = [value for misfit, value in ranked if misfit <= RADII_ALLOWED]
            for value in matching or [value for misfit, value in ranked[:1] if misfit < before / CLOSER]:
                yield {**options, **omission.options(value)}

    def _ranked(self, trial: _Trial, options: Options, omission: Omission, before: float) -> _Ranking:
        """Between the usual values, a real number is sought digit by digit, while that looks promising."""

        def tried(choices: Sequence[Any]) -> _Ranking:
            return [(self._misfit(trial, {**options, **omission.options(each)}), each) for each in choices]

        ranked = sorted(tried(omission.values), key=itemgetter(0))
        power = ceil(log10(ranked[0][1])) - 1 if omission.is_real else 0
        for digit in range(DIGITS * omission.is_real):
            misfit, best = ranked[0]
            if not RADII_ALLOWED < misfit < before / (1 + digit):
                break
            step = 10.0 ** (power - digit)
            near = (float(f"{(round(best / step) + n) * step:.{DIGITS}g}") for n in range(-6, 7))
            ranked = sorted(ranked + tried([n for n in near if 0 < n != best]), key=itemgetter(0))
        return ranked

    def _misfit(self, trial: _Trial, options: Options) -> float:
        return inf if (errors := self._errors(trial, options)) is None else float(errors.max())

    def _errors(self, trial: _Trial, options: Options) -> Array | None:
        """Each query's largest, in radii. None if the case would not be drawn with these options."""
        if (key := repr(options)) not in trial.errors and self._budget > 0:
            case = trial.case.with_options(**self._completed(options))
            with suppress(UsageError):
                if self._formula.is_ordinary(case, self._runner.capabilities):
                    self._budget -= self._cost(case)
                    trial.errors[key] = _errors_by_query(self._runner.of(trial), case)
        return trial.errors.setdefault(key, None)

    def _completed(self, options: Options) -> dict[str, Scalar]:
        """With the defaults of the options that these bring along."""
        signature = self._formula.signature
        brought = (name for name, by in signature.comes_with.items() if by in options)
        absent = (name for name in brought if name not in self._runner.capabilities.options)
        return {**{name: signature.options[name][0] for name in absent}, **options}

    def _still_failing(self, options: Options, earlier: Sequence[Case]) -> list[Case]:
        """Of the earlier cases and fresh ones, with these options declared. They come back without them."""
        declared, completed = self._runner.capabilities, self._completed(options)
        capabilities = replace(
            declared,
            options={**declared.options, **{name: (value,) for name, value in completed.items()}},
            default_options=declared.default_options.union(completed).difference(options),
        )
        runner = replace(self._runner, capabilities=capabilities)
        first = {name: choices[0] for name, choices in declared.options.items()}
        cases = [case.with_options(**completed) for case in earlier]
        cases = [case for case in cases if self._formula.is_ordinary(case, capabilities)]
        cases += self._family.sample(values.formula, capabilities, FRESH_CASES)
        failing = (case for case in sorted(cases, key=self._cost) if runner.violation(values.formula, case))
        return [
            replace(case, options={n: first[n] if n in completed else case.options[n] for n in first})
            for case in islice(failing, KEPT)
        ]

    def _is_declared(self, name: str) -> bool:
        capabilities = self._runner.capabilities
        return name in capabilities.options.keys() - (
            capabilities.default_options - capabilities.open_options
        )

    def _cost(self, case: Case) -> int:
        return 1 + prod(case.sizes[axis] for axis in self._formula.signature.largest) // CHEAP


def _errors_by_query(runner: Runner, case: Case) -> Array:
    signature, worst = runner.formula.signature, np.zeros(1)
    with np.errstate(all="ignore"):
        truth, seen = runner.expectation.truth(case), runner.subject.run(case).results
        for name in runner.capabilities.outputs:
            axes, errors = signature.axes(name), truth[name].distance(seen[name])
            along = QUERIES if QUERIES in signature.roles else SOURCE
            # A result such as a final state counts for every query.
            errors = np.moveaxis(errors, axes.index(along), 0) if along in axes else errors[None]
            worst = np.maximum(worst, errors.reshape(len(errors), -1).max(1))
    return np.nan_to_num(worst, nan=inf)


def _likely_masks(runner: Runner, case: Case, errors: Array | None, omission: Omission) -> Omission:
    """With the few values that change what is read for most nearly the queries that are wrong.

    Only the queries at which the errors start or stop are looked at, and the first and the last.
    """
    assert errors is not None
    edges = np.flatnonzero(np.diff(errors > RADII_ALLOWED))[:KEPT]
    rows = np.unique([0, *edges, *edges + 1, len(errors) - 1])
    case = replace(case.without(PAIR_MASK), rows=rows)
    before, wrong = runner.formula.readable(case), errors[rows] > RADII_ALLOWED

    def differences(value: Any) -> int:
        changed = runner.formula.readable(case.with_options(**omission.options(value))) != before
        return int(np.sum(changed.any((0, 1, 3)) != wrong))

    return replace(omission, values=sorted(omission.values, key=differences)[:LIKELY_MASKS])
