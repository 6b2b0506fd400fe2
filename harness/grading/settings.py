"""What submissions are graded with, and a hash that changes whenever a grade might."""

import hashlib
import sys
from typing import Literal

import msgspec

from harness.grading.assignment import Assignment
from harness.mutants.catalogue import mutant_files


class GradingSettings(msgspec.Struct, frozen=True):
    """An assignment, and the options of the command that grades with it."""

    assignment: Assignment
    only: Literal["code", "tests"] | None = None
    ref_deps: bool = False
    require_confinement: bool = False

    def digest(self) -> str:
        from harness.grading.dependencies import library_versions, package_files  # slow, and only for a class

        # These only label the sheets, and folders count by their content.
        graded = msgspec.structs.replace(self.assignment, title="", points=1.0, canvas_id=None, mutants=())
        parts = tuple(msgspec.structs.replace(p, binding="", cases="", contract="") for p in graded.parts)
        graded = msgspec.structs.replace(
            graded, parts=parts, file="", solution="", rewrites=(), instructions="", starter=""
        )
        given = msgspec.structs.replace(graded.tests, files=())
        graded = msgspec.structs.replace(graded, tests=given, scoring=graded.scoring_rule)
        facts = [graded, self.only, self.ref_deps, sys.version, library_versions()]
        digest = hashlib.sha256(msgspec.json.encode(facts, order="sorted"))
        files = [(str(name), path) for name, path in package_files()]
        files += [(path.name, path) for folder in self.assignment.mutants for path in mutant_files(folder)]
        files += self.assignment.tests.by_name().items()
        contents = ((name, path.read_bytes()) for name, path in files)
        for name, data in (*contents, *self.assignment.folder.graded_files().items()):
            digest.update(ascii(name).encode() + hashlib.sha256(data).digest())
        return digest.hexdigest()
