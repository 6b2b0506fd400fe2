"""Finds the mutants that together give the same outputs as a subject."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from harness.calling.subject import ForwardBypassing, Method, Request, Subject
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import alike, fail_alike, is_distinctive
from harness.mutants.mutant import Mutant, Variant
from harness.properties.context import Violation
from harness.properties.stage import Stage
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Case, Results

Guess = tuple[Variant, ...]
View = Results | None  # None where the code gave nothing
AGREEMENT = 0.75  # of the cases that either fails: near a bound, style decides who does
MAX_IN_PAIRS = 12


@dataclass
class _StageResults:
    """What the subject did at one stage."""

    stage: Stage
    probes: list[Case]  # as the reference gets them
    views: list[View]
    explained: bool = False


class PitfallSearch:
    """Grows `guess`, the mutants that together make the reference behave like the subject."""

    def __init__(self, runner: Runner, references: ReferencePool) -> None:
        self.guess: Guess = ()
        self._runner, self._references = runner, references
        # An optional framework is never imported for code that does not use it.
        self._flavours = [
            flavour
            for flavour, each in references.catalogue.references.items()
            if not each.framework.optional or each.framework.name == runner.capabilities.framework
        ]
        self._known = [variant for variant in references.catalogue.variants if not variant.mutant.generated]
        self._subjects: dict[tuple[str, ...], Subject | None] = {}
        self._stages: dict[str, _StageResults] = {}
        self._views: dict[tuple[str, int, tuple[str, ...]], View] = {}

    def try_stage(self, stage: Stage) -> None:
        explained = {name for name, tried in self._stages.items() if tried.explained}
        if (
            not self._runner.capabilities.features.issuperset(stage.needs)
            or (stage.after and not explained.intersection(stage.after))
            or stage.only_if_unexplained not in {"", *self._stages} - explained
            or not (tried := self._observe(stage))
        ):
            return
        tried.explained = self._matches(tried, self.guess)
        if not tried.explained:
            # Stretch mutants need special inputs. They are sought on the cases that the subject failed.
            common = [v for v in self._known if v.mutant.tier != "stretch" and v not in self.guess]
            tried.explained = self._extend(
                common, lambda guess: self._matches(tried, guess), lambda guess: self._changes(tried, guess)
            )
        self._stages[stage.name] = tried

    def is_unexplained(self, stage: str) -> bool:
        """Whether the stage was tried, and the subject does something there that the guess does not."""
        return stage in self._stages and not self._matches(self._stages[stage], self.guess)

    def accounts_for(self, outcome: CheckOutcome) -> bool:
        """Whether the guess fails as the subject does, on the most telling cases."""
        return self._accounts(self.guess, outcome)

    def add_one_for(self, outcome: CheckOutcome) -> list[str]:
        """The id of a mutant that fails this check by itself, and accounts for it along with the guess."""

        def fits(guess: Guess) -> bool:
            shows = any(self._violation(guess[-1:], outcome, case) for case, _ in outcome.failures[:2])
            return shows and self._accounts(guess, outcome) and self._reproduces(outcome, guess)

        unused = [variant for variant in self._known if variant not in self.guess]
        return [self.guess[-1].mutant.id] if self._extend(unused, fits, lambda _: False) else []

    def try_probes(self, outcome: CheckOutcome, stage: str) -> None:
        """Puts first the stage's cases on which the check fails in a way that the guess does not.

        The check's own cases may all be ones on which the guess already raises.
        """
        for probe in self._stages[stage].probes:
            with suppress(WorkerEnded):
                violation = self._runner.violation(outcome.check, probe)
                if violation and not self._fails_so(self.guess, outcome, probe, violation):
                    outcome.failures.insert(0, (probe, violation))

    def _accounts(self, guess: Guess, outcome: CheckOutcome) -> bool:
        return all(self._fails_so(guess, outcome, *failure) for failure in outcome.failures[:2])

    def _fails_so(self, guess: Guess, outcome: CheckOutcome, case: Case, violation: Violation) -> bool:
        theirs = self._violation(guess, outcome, case)
        return theirs is not None and fail_alike(self._runner.capabilities, violation, theirs)

    def explain(self, outcome: CheckOutcome) -> bool:
        """Look for mutants that fail this check on the same cases, and in the same way."""
        if self._violation((), outcome, outcome.failures[0][0]):
            return False  # a hazard that the reference has too
        unused = [variant for variant in self._known if variant not in self.guess]
        return self._extend(
            unused,
            lambda guess: self._reproduces(outcome, guess),
            lambda guess: self._violation(guess, outcome, outcome.failures[0][0]) is not None,
        )

    def attribute(self, outcome: CheckOutcome) -> bool:
        named = {variant.mutant.id: variant.mutant for variant in self.guess}
        outcome.pitfalls = [name for name, mutant in named.items() if self.shows(mutant, outcome)]
        return bool(outcome.pitfalls)

    def shows(self, mutant: Mutant, outcome: CheckOutcome) -> bool:
        """Whether the mutant alone fails where the subject did, and where the reference does not."""
        alone = tuple(variant for variant in self.guess if variant.mutant is mutant)
        cases = (case for case, _ in outcome.failures[:3] if self._violation(alone, outcome, case))
        return any(not self._violation((), outcome, case) for case in cases)

    def _extend(
        self, candidates: list[Variant], fits: Callable[[Guess], bool], matters: Callable[[Guess], bool]
    ) -> bool:
        def guesses() -> Iterator[Guess]:
            yield from ((*self.guess, variant) for variant in candidates)
            relevant = [variant for variant in candidates if matters((*self.guess, variant))]
            yield from ((*self.guess, *pair) for pair in combinations(relevant[:MAX_IN_PAIRS], 2))

        for guess in guesses():
            if self._subject(guess) and fits(guess) and self._keeps_earlier_stages(guess):
                self.guess = guess
                return True
        return False

    def _keeps_earlier_stages(self, guess: Guess) -> bool:
        """A mutant is ruled out by any stage that it changes into something that the subject did not do."""
        return all(
            not self._changes(tried, guess)
            or self._matches(tried, guess)
            or (tried.stage.bypassable and tried.explained)
            for tried in self._stages.values()
        )

    def _subject(self, guess: Guess) -> Subject | None:
        """On the first reference that takes them all."""
        labels = tuple(variant.label for variant in guess)
        if labels not in self._subjects:
            found = (self._references.catalogue.mutated(guess, flavour) for flavour in self._flavours)
            judged = (self._runner.of(self._references[each]).subject for each in found if each)
            self._subjects[labels] = next(judged, None)
        return self._subjects[labels]

    def _observe(self, stage: Stage) -> _StageResults | None:
        subject, probes = self._runner.subject, stage.cases(self._runner.capabilities)
        views = [_view(subject, stage, probe) for probe in probes]
        if stage.inject:
            given = [_results(subject, probe, Method(stage.inject)) for probe in probes]
            views = [view if results else None for view, results in zip(views, given, strict=True)]
            probes = [
                probe.with_arrays({str(key): array for key, array in (results or {}).items()})
                for probe, results in zip(probes, given, strict=True)
            ]
        return _StageResults(stage, probes, views) if any(view is not None for view in views) else None

    def _view_of(self, tried: _StageResults, at: int, guess: Guess) -> View:
        key = (tried.stage.name, at, tuple(variant.label for variant in guess))
        if key not in self._views:
            subject = self._subject(guess)
            self._views[key] = _view(subject, tried.stage, tried.probes[at]) if subject else None
        return self._views[key]

    def _same(self, case: Case, mine: View, theirs: View) -> bool:
        if mine is None or theirs is None:
            return mine is theirs
        return alike(self._runner.capabilities, case, mine, theirs)

    def _matches(self, tried: _StageResults, guess: Guess) -> bool:
        return all(
            self._same(probe, tried.views[at], self._view_of(tried, at, guess))
            for at, probe in enumerate(tried.probes)
        )

    def _changes(self, tried: _StageResults, guess: Guess) -> bool:
        return not all(
            self._same(probe, self._view_of(tried, at, self.guess), self._view_of(tried, at, guess))
            for at, probe in enumerate(tried.probes)
        )

    def _violation(self, guess: Guess, outcome: CheckOutcome, case: Case) -> Violation | None:
        try:
            subject = self._subject(guess)
            return self._runner.of(subject).violation(outcome.check, case) if subject else None
        except WorkerEnded:
            return None

    def _reproduces(self, outcome: CheckOutcome, guess: Guess) -> bool:
        return reproduces(self._runner.capabilities, outcome, partial(self._violation, guess, outcome))


def reproduces(
    capabilities: Capabilities, outcome: CheckOutcome, tried_on: Callable[[Case], Violation | None]
) -> bool:
    """Whether other code fails a check where the subject did, in the same way, and passes where it passed."""
    agree = differ = compared = 0
    for case, violation in outcome.failures:
        if (theirs := tried_on(case)) and fail_alike(capabilities, violation, theirs):
            agree, compared = agree + 1, compared + is_distinctive(capabilities, violation)
        elif (differ := differ + 1) > (1 - AGREEMENT) * len(outcome.failures):
            return False
    differ += sum(tried_on(case) is not None for case in outcome.passes)
    return compared > 0 and agree >= AGREEMENT * (agree + differ)


def _results(subject: Subject, case: Case, request: Request) -> View:
    try:
        seen = subject.run(case, request)
    except WorkerEnded:
        return None
    return None if seen.error else seen.results


def _view(subject: Subject, stage: Stage, probe: Case) -> View:
    bypassed = stage.inject in probe.arrays
    results = _results(subject, probe, ForwardBypassing(method=stage.inject) if bypassed else stage.request)
    return None if results is None else stage.view(probe, results)
