"""Loads the user's reference beside the code, finds out what it can do, and reports what it could not."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from harness.base.errors import UsageError
from harness.calling.call_spec import CallSpec
from harness.calling.subject import CodeError, Look, Observation, Subject
from harness.engine.diagnosis import diagnose
from harness.engine.reach import Reach
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.fuzzing.session import Session
from harness.mutants.mutant import Mutant
from harness.properties.checks.values import formula, shapes
from harness.properties.context import NotApplicable
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.recipe import SMALL_SHAPES
from harness.properties.user_reference.judge import ReferenceJudge
from harness.properties.user_reference.runs import ReferenceRuns, in_dtype, of_the_reference
from harness.sandbox.ending import WorkerEnded
from harness.spec import HALF_DTYPES, Case, Feature, Gradient, rounded

_WIDE = ("float64", "float32")
_SAMPLES = 16  # on which it must give the family's formula, for a pitfall to be named
_NOISE = 1e-4  # relative, between two runs. Sums in another order stay far below it


@dataclass(frozen=True)
class LoadedReference:
    """The user's reference during one run."""

    session: Session  # the reference's own
    spec: CallSpec
    runs: ReferenceRuns
    reach: Reach

    def judging(self, runner: Runner) -> Runner:
        return replace(runner, reference=ReferenceJudge(self.runs))

    def stop_searching(self) -> None:
        self.runs.searching = self.reach.searching = False

    def notes(self) -> Iterator[str]:
        signature = self.spec.signature
        arrays = [f"`{name}`" for name in signature.further if name in signature.inputs]
        filled = f" Filled with real numbers, as the family has no such array: {', '.join(arrays)}."
        truth = f"The truth is {self.session.target.shown}, run in {self.runs.dtypes[0]}."
        yield truth + filled * bool(arrays)

    def not_tested(self) -> Iterator[str]:
        for what, example in self.runs.left_out.items():
            yield f"inputs on which the reference {what} ({example})"
        yield from map(of_the_reference, self.reach.not_tested())

    def pitfalls(
        self, pool: ReferencePool, runner: Runner, outcomes: Sequence[CheckOutcome], named: list[Mutant]
    ) -> list[Mutant]:
        """Our pitfalls are departures from the family's formula, so the reference must give that."""
        failed = [case.forward_only() for outcome in outcomes for case, _ in outcome.failures[:2]]
        ordinary = [
            case
            for case in failed
            if runner.formula.is_ordinary(case, runner.capabilities)
            and all(np.isfinite(array).all() for array in case.arrays.values())
        ]
        if not self.runs.is_the_formula or not _gives_the_formula(runner, self.runs, ordinary):
            return named
        return diagnose(_by_formula(runner, runner.subject), pool, outcomes)


def _by_formula(runner: Runner, subject: Subject) -> Runner:
    features = runner.capabilities.features - {Feature.REFERENCE} | {Feature.ORACLE}
    capabilities = replace(runner.capabilities, features=features)
    return Runner.bounded(OracleCache(runner.formula), capabilities, subject, runner.rules)


def _gives_the_formula(runner: Runner, runs: ReferenceRuns, cases: Sequence[Case]) -> bool:
    by_formula = _by_formula(runner, runs)
    found = (by_formula.violation(formula, in_dtype(case, runs.dtypes[0])) for case in cases)
    return not any(violation and not violation.error for violation in found)


def load_reference(
    session: Session, runner: Runner, spec: CallSpec, max_length: int | None = None
) -> LoadedReference | None:
    """Raises UsageError for a reference that cannot serve as the truth of anything."""
    if not (own := session.reference):
        return None
    own = _found(own, session.code.name)
    # A backward function beside both would be the code's own, and autograd needs none.
    is_shared = own.target.location == session.target.location and not own.code.is_class
    needless = own.framework.autograd and not spec.backward
    own_spec = spec
    if spec.binding.backward and (needless or is_shared):
        own_spec = replace(spec, backward=None, binding=structs.replace(spec.binding, backward=""))
    subject = runner.of(own.subject(own_spec)).subject
    family, capabilities = session.target.family, runner.capabilities
    plain = shapes.drawing(shapes=("different",), gradients="also")
    cases = family.sample(plain, capabilities.up_to(max_length), 4)
    widest, case = _widest_dtype(own, subject, cases)
    _require_the_same_parameters(own, session.subject(spec), subject, case, bool(spec.parameters))
    possible = (*own.framework.dtypes, *own.framework.further_dtypes)
    dtypes = [widest, *(each for each in ("float32", *HALF_DTYPES) if each in possible and each != widest)]
    has_gradients = bool(own.framework.autograd or own_spec.binding.backward) and any(
        isinstance(key, Gradient) for key in _answer(subject, in_dtype(case, widest)).results
    )
    reach = Reach(subject, family.formula, capabilities, max_length)
    runs = ReferenceRuns(subject, reach, own.explained, tuple(dtypes), has_gradients)
    if spec.has_oracle and not spec.signature.further:
        samples = family.sample(formula.drawing(shapes=SMALL_SHAPES), capabilities, _SAMPLES)
        runs.is_the_formula = _gives_the_formula(runner, runs, samples)
    return LoadedReference(own, spec, runs, reach)


def _found(own: Session, name_of_the_target: str) -> Session:
    """A file that defines several things may have one that is named like the target."""
    errors = []
    for name in dict.fromkeys((own.target.name, own.target.name or name_of_the_target)):
        try:
            if (named := replace(own, target=replace(own.target, name=name))).code:
                return named
        except UsageError as error:
            errors.append(of_the_reference(str(error)).replace("`target`", "`reference`"))
    raise UsageError(f"The reference is at fault, and the code was not judged. {errors[0]}")


def _answer(subject: Subject, case: Case) -> Observation:
    with suppress(WorkerEnded, NotApplicable):
        return subject.run(case)
    return Observation()


def _widest_dtype(own: Session, subject: Subject, cases: Sequence[Case]) -> tuple[str, Case]:
    """And a case that it answers."""
    failure: tuple[Case, CodeError | WorkerEnded] | None = None
    for dtype, case in ((dtype, case) for dtype in _WIDE for case in cases):
        forward = in_dtype(case.forward_only(), dtype)
        try:
            if not (seen := subject.run(forward)).error:
                _require_precision(own, seen, subject.run(forward))
                return dtype, case
            failure = failure or (case, seen.error)
        except WorkerEnded as ended:
            failure = case, ended
            break
    assert failure
    sizes = ", ".join(f"{axis}={size}" for axis, size in failure[0].sizes.items())
    raise UsageError(
        f"The reference {own.target.shown} answers no plain input in float64 or float32, so the code was not "
        f"judged. With {sizes}: {of_the_reference(own.explained(failure[1])).rstrip('.')}. It is built and "
        "called just as the target is."
    )


def _require_precision(own: Session, first: Observation, second: Observation) -> None:
    for key, array in first.results.items():
        again = second.results.get(key, array).astype(float)
        values = array[np.isfinite(array)].astype(float)
        if not np.allclose(array, again, 0, _NOISE * np.abs(values).max(initial=0), equal_nan=True):
            raise UsageError(
                f"The reference {own.target.shown} gives another `{key}` each time that it is called, so it "
                "cannot be the truth. Turn off its dropout or noise."
            )
        if array.dtype == np.float16 or (
            len(np.unique(values)) > 32 and (rounded(values, "bfloat16") == values).all()
        ):
            raise UsageError(
                f"The reference {own.target.shown} rounds `{key}` to half precision, so it cannot be the "
                "truth. Let it compute in the dtype of its inputs."
            )


def _require_the_same_parameters(
    own: Session, code: Subject, reference: Subject, case: Case, is_mapped: bool
) -> None:
    """Those that have no map are drawn by their names."""
    with suppress(WorkerEnded):
        ours, theirs = (each.run(case.forward_only(), Look(called=False)) for each in (code, reference))
        differing = {name for name, _ in ours.attributes.items() ^ theirs.attributes.items()}
        is_autograd = own.framework.autograd  # elsewhere a parameter cannot be told from a table or a cache
        if differing and not ours.error and not theirs.error and (is_autograd or not is_mapped):
            raise UsageError(
                f"The reference {own.target.shown} must have the target's parameters, with the same names "
                f"and shapes. These differ: {', '.join(sorted(differing)[:8])}."
            )
