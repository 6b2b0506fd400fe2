"""Finds out which of our own checks kill a mutant. A kill is a failed comparison, never an exception."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Literal

from harness.base.errors import HarnessError
from harness.calling.call_spec import CallSpec
from harness.engine.causes import cause_of
from harness.engine.examples import example_of, smallest
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import fail_alike
from harness.grading.assignment_folder import reference_part
from harness.grading.cases import frozen_cases
from harness.properties.check import Check
from harness.properties.context import Rules, Violation
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.reference import Reference
from harness.reports.model import Example
from harness.sandbox.ending import WorkerEnded
from harness.spec import Case

FIRST_PASS = 6  # cases of each check. The rest are tried only on a mutant that is still alive.


@dataclass
class KillRecord:
    """Which checks kill one mutated reference."""

    mutated: Reference
    kills: dict[str, tuple[Case, Violation]] = field(default_factory=dict)  # the first, for each check
    crash: str = ""  # the first time that it gave no answer

    @property
    def status(self) -> Literal["killed", "survived", "error"]:
        return "killed" if self.kills else "error" if self.crash else "survived"


class KillFinder:
    """Runs checks on mutants: on an assignment's stored cases, or else on cases drawn from a fixed seed."""

    def __init__(self, references: ReferencePool) -> None:
        self._family, self._references = references.family, references
        part = reference_part(self._family.name)
        self._frozen = frozen_cases(part) if part else None
        self._rules = part.rules if part else Rules()
        self._oracle = OracleCache(self._family.formula)
        self._oracle.keeping = True
        self._cases: dict[tuple[CallSpec, str, tuple[str, ...], str, int], list[Case]] = {}
        self._checks: dict[Reference, list[Check]] = {}

    def checks(self, mutated: Reference) -> list[Check]:
        """Those that apply to the reference. A hazard that it has itself cannot tell a mutant from it."""
        family, graded = self._family, self._rules.graded
        pool = family.references if mutated.spec is family.reference_spec else family.released
        if (reference := pool[mutated.flavour].with_variants(mutated.variants)) not in self._checks:
            runner, self._checks[reference] = self.runner(reference), []
            for check in family.graded if graded else family.fuzzed:
                if check.why_skipped(reference.capabilities):
                    continue
                found = (runner.violation(check, case) for case in self.cases(check, reference))
                if not (violation := next(filter(None, found), None)):
                    self._checks[reference].append(check)
                elif graded or not (violation.hazard or check.fuzzing == "hazard"):
                    raise HarnessError(
                        f"The {reference.flavour} reference fails the check `{check.id}`: {violation.message}"
                    )
        return self._checks[reference]

    def cases(self, check: Check, reference: Reference, every: bool = False) -> list[Case]:
        """Those of the first pass, or `every` one."""
        count = check.trials if every else min(check.trials, max(FIRST_PASS, len(check.inputs.scenarios)))
        key = (reference.spec, reference.framework.name, reference.variants, check.id, count)
        if key not in self._cases:
            stored = islice(self._frozen.cases(check, reference.capabilities), count) if self._frozen else ()
            self._cases[key] = list(stored) or self._family.sample(check, reference.capabilities, count)
        return self._cases[key]

    def runner(self, reference: Reference) -> Runner:
        return Runner.bounded(self._oracle, reference.capabilities, self._references[reference], self._rules)

    def record(
        self,
        mutated: Reference,
        every_check: bool = True,
        likely: Sequence[str] = (),
        until_crash: bool = False,
    ) -> KillRecord:
        """Without `every_check` it stops at the first kill, and tries the `likely` checks first."""
        record, runner = KillRecord(mutated), self.runner(mutated)
        checks = sorted(self.checks(mutated), key=lambda check: check.id not in likely)
        try:
            for every in (False, True):
                for check in checks if not record.kills else ():
                    for case in self.cases(check, mutated, every):
                        if not (violation := runner.violation(check, case)):
                            continue
                        if not violation.error or violation.error.kind == "misshapen":
                            record.kills[check.id] = (case, violation)
                            break
                        record.crash = record.crash or cause_of(violation.error)[0]
                        if until_crash:
                            return record
                    if record.kills and not every_check:
                        break
        except WorkerEnded as ended:
            record.crash = cause_of(ended)[0]
        return record

    def behaves_like(self, record: KillRecord, other: Reference) -> bool:
        """Whether another mutant fails where this one does, in the same way, and nowhere else."""
        mine, checks = self.runner(record.mutated), {check.id: check for check in self.checks(record.mutated)}
        theirs = mine.of(self._references[other])
        kills = ((checks[name], case, violation) for name, (case, violation) in record.kills.items())
        rest = (
            (check, case, mine.violation(check, case))
            for check in checks.values()
            for case in self.cases(check, record.mutated)
        )
        try:
            for check, case, first in chain(kills, rest):
                second = theirs.violation(check, case)
                alike = first and second and fail_alike(mine.capabilities, first, second)
                if (first or second) and not alike:
                    return False
        except WorkerEnded:
            return False
        return True

    def smallest_input(self, record: KillRecord) -> tuple[str, Example]:
        """The message and the example of the first check that kills the mutant."""
        check = next(check for check in self.checks(record.mutated) if check.id in record.kills)
        runner = self.runner(record.mutated)
        violation = smallest(runner, CheckOutcome(check, failures=[record.kills[check.id]]))[1]
        return violation.message, example_of(runner, violation)
