"""Finds the mutants that together give the same outputs as a subject."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, combinations

from harness.engine.candidates import Candidates
from harness.engine.pairing import likely_pairs
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import fail_alike, is_distinctive
from harness.engine.slopes import are_slopes_of
from harness.engine.stage_views import Guess, StageResults, StageViews
from harness.mutants.mutant import Mutant, Variant
from harness.properties.context import Violation
from harness.properties.fault_stages import stage_of
from harness.properties.stage import Stage
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Case, Feature

AGREEMENT = 0.75  # of the cases that either fails: near a bound, style decides who does
MAX_IN_PAIRS = 12


class PitfallSearch:
    """Grows `guess`, the mutants that together make the reference behave like the subject."""

    def __init__(self, runner: Runner, references: ReferencePool) -> None:
        self.guess: Guess = ()
        self._runner = runner
        self._candidates, self._views = Candidates(references.catalogue), StageViews(runner, references)
        self._stages: dict[str, StageResults] = {}

    def try_stage(self, stage: Stage) -> None:
        explained = {name for name, tried in self._stages.items() if tried.explained}
        if (
            not self._runner.capabilities.features.issuperset(stage.needs)
            or (stage.after and not explained.intersection(stage.after))
            or stage.only_if_unexplained not in {"", *self._stages} - explained
            or not (tried := self._views.observe(stage))
        ):
            return
        tried.explained = self._views.matches(tried, self.guess)
        if not tried.explained:
            tried.explained = tried.by_slopes = self._has_right_slopes(tried)
        tried.explained = tried.explained or self._explain_stage(tried)
        self._stages[stage.name] = tried
        # An inverted mask, say, also spoils the stages at which nothing is masked.
        for earlier in self._stages.values() if tried.explained and stage.separating else ():
            earlier.explained = earlier.explained or self._views.matches(earlier, self.guess)

    def is_unexplained(self, stage: str) -> bool:
        """Whether the stage was tried, and the subject does something there that the guess does not."""
        return stage in self._stages and not self._views.matches(self._stages[stage], self.guess)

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
        # Gradients that are right on the probes may fail elsewhere for a fault of the forward pass.
        widely = stage in self._stages and self._stages[stage].explained
        return [variant for variant in self._candidates.at(stage, cases, widely) if variant not in self.guess]

    def _unused_for(self, outcome: CheckOutcome) -> list[Variant]:
        return self._unused(stage_of(outcome.check.id).name, [case for case, _ in outcome.failures])

    def _extend(self, singles: list[Variant], fits: Callable[[Guess], bool], pairs: Iterable[Guess]) -> bool:
        for more in chain(((variant,) for variant in singles), pairs):
            guess = (*self.guess, *more)
            if self._is_ruled_out(guess, run=False) or not self._views.subject(guess):
                continue
            if fits(guess) and not self._is_ruled_out(guess):
                self.guess = guess
                return True
        return False

    def _pairs(self, candidates: list[Variant], matters: Callable[[Guess], bool]) -> Iterator[Guess]:
        relevant = [variant for variant in candidates if matters((*self.guess, variant))]
        yield from combinations(relevant[:MAX_IN_PAIRS], 2)

    def _explain_stage(self, tried: StageResults) -> bool:
        # Stretch mutants need special inputs. They are sought on the cases that the subject failed.
        unused = self._unused(tried.stage.name, tried.probes)
        common = [variant for variant in unused if variant.mutant.tier != "stretch"]
        fits, tried.candidates = (
            partial(self._views.matches, tried),
            frozenset(variant.label for variant in common),
        )
        if not tried.stage.separating:
            return self._extend(common, fits, self._pairs(common, partial(self._changes, tried)))
        # But a habit of right code, such as a finite fill, may show once another fault is there.
        habits = [variant for variant in unused if variant.mutant.tier == "stretch" and self.guess]
        pairs = likely_pairs(self._views, self.guess, tried, [*self._stages.values()], common)
        siblings = [variant for variant in common if self.guess and variant.mutant is self.guess[-1].mutant]
        return (
            self._replace_the_last(siblings, tried)
            or self._extend(habits + common, fits, ())
            or self._replace_the_last(common, tried)
            or self._extend([], fits, pairs)
        )

    def _replace_the_last(self, candidates: list[Variant], tried: StageResults) -> bool:
        """An earlier stage may have taken the wrong one of two mutants that it cannot tell apart."""
        stages = [*(each for each in self._stages.values() if each.explained and not each.by_slopes), tried]
        for guess in ((*self.guess[:-1], variant) for variant in candidates if self.guess):
            if self._views.subject(guess) and all(self._views.matches(each, guess) for each in stages[::-1]):
                self.guess = guess
                return True
        return False

    def _has_right_slopes(self, tried: StageResults) -> bool:
        """A mutant of the forward pass leaves the reference's backward pass as it was. Autograd does not."""
        capabilities, stage, guessed = self._runner.capabilities, tried.stage, self._views.subject(self.guess)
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
        return any(
            self._changes(tried, guess) and not self._views.matches(tried, guess)
            for tried in self._stages.values()
            if not (tried.stage.bypassable and tried.explained) and not tried.by_slopes
            if run
            or (self._views.has_run(tried, guess) and not self._views.agree(tried, 0, guess, self.guess))
        )

    def _changes(self, tried: StageResults, guess: Guess) -> bool:
        return self._views.differ(tried, guess, self.guess)

    def _violation(self, guess: Guess, outcome: CheckOutcome, case: Case) -> Violation | None:
        try:
            subject = self._views.subject(guess)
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
