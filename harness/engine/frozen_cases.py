"""An assignment's stored cases, on which the same code always gets the same result."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from harness.base.installation import cache_folder, package_folders
from harness.calling.subject import ONE_CALL, Observation, Request, Subject
from harness.engine.overlap import in_lanes
from harness.engine.runner import Attempt, CheckOutcome, Runner, run_checks
from harness.properties.check import Check
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.family import Family
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.spec import Capabilities, Case


class _RunOnce:
    """Remembers the plain run of each case that is a key of `seen`."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.seen: dict[Case, Observation | None] = {}

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if request != ONE_CALL or case not in self.seen:
            return self._subject.run(case, request)
        seen = self.seen[case] = self.seen[case] or self._subject.run(case, request)
        return seen


class FrozenCases:
    """Recipes, by check. `seed` refills their values, and keeps the sizes and lengths."""

    def __init__(self, family: Family, rows: Sequence[tuple[str, Recipe]], seed: int | str = 0) -> None:
        self._family, stored = family, msgspec.json.Encoder().encode_lines(rows)
        self._salt = zlib.crc32(str(seed).encode()) if seed else 0
        self.recipes: dict[str, list[Recipe]] = {}
        for check_id, recipe in rows:
            self.recipes.setdefault(check_id, []).append(recipe)
        self.hash = hashlib.sha256(stored).hexdigest()[:12]  # not of the seed, which it would give away
        self.oracle = OracleCache(family.formula, self._cache_file())
        self._built: dict[tuple[object, str], dict[bytes, Case]] = {}

    def cases(self, check: Check, capabilities: Capabilities) -> Iterator[Case]:
        """Checks with the default inputs have the same recipes, and get the very same cases."""
        inputs = "" if check.inputs == InputSpace() else check.id
        built = self._built.setdefault(((capabilities.features, capabilities.arrays), inputs), {})
        for recipe in self.recipes.get(check.id, ()):
            if (at := msgspec.json.encode(recipe)) not in built:
                built[at] = self._family.builder.build(capabilities, check.inputs, recipe, self._salt)
                for array in (*built[at].arrays.values(), *built[at].upstream.values()):
                    array.flags.writeable = False  # the next submission gets it too
            yield built[at]

    def run_checks(self, runner: Runner, checks: Sequence[Check]) -> list[CheckOutcome]:
        subject = _RunOnce(runner.subject)

        def search(check: Check, attempt: Attempt) -> None:
            def shared(case: Case) -> float:
                subject.seen.setdefault(case)
                return attempt(case)

            work = shared if check.inputs == InputSpace() else attempt
            in_lanes(work, self.cases(check, runner.capabilities), check.interleaved)

        self.oracle.keeping = True
        try:
            return list(run_checks(runner.of(subject), checks, search))
        finally:
            self.oracle.save()

    def _cache_file(self) -> Path:
        digest = hashlib.sha256(f"{self.hash} {self._salt} {np.__version__}".encode())
        for source in sorted(package_folders()["harness.spec"].rglob("*.py")):
            digest.update(source.read_bytes())
        return cache_folder() / f"{self._family.name}-{digest.hexdigest()[:20]}.npz"
