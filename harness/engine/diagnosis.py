"""Names the pitfalls that wrong code behaves like, by finding the mutants that give the same outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import alike, fail_alike, is_distinctive
from harness.mutants.mutant import Mutant, Variant
from harness.properties.capabilities import Capabilities
from harness.properties.stage import Stage
from harness.properties.theory import Subject
from harness.properties.violation import Violation
from harness.sandbox.ending import WorkerEnded
from harness.spec.case import CallStyle, Case
from harness.spec.precision import Array

Guess = tuple[Variant, ...]
View = Mapping[str, Array] | None  # None where the code gave nothing
AGREEMENT = 0.75  # of the cases that either fails: near a bound, style decides who does
MAX_IN_PAIRS = 12


@dataclass
class _StageResults:
    """What the subject did at one stage."""

    stage: Stage
    probes: list[Case]  # as the reference gets them
    views: list[View]
    explained: bool = False


def diagnose(runner: Runner, references: ReferencePool, outcomes: Sequence[CheckOutcome]) -> list[Mutant]:
    """Also writes into each outcome the pitfalls that account for it."""
    wrong = [outcome for outcome in outcomes if outcome.failures]
    if not wrong or "mapped" not in runner.capabilities:
        return []
    search = _PitfallSearch(runner, references)
    if any(outcome.status != "hazard" or not runner.grading for outcome in wrong):
        for stage in references.family.stages if not any(outcome.ended for outcome in outcomes) else ():
            search.look_at(stage)
    for outcome in wrong:
        if not outcome.blocked_by and not search.attribute(outcome):
            search.explain(outcome)
    for outcome in wrong:
        if not outcome.blocked_by and not outcome.pitfalls:
            search.attribute(outcome)
    named = list({variant.mutant.id: variant.mutant for variant in search.guess}.values())
    for mutant in named:
        # A pitfall that only shows in blocked checks is a cause of its own after all.
        if not any(mutant.id in outcome.pitfalls for outcome in wrong):
            blocked = (outcome for outcome in wrong if outcome.status == "blocked")
            if shown := next((o for o in blocked if search.shows(mutant, o)), None):
                shown.status, shown.blocked_by, shown.pitfalls = "failed", "", [mutant.id]
    _report_each_once(runner.capabilities, wrong)
    return [mutant for mutant in named if any(mutant.id in outcome.pitfalls for outcome in wrong)]


def _report_each_once(capabilities: Capabilities, wrong: Sequence[CheckOutcome]) -> None:
    """Under the first check that fails by more than a rounding error."""
    first: dict[str, CheckOutcome] = {}
    ranked = sorted(
        wrong, key=lambda o: (o.status == "hazard", not is_distinctive(capabilities, o.failures[0][1]))
    )
    for outcome in ranked:
        if outcome.pitfalls and all(pitfall in first for pitfall in outcome.pitfalls):
            outcome.block(first[outcome.pitfalls[0]])
            for dependant in (other for other in wrong if other.blocked_by == outcome.law.id):
                dependant.blocked_by = outcome.blocked_by
        outcome.pitfalls = [
            pitfall for pitfall in outcome.pitfalls if first.setdefault(pitfall, outcome) is outcome
        ]


class _PitfallSearch:
    """Grows `guess`, the mutants that together make the reference behave like the subject."""

    def __init__(self, runner: Runner, references: ReferencePool) -> None:
        self.guess: Guess = ()
        self._runner, self._references = runner, references
        # torch is never imported for code that does not use it.
        self._flavours = [
            f for f in references.family.mutated if f != "torch" or "torch" in runner.capabilities
        ]
        self._known = [
            v for mutant in references.catalogue.mutants if not mutant.generated for v in mutant.variants
        ]
        self._looks: dict[str, _StageResults] = {}
        self._views: dict[tuple[str, int, tuple[str, ...]], View] = {}

    def look_at(self, stage: Stage) -> None:
        explained = {name for name, look in self._looks.items() if look.explained}
        if (
            not all(feature in self._runner.capabilities for feature in stage.needs)
            or (stage.once and not explained.intersection(stage.once))
            or (stage.unless and stage.unless not in self._looks.keys() - explained)
            or not (look := self._observe(stage))
        ):
            return
        look.explained = self._matches(look, self.guess)
        if not look.explained:
            # Stretch mutants need special inputs. They are sought on the cases that the subject failed.
            common = [v for v in self._known if v.mutant.tier != "stretch" and v not in self.guess]
            look.explained = self._extend(
                common, lambda guess: self._matches(look, guess), lambda guess: self._changes(look, guess)
            )
        self._looks[stage.name] = look

    def explain(self, outcome: CheckOutcome) -> bool:
        """Look for mutants that fail this law on the same cases, and in the same way."""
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
            not self._changes(look, guess)
            or self._matches(look, guess)
            or (look.stage.bypassable and look.explained)
            for look in self._looks.values()
        )

    def _subject(self, guess: Guess) -> Subject | None:
        return self._references.mutated(guess, self._flavours)

    def _observe(self, stage: Stage) -> _StageResults | None:
        subject, probes = self._runner.subject, stage.probes(self._runner.capabilities)
        views = [_view(subject, stage, probe) for probe in probes]
        if stage.given:
            given = [_results(subject, probe, CallStyle(action=stage.given)) for probe in probes]
            views = [view if results else None for view, results in zip(views, given, strict=True)]
            probes = [
                probe.with_arrays({f"given:{name}": array for name, array in (results or {}).items()})
                for probe, results in zip(probes, given, strict=True)
            ]
        return _StageResults(stage, probes, views) if any(view is not None for view in views) else None

    def _view_of(self, look: _StageResults, at: int, guess: Guess) -> View:
        key = (look.stage.name, at, tuple(variant.label for variant in guess))
        if key not in self._views:
            subject = self._subject(guess)
            self._views[key] = _view(subject, look.stage, look.probes[at]) if subject else None
        return self._views[key]

    def _same(self, case: Case, mine: View, theirs: View) -> bool:
        if mine is None or theirs is None:
            return mine is theirs
        return alike(self._runner.capabilities, case, mine, theirs)

    def _matches(self, look: _StageResults, guess: Guess) -> bool:
        return all(
            self._same(probe, look.views[at], self._view_of(look, at, guess))
            for at, probe in enumerate(look.probes)
        )

    def _changes(self, look: _StageResults, guess: Guess) -> bool:
        return not all(
            self._same(probe, self._view_of(look, at, self.guess), self._view_of(look, at, guess))
            for at, probe in enumerate(look.probes)
        )

    def _violation(self, guess: Guess, outcome: CheckOutcome, case: Case) -> Violation | None:
        try:
            subject = self._subject(guess)
            return self._runner.of(subject).violation(outcome.law, case) if subject else None
        except WorkerEnded:
            return None

    def _reproduces(self, outcome: CheckOutcome, guess: Guess) -> bool:
        agree = differ = compared = 0
        for case, violation in outcome.failures:
            theirs = self._violation(guess, outcome, case)
            if theirs and fail_alike(self._runner.capabilities, violation, theirs):
                agree, compared = agree + 1, compared + is_distinctive(self._runner.capabilities, violation)
            elif (differ := differ + 1) > (1 - AGREEMENT) * len(outcome.failures):
                return False
        differ += sum(self._violation(guess, outcome, case) is not None for case in outcome.passes)
        return compared > 0 and agree >= AGREEMENT * (agree + differ)


def _results(subject: Subject, case: Case, mode: CallStyle) -> View:
    try:
        seen = subject.run(case, mode)
    except WorkerEnded:
        return None
    return None if seen.problem else seen.arrays


def _view(subject: Subject, stage: Stage, probe: Case) -> View:
    results = _results(subject, probe, stage.mode)
    return None if results is None else stage.view(probe, results)
