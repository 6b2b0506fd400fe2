"""Sifts mutmut's mutations of an assignment's solution down to those that are fair to grade tests by."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from harness.grading.grader import Grader
from harness.grading.part import Part
from harness.grading.solution import Solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.mutant import Mutant
from harness.mutating.edits import one_edit
from harness.mutating.generating import CRASH, MESSAGE, REPEAT, smallest_difference, without_messages
from harness.mutating.operators import SourceChange, changes_of
from harness.mutating.reach import reached_by
from harness.mutating.solution_kills import TELLING, SolutionKill, SolutionKillFinder

SURVIVES = "pass the checks"


class SolutionChange(NamedTuple):
    """A mutation of one file, and the parts that may run it."""

    file: PurePosixPath
    change: SourceChange
    parts: list[Part]


class GeneratedMutant(NamedTuple):
    """A mutant whose texts show nothing of the solution, since students read them."""

    mutant: Mutant
    summary: str  # for the instructor alone


class SolutionMutantFilter:
    """Keeps the mutations that run, are killed, and differ from every known mutant."""

    def __init__(self, grader: Grader, solution: Solution) -> None:
        self._assignment, self._parts, self._solution = grader.assignment, grader.folder.parts, solution
        self._finder, self._sources = SolutionKillFinder(grader, solution), solution.sources
        self.dropped: Counter[str] = Counter()  # mutations, by the reason
        self.tried = 0

    def mutants(
        self, tracked: Callable[[list[SolutionChange]], Iterable[SolutionChange]]
    ) -> list[GeneratedMutant]:
        """`tracked` may show progress."""
        existing = solution_mutants(self._assignment)
        known = [kill for e in existing for files in e.versions for kill in self._finder.trial(files).kills]
        found, changes = [], list(self._changes())
        self.tried = len(changes)
        for each in tracked(changes):
            file, change, parts = each
            if without_messages(change.source) == without_messages(self._sources[file]):
                self.dropped[MESSAGE] += 1
            elif not (trial := self._finder.trial({file: change.source}, parts, quick=True)).kills:
                self.dropped[CRASH if trial.crash else SURVIVES] += 1
            elif any(map(trial.kills[0].is_like, known)):
                self.dropped[REPEAT] += 1
            else:
                known.append(trial.kills[0])
                found.append(self._generated(each, trial.kills[0]))
        tiers = {each.mutant.tier for each in existing} | {each.mutant.tier for each in found}
        if tiers == {"stretch"}:  # none would count
            return [each._replace(mutant=replace(each.mutant, tier="scored")) for each in found]
        return found

    def _changes(self) -> Iterator[SolutionChange]:
        """In the functions that a part may call. The course's own helper files are not students' to test."""
        callers: dict[PurePosixPath, dict[int, list[Part]]] = {}
        for part in self._parts:
            for function in (f for f in reached_by(part, self._solution) if f.file not in part.supplied):
                for line in function.lines:
                    callers.setdefault(function.file, {}).setdefault(line, []).append(part)
        for file, by_line in sorted(callers.items()):
            for change in changes_of(self._sources[file], by_line):
                yield SolutionChange(file, change, by_line[change.line])

    def _generated(self, each: SolutionChange, kill: SolutionKill) -> GeneratedMutant:
        (file, change, _), source = each, self._sources[each.file]
        edit = replace(one_edit(source, change.source), file=str(file))
        digest = hashlib.sha256(ascii(edit).encode()).hexdigest()[:6]
        name = re.sub(r"[^A-Za-z0-9]+", "-", kill.part.name).strip("-")[:50] or "part"
        mutant = Mutant(
            id=f"{name}-{digest}",
            title=f"a small change in the part `{kill.part.name}`, which fails the check `{kill.check.id}`",
            edits=(edit,),
            tier="scored" if kill.check.id in TELLING and not kill.is_slight else "stretch",
            test_hint=f"Test this: {kill.check.claim}",
            generated=True,
        )
        before, after = smallest_difference(source, change.source)
        return GeneratedMutant(mutant, f"in {change.function}, `{before}` becomes `{after}`")
