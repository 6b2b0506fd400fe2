"""Finds the mutants that together give the same outputs as a subject."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations, islice

from harness.calling.subject import ForwardBypassing, Method, Request, Subject
from harness.engine.candidates import Candidates
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import alike, fail_alike, is_distinctive
from harness.engine.slopes import are_slopes_of
from harness.mutants.mutant import Mutant, Variant
from harness.properties.context import Violation
from harness.properties.fault_stages import stage_of
from harness.properties.stage import Stage
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Case, Feature, Key, Results

Guess = tuple[Variant, ...]
View = Results | None  # None where the code gave nothing
AGREEMENT = 0.75  # of the cases that either fails: near a bound, style decides who does
MAX_IN_PAIRS = 12
MAX_RANKED_PAIRS = 24


@dataclass
class _StageResults:
    """What the subject did at one stage."""

    stage: Stage
    probes: list[Case]  # as the reference gets them
    views: list[View]
    explained: bool = False
    candidates: tuple[Variant, ...] = ()  # those that were tried
    by_slopes: bool = False  # its gradients are right for the forward pass that was guessed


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
        self._candidates = Candidates(references.catalogue)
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
            tried.explained = tried.by_slopes = self._has_right_slopes(tried)
        if not tried.explained:
            # Stretch mutants need special inputs. They are sought on the cases that the subject failed.
            unused = self._unused(stage.name, tried.probes)
            common = [variant for variant in unused if variant.mutant.tier != "stretch"]
            # But a habit of right code, such as a finite fill, may show once another fault is there.
            habits = (
                [v for v in unused if v.mutant.tier == "stretch"] if self.guess and stage.separating else []
            )
            changes = partial(self._changes, tried)
            pairs = self._ranked_pairs(tried, common) if stage.separating else self._pairs(common, changes)
            tried.explained = self._extend(habits + common, partial(self._matches, tried), pairs)
            tried.candidates = tuple(common)
        self._stages[stage.name] = tried
        # An inverted mask, say, also spoils the stages at which nothing is masked.
        for earlier in self._stages.values() if tried.explained and stage.separating else ():
            earlier.explained = earlier.explained or self._matches(earlier, self.guess)

    def is_unexplained(self, stage: str) -> bool:
        """Whether the stage was tried, and the subject does something there that the guess does not."""
        return stage in self._stages and not self._matches(self._stages[stage], self.guess)

    def has_right_slopes(self, stage: str) -> bool:
        """Whether the subject's gradients there follow from the faults of its forward pass."""
        return stage in self._stages and self._stages[stage].by_slopes

    def accounts_for(self, outcome: CheckOutcome) -> bool:
        """Whether the guess fails as the subject does, on the most telling cases."""
        return self._accounts(self.guess, outcome)

    def add_one_for(self, outcome: CheckOutcome) -> list[str]:
        """The id of a mutant that fails this check by itself, and accounts for it along with the guess."""

        def fits(guess: Guess) -> bool:
            shows = any(self._violation(guess[-1:], outcome, case) for case, _ in outcome.failures[:2])
            return shows and self._accounts(guess, outcome) and self._reproduces(outcome, guess)

        unused = [variant for variant in self._unused_for(outcome) if not self._candidates.is_probed(variant)]
        return [self.guess[-1].mutant.id] if self._extend(unused, fits, ()) else []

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
        unused = self._unused_for(outcome)
        special = [variant for variant in unused if not self._candidates.is_probed(variant)]
        pairs = self._pairs(
            [variant for variant in special if not variant.mutant.stage],
            lambda guess: self._violation(guess, outcome, outcome.failures[0][0]) is not None,
        )
        is_hazard = outcome.status == "hazard"  # of code that is right on the probes
        return self._extend(special if is_hazard else unused, partial(self._reproduces, outcome), pairs)

    def attribute(self, outcome: CheckOutcome) -> bool:
        named = {variant.mutant.id: variant.mutant for variant in self.guess}
        outcome.pitfalls = [name for name, mutant in named.items() if self.shows(mutant, outcome)]
        return bool(outcome.pitfalls)

    def shows(self, mutant: Mutant, outcome: CheckOutcome) -> bool:
        """Whether the mutant alone fails where the subject did, and where the reference does not."""
        alone = tuple(variant for variant in self.guess if variant.mutant is mutant)
        cases = (case for case, _ in outcome.failures[:3] if self._violation(alone, outcome, case))
        return any(not self._violation((), outcome, case) for case in cases)

    def _unused(self, stage: str, cases: list[Case]) -> list[Variant]:
        return [variant for variant in self._candidates.at(stage, cases) if variant not in self.guess]

    def _unused_for(self, outcome: CheckOutcome) -> list[Variant]:
        return self._unused(stage_of(outcome.check.id).name, [case for case, _ in outcome.failures])

    def _extend(self, singles: list[Variant], fits: Callable[[Guess], bool], pairs: Iterable[Guess]) -> bool:
        for more in chain(((variant,) for variant in singles), pairs):
            guess = (*self.guess, *more)
            if self._is_ruled_out(guess, run=False) or not self._subject(guess):
                continue
            if fits(guess) and not self._is_ruled_out(guess):
                self.guess = guess
                return True
        return False

    def _pairs(self, candidates: list[Variant], matters: Callable[[Guess], bool]) -> Iterator[Guess]:
        relevant = [variant for variant in candidates if matters((*self.guess, variant))]
        yield from combinations(relevant[:MAX_IN_PAIRS], 2)

    def _ranked_pairs(self, tried: _StageResults, candidates: list[Variant]) -> Iterator[Guess]:
        """The likeliest. On a result that one of a pair leaves alone, the subject should match the other."""
        assert tried.stage.separating
        further = self._observe(
            replace(tried.stage, name=f"{tried.stage.name}+", cases=tried.stage.separating)
        )
        results = [
            (each, at, key)
            for each in filter(None, (tried, further))
            for at, view in enumerate(each.views)
            for key in {*(view or ()), *self._runner.capabilities.gradient_keys(each.probes[at])}
        ]

        def alike_on(guess: Guess, other: Guess | None) -> set[int]:
            """The results on which a guess is like another, or else like the subject."""
            return {
                number
                for number, (each, at, key) in enumerate(results)
                for mine in [each.views[at] if other is None else self._view_of(each, at, other)]
                if self._same(each.probes[at], mine, self._view_of(each, at, guess), key)
            }

        relevant = [v for v in candidates if self._subject(g := (*self.guess, v)) and self._changes(tried, g)]
        # Two that an earlier stage tried in vain cannot explain it now.
        failed = {v.label for each in self._stages.values() if not each.explained for v in each.candidates}
        if failed.issuperset(variant.label for variant in relevant):
            return
        # One that explains such a stage by itself may have hidden a second fault there.
        for variant in (variant for variant in relevant if variant.label not in failed):
            if any(
                not e.explained and self._matches(e, (*self.guess, variant)) for e in self._stages.values()
            ):
                yield from (
                    (variant, v)
                    for v in relevant
                    if v.label in failed and (v.mutant.common or v.mutant.tier == "required")
                )
        spares = {v.label: alike_on((*self.guess, v), self.guess) for v in relevant}
        matches = {v.label: alike_on((*self.guess, v), None) for v in relevant}

        def doubt(pair: tuple[Variant, Variant]) -> tuple[int, int]:
            first, second = (variant.label for variant in pair)
            confirmed = (spares[first] & matches[second]) | (spares[second] & matches[first])
            return len((spares[first] | spares[second]) - confirmed), -len(confirmed)

        pairs = [p for p in combinations(relevant, 2) if p[0].mutant is not p[1].mutant]
        pairs = [pair for pair in pairs if not failed.issuperset(variant.label for variant in pair)]
        possible = (pair for pair in sorted(pairs, key=doubt) if self._subject((*self.guess, *pair)))
        yield from islice(possible, MAX_RANKED_PAIRS)

    def _has_right_slopes(self, tried: _StageResults) -> bool:
        """A mutant of the forward pass leaves the reference's backward pass as it was. Autograd does not."""
        capabilities, stage, guessed = self._runner.capabilities, tried.stage, self._subject(self.guess)
        if not (self.guess and guessed and Feature.AUTOGRAD in capabilities and stage.separating):
            return False
        return all(
            probe.upstream and view is not None and are_slopes_of(guessed, capabilities, probe, view)
            for probe, view in zip(tried.probes, tried.views, strict=True)
        )

    def _is_ruled_out(self, guess: Guess, run: bool = True) -> bool:
        """By a stage that it changes into something that the subject did not do.

        Without `run`, only by what has been run already.
        """
        labels = tuple(variant.label for variant in guess)
        return any(
            self._changes(tried, guess) and not self._matches(tried, guess)
            for name, tried in self._stages.items()
            if not (tried.stage.bypassable and tried.explained) and not tried.by_slopes
            if run or ((name, 0, labels) in self._views and self._changes(tried, guess, probes=1))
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

    def _same(self, case: Case, mine: View, theirs: View, only: Key | None = None) -> bool:
        if mine is None or theirs is None:
            return mine is theirs
        return alike(self._runner.capabilities, case, mine, theirs, only)

    def _matches(self, tried: _StageResults, guess: Guess) -> bool:
        return all(
            self._same(probe, tried.views[at], self._view_of(tried, at, guess))
            for at, probe in enumerate(tried.probes)
        )

    def _changes(self, tried: _StageResults, guess: Guess, probes: int | None = None) -> bool:
        return not all(
            self._same(probe, self._view_of(tried, at, self.guess), self._view_of(tried, at, guess))
            for at, probe in enumerate(tried.probes[:probes])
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
