"""Names an instructor's own mutant of the solution in code that fails as it does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial

from harness.assignments import BUILT_IN as ASSIGNMENTS
from harness.engine.pitfall_search import reproduces
from harness.engine.remote_subject import RemoteSubject
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import fail_alike, is_distinctive
from harness.grading.assignment import Assignment
from harness.grading.part import Part
from harness.grading.solution import Sources
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.catalogue import BUILT_IN, Catalogue
from harness.mutants.mutant import Mutant
from harness.sandbox.ending import WorkerEnded

Running = Callable[[Sources], AbstractContextManager[tuple[Runner, RemoteSubject]]]


class OwnPitfalls:
    """Those that can show in one part. Each runs in a worker of its own, never in the submission's."""

    def __init__(self, assignment: Assignment, part: Part, built_in: Catalogue, running: Running) -> None:
        solution, tiers = assignment.folder.solution, assignment.tiers
        files = set(solution.run_by(part.file)) if solution else set()
        own = [each for each in solution_mutants(assignment) if not each.mutant.generated]
        self._versions = [(e.mutant, changes) for e in own for changes in e.versions if files & {*changes}]
        self._running = running
        priced = {*assignment.deductions, *tiers.required, *tiers.scored, *tiers.stretch}
        self._priced = priced.intersection([*built_in.files, *(each.mutant.id for each in own)])
        # For looking up by id. Where both have one, the instructor's words and tier hold.
        self.catalogue = replace(
            built_in,
            mutants=(*(each.mutant for each in own), *built_in.mutants),
            files={**built_in.files, **{each.mutant.id: each.file for each in own}},
        )

    def is_private(self, mutant_id: str) -> bool:
        """Those of a built-in assignment come with every installation too."""
        return not any(map(self.catalogue.files[mutant_id].is_relative_to, (BUILT_IN, ASSIGNMENTS)))

    def named(self, runner: Runner, outcomes: Sequence[CheckOutcome], built_in: list[Mutant]) -> list[Mutant]:
        """Adds to the built-in pitfalls that were found, and writes into the outcomes as a diagnosis does."""
        failed = [o for o in outcomes if o.failures and o.status != "hazard" and not o.blocked_by]
        found = []
        for mutant, changes in self._versions:
            if not any(is_distinctive(runner.capabilities, v) for o in failed for _, v in o.failures):
                break
            with self._running(changes) as (theirs, _), suppress(WorkerEnded):
                if alike := list(_shown_by(theirs, failed)):
                    found.append(mutant.id)
                    failed = [outcome for outcome in failed if outcome not in alike]
                    self._charge(mutant, alike, outcomes)
        return [self.catalogue[name] for name in dict.fromkeys([*found, *(each.id for each in built_in)])]

    def _charge(self, mutant: Mutant, alike: list[CheckOutcome], outcomes: Sequence[CheckOutcome]) -> None:
        """One fault costs once: as the instructor's mutant, unless they priced only the built-in one."""
        if mutant.id not in self._priced and any(self._priced.intersection(o.pitfalls) for o in alike):
            return
        first = next((outcome for outcome in outcomes if mutant.id in outcome.pitfalls), alike[0])
        first.pitfalls = [mutant.id] if first in alike else first.pitfalls
        for outcome in (outcome for outcome in alike if outcome is not first):
            outcome.pitfalls = []
            for each in (outcome, *(other for other in outcomes if other.blocked_by == outcome.check.id)):
                each.block(first)


def _shown_by(mutant: Runner, failed: Sequence[CheckOutcome]) -> Iterator[CheckOutcome]:
    """Those that it fails with the same numbers, and if there are any, those that it crashes in alike."""
    capabilities = mutant.capabilities
    same = [o for o in failed if reproduces(capabilities, o, partial(mutant.violation, o.check))]
    yield from same
    for outcome in (o for o in failed if same and o not in same and o.violation.error):
        found = ((mine, mutant.violation(outcome.check, case)) for case, mine in outcome.failures)
        if all(theirs and fail_alike(capabilities, mine, theirs) for mine, theirs in found):
            yield outcome
