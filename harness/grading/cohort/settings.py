"""What a class is graded with, and a hash that changes whenever a grade might."""

import hashlib
import sys
from pathlib import Path
from typing import Literal

import msgspec

from harness.grading.assignment import Assignment
from harness.grading.cohort.installation import library_versions, package_files


class GradingSettings(msgspec.Struct, frozen=True):
    assignment: Assignment
    only: Literal["code", "tests"] | None = None
    ref_deps: bool = False
    require_confinement: bool = False

    def digest(self) -> str:
        # These only label the sheets, and a mutant folder counts by its content.
        graded = msgspec.structs.replace(self.assignment, title="", points=1.0, canvas_id=None, mutants=())
        digest = hashlib.sha256(
            msgspec.json.encode(
                [graded, self.only, self.ref_deps, sys.version, library_versions()], order="sorted"
            )
        )
        files = [(str(name), path) for name, path in package_files()]
        files += [(path.name, path) for folder in self.assignment.mutants for path in mutant_files(folder)]
        for name, path in files:
            digest.update(ascii(name).encode() + hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()


def mutant_files(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if ".toml" in path.name.lower() and path.is_file())
