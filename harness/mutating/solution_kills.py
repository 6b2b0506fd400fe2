"""Finds out whether the checks of an assignment's parts tell an edited solution from the right one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from harness.calling.subject import CodeError
from harness.engine.causes import cause_of
from harness.engine.runner import Runner
from harness.engine.similarity import fail_alike
from harness.grading.code.grading import CodeGrader
from harness.grading.grader import Grader
from harness.grading.part import Part
from harness.grading.solution import Solution, Sources
from harness.mutating.kills import FIRST_PASS
from harness.properties.check import Check
from harness.properties.context import Violation
from harness.sandbox.ending import WorkerEnded
from harness.spec import Capabilities, Case

# The checks that a thorough student's suite has too. They kill the most, and so go first.
TELLING = ("formula", "shapes", "masked-weights", "gradients", "optional", "methods", "empty-row", "future")
SLIGHT = 0.01
SAMPLES = 8  # cases on which two mutants must agree to be the same


@dataclass
class SolutionKill:
    """The first failure of an edited solution."""

    part: Part
    check: Check
    capabilities: Capabilities
    violations: list[Violation | None]  # that failure, and then what the check's first cases give

    @property
    def is_slight(self) -> bool:
        """Whether a test with a generous tolerance would miss it."""
        found = ((each.got, each.expected) for each in self.violations if each)
        return all(
            got is not None
            and expected is not None
            and got.shape == expected.shape
            and np.allclose(got, expected, SLIGHT, SLIGHT)
            for got, expected in found
        )

    def is_like(self, other: "SolutionKill") -> bool:
        return (self.part, self.check.id) == (other.part, other.check.id) and all(
            fail_alike(self.capabilities, mine, theirs) if mine and theirs else mine is theirs
            for mine, theirs in zip(self.violations, other.violations, strict=True)
        )


@dataclass
class SolutionTrial:
    """How an edited solution fared."""

    kills: list[SolutionKill] = field(default_factory=list)  # one for each part that it fails
    crash: str = ""  # the first time that it gave no answer
    imports: bool = True

    @property
    def status(self) -> Literal["killed", "survived", "error"]:
        return "killed" if self.kills else "error" if self.crash else "survived"

    @property
    def failure(self) -> str:
        """Why it does not count as killed."""
        if not self.crash:
            return "no check tells it from the solution"
        return f"it {'only crashes' if self.imports else 'cannot be imported'}: {self.crash}"

    def is_like(self, other: "SolutionTrial") -> bool:
        mine, theirs = self.kills, other.kills
        return 0 < len(mine) == len(theirs) and all(map(SolutionKill.is_like, mine, theirs))


class SolutionKillFinder:
    """Runs each part's checks on edited solutions, until the first fails. A hazard is no kill."""

    def __init__(self, grader: Grader, solution: Solution) -> None:
        self._code = grader.code
        self._files = {part: set(solution.run_by(part.file)) for part in grader.code}

    def trial(
        self, changes: Sources, parts: Sequence[Part] | None = None, quick: bool = False
    ) -> SolutionTrial:
        """A `quick` one ends at the first kill or crash. In any other, a crash on only some inputs kills."""
        trial = SolutionTrial()
        for part in (p for p in (self._code if parts is None else parts) if self._files[p] & changes.keys()):
            with self._code[part].running_solution(changes) as (runner, subject):
                try:
                    error: CodeError | WorkerEnded | None = subject.load()
                except WorkerEnded as ended:
                    error = ended
                if error:
                    return SolutionTrial(crash=cause_of(error)[0], imports=False)
                try:
                    _try(trial, self._code[part], runner, quick)
                except WorkerEnded as ended:
                    trial.crash = trial.crash or cause_of(ended)[0]
            if quick and (trial.kills or trial.crash):
                break
        return trial


def _try(trial: SolutionTrial, code: CodeGrader, runner: Runner, quick: bool) -> None:
    failure: tuple[Check, Violation] | None = None
    for check, case in _in_order(code, runner.capabilities, quick):
        if (violation := runner.violation(check, case)) and not violation.hazard:
            failure = check, violation
            break
    if not failure:
        return
    check, violation = failure
    cases = islice(code.corpus.cases(check, runner.capabilities), SAMPLES)
    found = [violation, *(runner.violation(check, case) for case in cases)]
    if crash := next(filter(_is_crash, (each.error for each in found if each)), None):
        trial.crash = trial.crash or cause_of(crash)[0]
        every = (case for _, case in _in_order(code, runner.capabilities))
        if quick or all(_is_crash(runner.subject.run(case).error) for case in every):
            return
    trial.kills.append(SolutionKill(code.part, check, runner.capabilities, found))


def _is_crash(error: CodeError | None) -> bool:
    return error is not None and error.kind != "misshapen"


def _in_order(
    code: CodeGrader, capabilities: Capabilities, quick: bool = False
) -> Iterator[tuple[Check, Case]]:
    """A few cases of every check, and then the rest: if `quick`, only those of the telling checks."""
    checks = [c for c in code.checks if c.grading == "required" and not c.why_skipped(capabilities)]
    checks.sort(key=lambda check: (*TELLING, check.id).index(check.id))
    again = [check for check in checks if check.id in TELLING or not quick]
    for chosen, start, stop in ((checks, 0, FIRST_PASS), (again, FIRST_PASS, None)):
        for check in chosen:
            yield from ((check, case) for case in islice(code.corpus.cases(check, capabilities), start, stop))
