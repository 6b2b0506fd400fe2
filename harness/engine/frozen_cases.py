"""Examines code on a course's frozen corpus, so that the same code always gets the same result."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.engine.overlap import in_lanes
from harness.engine.runner import CheckOutcome, Runner, run_checks
from harness.families.family import Family, folder_of
from harness.properties.check import Check
from harness.properties.context import ONE_CALL
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.corpus import read_corpus
from harness.properties.inputs.recipe import InputSpace
from harness.properties.theory import Subject
from harness.spec.case import CallStyle, Case, Observation

CACHE_VARIABLE = "HARNESS_CACHE_DIR"


class _RunOnce:
    """Remembers the plain run of each case whose id is a key of `seen`."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.seen: dict[int, Observation | None] = {}

    def run(self, case: Case, mode: CallStyle) -> Observation:
        if mode != ONE_CALL or id(case) not in self.seen:
            return self._subject.run(case, mode)
        seen = self.seen[id(case)] = self.seen[id(case)] or self._subject.run(case, mode)
        return seen


class FrozenCases:
    """`seed` refills the values, and keeps the sizes and the masks' lengths."""

    def __init__(self, family: Family, seed: int | str = 0) -> None:
        assert family.course
        self._family = family
        self._salt = zlib.crc32(str(seed).encode()) if seed else 0
        self._recipes = read_corpus(family.course.corpus)
        # Of the recipes and of whether there is a seed, but not of the seed, which a hash would give away.
        self.hash = hashlib.sha256(family.course.corpus.read_bytes()).hexdigest()[:12] + (
            "+seed" if seed else ""
        )
        self._answers = OracleCache(family.theory, self._cache_file())
        self._cases: dict[tuple[frozenset[str], str], dict[int, Case]] = {}

    def runner(self, subject: Subject, flavour: str) -> Runner:
        family = self._family
        return Runner(
            family.theory, family.reference_capabilities(flavour), subject, self._answers, grading=True
        )

    def run_checks(self, runner: Runner, laws: Sequence[Check]) -> Iterator[CheckOutcome]:
        subject = _RunOnce(runner.subject)

        def cases(law: Check) -> Iterator[Case]:
            is_shared = law.draw == InputSpace()  # the laws with the default draw have the same recipes
            built = self._cases.setdefault((runner.capabilities.features, "" if is_shared else law.id), {})
            for at, recipe in enumerate(self._recipes[law.id]):
                if at not in built:
                    built[at] = build_case(runner.theory, runner.capabilities, law.draw, recipe, self._salt)
                    for array in built[at].arrays.values():
                        array.flags.writeable = False  # the next submission gets it too
                if is_shared:
                    subject.seen.setdefault(id(built[at]))
                yield built[at]

        self._answers.keeping = True
        try:
            yield from run_checks(
                runner.of(subject), laws, lambda law, attempt: in_lanes(attempt, cases(law))
            )
        finally:
            self._answers.save()

    def _cache_file(self) -> Path:
        digest = hashlib.sha256(f"{self.hash} {self._salt} {np.__version__}".encode())
        for source in sorted(folder_of("spec").rglob("*.py")):
            digest.update(source.read_bytes())
        if not (folder := os.environ.get(CACHE_VARIABLE)):
            from platformdirs import user_cache_dir

            folder = user_cache_dir("attention-harness")
        return Path(folder, f"{self._family.name}-{digest.hexdigest()[:20]}.answers")
