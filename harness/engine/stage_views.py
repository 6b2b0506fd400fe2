"""What the subject gives on a stage's probes, beside what the reference gives with mutants in it."""

from dataclasses import dataclass

from harness.calling.subject import ForwardBypassing, Method, Request, Subject
from harness.engine.references import ReferencePool
from harness.engine.runner import Runner
from harness.engine.similarity import alike
from harness.mutants.mutant import Variant
from harness.properties.stage import Stage
from harness.sandbox.ending import WorkerEnded
from harness.spec import Case, Key, Results

Guess = tuple[Variant, ...]
View = Results | None  # None where the code gave nothing


@dataclass
class StageResults:
    """What the subject did at one stage."""

    stage: Stage
    probes: list[Case]  # as the reference gets them
    views: list[View]
    explained: bool = False
    candidates: frozenset[str] = frozenset()  # the labels of the variants that were tried
    by_slopes: bool = False  # its gradients are right for the forward pass that was guessed


class StageViews:
    """Runs each guess on each probe once, when it is first asked for."""

    def __init__(self, runner: Runner, references: ReferencePool) -> None:
        self._runner, self._references, self.capabilities = runner, references, runner.capabilities
        # An optional framework is never imported for code that does not use it.
        self._flavours = [
            flavour
            for flavour, each in references.catalogue.references.items()
            if not each.framework.optional or each.framework.name == runner.capabilities.framework
        ]
        self._subjects: dict[tuple[str, ...], Subject | None] = {}
        self._views: dict[tuple[str, int, tuple[str, ...]], View] = {}

    def subject(self, guess: Guess) -> Subject | None:
        """On the first reference that takes them all."""
        if (labels := _labels(guess)) not in self._subjects:
            found = (self._references.catalogue.mutated(guess, flavour) for flavour in self._flavours)
            judged = (self._runner.of(self._references[each]).subject for each in found if each)
            self._subjects[labels] = next(judged, None)
        return self._subjects[labels]

    def observe(self, stage: Stage) -> StageResults | None:
        subject, probes = self._runner.subject, stage.cases(self.capabilities)
        views = [_view(subject, stage, probe) for probe in probes]
        if stage.inject:
            given = [_results(subject, probe, Method(stage.inject)) for probe in probes]
            views = [view if results else None for view, results in zip(views, given, strict=True)]
            probes = [
                probe.with_arrays({str(key): array for key, array in (results or {}).items()})
                for probe, results in zip(probes, given, strict=True)
            ]
        return StageResults(stage, probes, views) if any(view is not None for view in views) else None

    def matches(self, tried: StageResults, guess: Guess) -> bool:
        return all(self.agree(tried, at, guess) for at in range(len(tried.probes)))

    def differ(self, tried: StageResults, guess: Guess, other: Guess) -> bool:
        return not all(self.agree(tried, at, guess, other) for at in range(len(tried.probes)))

    def has_run(self, tried: StageResults, guess: Guess) -> bool:
        """On the first probe."""
        return (tried.stage.name, 0, _labels(guess)) in self._views

    def agree(
        self, tried: StageResults, at: int, guess: Guess, other: Guess | None = None, only: Key | None = None
    ) -> bool:
        """Whether on one probe a guess is like another, or by default like the subject."""
        mine = tried.views[at] if other is None else self._view_of(tried, at, other)
        theirs = self._view_of(tried, at, guess)
        if mine is None or theirs is None:
            return mine is theirs
        return alike(self.capabilities, tried.probes[at], mine, theirs, only)

    def _view_of(self, tried: StageResults, at: int, guess: Guess) -> View:
        if (key := (tried.stage.name, at, _labels(guess))) not in self._views:
            subject = self.subject(guess)
            self._views[key] = _view(subject, tried.stage, tried.probes[at]) if subject else None
        return self._views[key]


def _labels(guess: Guess) -> tuple[str, ...]:
    return tuple(variant.label for variant in guess)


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
