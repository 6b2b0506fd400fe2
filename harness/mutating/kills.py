"""Finds out which of our own properties kill a mutant. A kill is a failed comparison, never an exception."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from harness.base.errors import HarnessError
from harness.engine.causes import cause_of
from harness.engine.examples import example_of, smallest
from harness.engine.references import Bench, framework_of
from harness.engine.runner import Examiner, Outcome
from harness.engine.similarity import fail_alike
from harness.families.family import Family
from harness.properties.check import Property
from harness.properties.expectations.oracle_cache import Answers
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.corpus import draw_recipes, read_corpus
from harness.properties.violation import Violation
from harness.reports.model import Example
from harness.sandbox.ending import WorkerEnded
from harness.spec.case import Case

FIRST_PASS = 6  # cases of each law. The rest are tried only on a mutant that is still alive.


@dataclass
class Fate:
    """Of one mutated source."""

    source: str
    flavour: str
    kills: dict[str, tuple[Case, Violation]] = field(default_factory=dict)  # the first, for each law
    trouble: str = ""  # the first time that it gave no answer

    @property
    def status(self) -> Literal["killed", "survived", "error"]:
        return "killed" if self.kills else "error" if self.trouble else "survived"


class KillFinder:
    """Uses a course's frozen corpus, and for other families cases drawn from a fixed seed."""

    def __init__(self, family: Family, bench: Bench) -> None:
        self._family, self._bench = family, bench
        self._answers = Answers(family.theory)
        self._answers.keeping = True
        self._recipes = read_corpus(family.course.corpus) if family.course else {}
        self._cases: dict[tuple[str, str, int], list[Case]] = {}
        self._laws: dict[str, list[Property]] = {}

    def laws(self, flavour: str) -> list[Property]:
        """Those that apply to the reference. A hazard that it has itself cannot tell a mutant from it."""
        if flavour not in self._laws:
            family, profile = self._family, self._family.reference_profile(framework_of(flavour))
            laws = (
                family.graded if family.course else [law for law in family.properties if law.fuzzing != "off"]
            )
            examiner = self.examiner(self._bench.catalogue.references[flavour], flavour)
            self._laws[flavour] = []
            for law in (law for law in laws if not law.why_skipped(profile)):
                found = (examiner.violation(law, case) for case in self.cases(law, flavour))
                if not (violation := next(filter(None, found), None)):
                    self._laws[flavour].append(law)
                elif family.course or not (violation.hazard or law.fuzzing == "hazard"):
                    raise HarnessError(
                        f"The {flavour} reference fails the check `{law.id}`: {violation.message}"
                    )
        return self._laws[flavour]

    def cases(self, law: Property, flavour: str, every: bool = False) -> list[Case]:
        """Those of the first pass, or `every` one."""
        count = law.trials if every else min(law.trials, max(FIRST_PASS, len(law.draw.variants)))
        key = (law.id, framework_of(flavour), count)
        if key not in self._cases:
            theory, profile = self._family.theory, self._family.reference_profile(key[1])
            recipes = self._recipes.get(law.id, [])[:count] or draw_recipes(theory, profile, law, count)
            self._cases[key] = [build_case(theory, profile, law.draw, recipe) for recipe in recipes]
        return self._cases[key]

    def examiner(self, source: str, flavour: str) -> Examiner:
        family, subject = self._family, self._bench.of_source(source, flavour)
        profile = family.reference_profile(framework_of(flavour))
        return Examiner(family.theory, profile, subject, self._answers, grading=bool(family.course))

    def fate(self, source: str, flavour: str, every_law: bool = True, likely: Sequence[str] = ()) -> Fate:
        """Without `every_law` it stops at the first kill, and tries the `likely` laws first."""
        fate, examiner = Fate(source, flavour), self.examiner(source, flavour)
        laws = sorted(self.laws(flavour), key=lambda law: law.id not in likely)
        try:
            for every in (False, True):
                for law in laws if not fate.kills else ():
                    for case, violation in self._violations(examiner, law, self.cases(law, flavour, every)):
                        if not (problem := violation.problem) or problem.kind == "misshapen":
                            fate.kills[law.id] = (case, violation)
                            break
                        fate.trouble = fate.trouble or cause_of(problem)[0]
                    if fate.kills and not every_law:
                        break
        except WorkerEnded as ended:
            fate.trouble = cause_of(ended)[0]
        return fate

    def behaves_like(self, fate: Fate, source: str) -> bool:
        """Whether another source fails where the mutant does, in the same way, and nowhere else."""
        other, mine = self.examiner(source, fate.flavour), self.examiner(fate.source, fate.flavour)
        laws = {law.id: law for law in self.laws(fate.flavour)}
        kills = ((laws[name], case, violation) for name, (case, violation) in fate.kills.items())
        rest = (
            (law, case, mine.violation(law, case))
            for law in laws.values()
            for case in self.cases(law, fate.flavour)
        )
        try:
            for law, case, first in chain(kills, rest):
                second = other.violation(law, case)
                if (first or second) and not (first and second and fail_alike(mine.profile, first, second)):
                    return False
        except WorkerEnded:
            return False
        return True

    def smallest_input(self, fate: Fate) -> tuple[str, Example]:
        """The message and the example of the first law that kills the mutant."""
        law = next(law for law in self.laws(fate.flavour) if law.id in fate.kills)
        examiner = self.examiner(fate.source, fate.flavour)
        violation = smallest(examiner, Outcome(law, failures=[fate.kills[law.id]]))[1]
        return violation.message, example_of(examiner, violation)

    @staticmethod
    def _violations(
        examiner: Examiner, law: Property, cases: Sequence[Case]
    ) -> Iterator[tuple[Case, Violation]]:
        return ((case, violation) for case in cases if (violation := examiner.violation(law, case)))
