"""Finds out which of our own properties kill a mutant. A kill is a failed comparison, never an exception."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from harness.base.errors import HarnessError
from harness.engine.causes import cause_of
from harness.engine.examples import example_of, smallest
from harness.engine.references import ReferencePool, framework_of
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import fail_alike
from harness.families.family import Family
from harness.properties.check import Check
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.corpus import draw_recipes, read_corpus
from harness.properties.violation import Violation
from harness.reports.model import Example
from harness.sandbox.ending import WorkerEnded
from harness.spec.case import Case

FIRST_PASS = 6  # cases of each law. The rest are tried only on a mutant that is still alive.


@dataclass
class KillRecord:
    """Of one mutated source."""

    source: str
    flavour: str
    kills: dict[str, tuple[Case, Violation]] = field(default_factory=dict)  # the first, for each law
    crash: str = ""  # the first time that it gave no answer

    @property
    def status(self) -> Literal["killed", "survived", "error"]:
        return "killed" if self.kills else "error" if self.crash else "survived"


class KillFinder:
    """Uses a course's frozen corpus, and for other families cases drawn from a fixed seed."""

    def __init__(self, family: Family, references: ReferencePool) -> None:
        self._family, self._references = family, references
        self._answers = OracleCache(family.theory)
        self._answers.keeping = True
        self._recipes = read_corpus(family.course.corpus) if family.course else {}
        self._cases: dict[tuple[str, str, int], list[Case]] = {}
        self._laws: dict[str, list[Check]] = {}

    def laws(self, flavour: str) -> list[Check]:
        """Those that apply to the reference. A hazard that it has itself cannot tell a mutant from it."""
        if flavour not in self._laws:
            family, capabilities = self._family, self._family.reference_capabilities(framework_of(flavour))
            laws = family.graded if family.course else [law for law in family.checks if law.fuzzing != "off"]
            runner = self.runner(self._references.catalogue.references[flavour], flavour)
            self._laws[flavour] = []
            for law in (law for law in laws if not law.why_skipped(capabilities)):
                found = (runner.violation(law, case) for case in self.cases(law, flavour))
                if not (violation := next(filter(None, found), None)):
                    self._laws[flavour].append(law)
                elif family.course or not (violation.hazard or law.fuzzing == "hazard"):
                    raise HarnessError(
                        f"The {flavour} reference fails the check `{law.id}`: {violation.message}"
                    )
        return self._laws[flavour]

    def cases(self, law: Check, flavour: str, every: bool = False) -> list[Case]:
        """Those of the first pass, or `every` one."""
        count = law.trials if every else min(law.trials, max(FIRST_PASS, len(law.draw.variants)))
        key = (law.id, framework_of(flavour), count)
        if key not in self._cases:
            theory, capabilities = self._family.theory, self._family.reference_capabilities(key[1])
            recipes = self._recipes.get(law.id, [])[:count] or draw_recipes(theory, capabilities, law, count)
            self._cases[key] = [build_case(theory, capabilities, law.draw, recipe) for recipe in recipes]
        return self._cases[key]

    def runner(self, source: str, flavour: str) -> Runner:
        family, subject = self._family, self._references.of_source(source, flavour)
        capabilities = family.reference_capabilities(framework_of(flavour))
        return Runner(family.theory, capabilities, subject, self._answers, grading=bool(family.course))

    def record(
        self, source: str, flavour: str, every_law: bool = True, likely: Sequence[str] = ()
    ) -> KillRecord:
        """Without `every_law` it stops at the first kill, and tries the `likely` laws first."""
        record, runner = KillRecord(source, flavour), self.runner(source, flavour)
        laws = sorted(self.laws(flavour), key=lambda law: law.id not in likely)
        try:
            for every in (False, True):
                for law in laws if not record.kills else ():
                    for case, violation in self._violations(runner, law, self.cases(law, flavour, every)):
                        if not (problem := violation.problem) or problem.kind == "misshapen":
                            record.kills[law.id] = (case, violation)
                            break
                        record.crash = record.crash or cause_of(problem)[0]
                    if record.kills and not every_law:
                        break
        except WorkerEnded as ended:
            record.crash = cause_of(ended)[0]
        return record

    def behaves_like(self, record: KillRecord, source: str) -> bool:
        """Whether another source fails where the mutant does, in the same way, and nowhere else."""
        other, mine = self.runner(source, record.flavour), self.runner(record.source, record.flavour)
        laws = {law.id: law for law in self.laws(record.flavour)}
        kills = ((laws[name], case, violation) for name, (case, violation) in record.kills.items())
        rest = (
            (law, case, mine.violation(law, case))
            for law in laws.values()
            for case in self.cases(law, record.flavour)
        )
        try:
            for law, case, first in chain(kills, rest):
                second = other.violation(law, case)
                if (first or second) and not (
                    first and second and fail_alike(mine.capabilities, first, second)
                ):
                    return False
        except WorkerEnded:
            return False
        return True

    def smallest_input(self, record: KillRecord) -> tuple[str, Example]:
        """The message and the example of the first law that kills the mutant."""
        law = next(law for law in self.laws(record.flavour) if law.id in record.kills)
        runner = self.runner(record.source, record.flavour)
        violation = smallest(runner, CheckOutcome(law, failures=[record.kills[law.id]]))[1]
        return violation.message, example_of(runner, violation)

    @staticmethod
    def _violations(runner: Runner, law: Check, cases: Sequence[Case]) -> Iterator[tuple[Case, Violation]]:
        return ((case, violation) for case in cases if (violation := runner.violation(law, case)))
