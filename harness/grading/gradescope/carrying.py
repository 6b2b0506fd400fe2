"""Copies an assignment into the autograder's zip, and finds it again once that is unpacked."""

from collections.abc import Callable
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from harness.assignments import BUILT_IN
from harness.grading.assignment import Assignment
from harness.grading.assignment_keys import FILE_NAME, with_paths
from harness.grading.cases import cases_of, stored_form
from harness.grading.part import Part
from harness.grading.solution import files_in
from harness.mutants.catalogue import mutant_files

_OWN = "assignment"
_BUILT_IN = "lib/harness/assignments"  # comes with the package


def carried(assignment: Assignment) -> tuple[Assignment, dict[str, bytes]]:
    """The files, wherever they lay, and the assignment with their names in the zip as its paths."""
    if Path(assignment.file).is_relative_to(BUILT_IN):
        return _moved(
            assignment, lambda path: f"{_BUILT_IN}/{Path(path).relative_to(BUILT_IN).as_posix()}"
        ), {}
    files = {f"given/{name}": path.read_bytes() for name, path in assignment.tests.by_name().items()}
    tests = replace(
        assignment.tests, files=tuple(f"given/{Path(name).name}" for name in assignment.tests.files)
    )
    mutants = {f"mutants/{at}": top for at, top in enumerate(assignment.mutants, 1) if mutant_files(top)}
    for name, top in mutants.items():
        files |= {
            f"{name}/{path.relative_to(top).as_posix()}": path.read_bytes() for path in mutant_files(top)
        }
    moved = replace(assignment, file="", mutants=tuple(mutants), tests=tests, instructions="", starter="")
    return (_with_content(moved, assignment, files) if assignment.parts else moved), files


def unpacked(assignment: Assignment, source: Path) -> Assignment:
    return _moved(assignment, lambda name: str(source.resolve() / name))


def _moved(assignment: Assignment, change: Callable[[str], str]) -> Assignment:
    return replace(with_paths(assignment, change), file=assignment.file and change(assignment.file))


def _with_content(moved: Assignment, assignment: Assignment, files: dict[str, bytes]) -> Assignment:
    """Adds to `files` all that goes with [[parts]]."""

    def add(path: Path, folder: str) -> str:
        """It keeps its own name, by which a mutant may know it."""
        found = files_in(path).items() if path.is_dir() else [("", path)]
        name = f"{_OWN}/{folder}/{path.name}"
        files.update({f"{name}/{inner}".rstrip("/"): file.read_bytes() for inner, file in found})
        return name if found else ""

    parts = []
    for keys, part in zip(assignment.parts, assignment.folder.parts, strict=True):
        binding, cases = f"{_OWN}/bindings/{part.name}.toml", f"{_OWN}/cases/{part.name}.jsonl"
        files[binding] = _binding(part)
        files[cases] = stored_form(part, cases_of(part).rows)
        files |= {f"{_OWN}/supplied/{path}": data for path, data in part.supplied.items()}
        contract = keys.contract and add(Path(keys.contract), f"contracts/{part.name}")
        parts.append(replace(keys, binding=binding, cases=cases, contract=contract))
    rewrites = [add(Path(top), f"rewrites/{at}") for at, top in enumerate(assignment.rewrites, 1)]
    return replace(
        moved,
        file=f"{_OWN}/{FILE_NAME}",
        parts=tuple(parts),
        solution=assignment.solution and add(Path(assignment.solution), "private"),
        rewrites=tuple(filter(None, rewrites)),
    )


def _binding(part: Part) -> bytes:
    supplied = sorted({f"../supplied/{path.parts[0]}" for path in part.supplied})
    return tomlkit.dumps(part.binding_table() | {"supplied": supplied}).encode()
