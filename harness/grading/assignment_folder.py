"""An assignment's content: its parts, its solution and what goes with them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from harness.assignments import BUILT_IN
from harness.base.errors import UsageError, nearest
from harness.grading.assignment_keys import FILE_NAME, AssignmentKeys, PartKeys, read_keys
from harness.grading.part import Part, as_one_assignment, read_part
from harness.grading.solution import Solution, files_in, read_solution

MAX_PARTS = 50
_PART_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")


@dataclass(frozen=True, eq=False)
class AssignmentFolder:
    """What an assignment file names. A file that adjusts a built-in assignment has that one's."""

    file: Path
    parts: tuple[Part, ...]
    solution: Solution | None  # None in the students' copy, and where `uses_references`
    uses_references: bool  # the solution is the family's references, which the family's mutants edit
    mutants: tuple[str, ...]
    rewrites: tuple[Path, ...]  # where `uses_references`, folders of FLAVOUR_*.py
    instructions: Path | None
    starter: Path | None  # templates, where `uses_references`
    allowed_imports: tuple[str, ...]  # of the course's package, in students' tests
    private: tuple[Path, ...] = ()  # the solution, and what gives it or the seed away

    def part(self, name: str) -> Part:
        for part in self.parts:
            if part.name == name:
                return part
        raise UsageError(f"There is no part `{name}`. {nearest(name, [part.name for part in self.parts])}")

    def graded_files(self) -> dict[str, bytes]:
        """All of it that a grade depends on, besides the keys and the mutants."""
        files = (
            {f"solution/{path}": data for path, data in self.solution.files.items()} if self.solution else {}
        )
        for part in self.parts:
            files |= {f"{part.name}/supplied/{path}": data for path, data in part.supplied.items()}
            files[f"{part.name}/binding"] = part.binding_file.read_bytes()
            files |= {f"{part.name}/{key}": repr(mod).encode() for key, mod in part.spec.binding.mods.items()}
            files[f"{part.name}/cases"] = part.cases.read_bytes() if part.cases.is_file() else b""
        for number, top in enumerate(self.rewrites):
            found = {str(name): file for name, file in files_in(top).items()} if top.is_dir() else {"": top}
            files |= {f"rewrites/{number}/{name}": file.read_bytes() for name, file in found.items()}
        return files


def read_folder(file: Path, keys: AssignmentKeys) -> AssignmentFolder:
    _check_parts(keys.parts)
    for key, paths in (("rewrites", keys.rewrites), ("instructions", [keys.instructions])):
        for path in (path for path in paths if path and not Path(path).exists()):
            raise UsageError(f"`{key}` names {path}, which does not exist. Paths start at this file.")
    solution = read_solution(Path(keys.solution)) if keys.solution else None
    if solution and solution.path.is_dir() and file.is_relative_to(solution.path):
        raise UsageError("`solution` holds the assignment itself. Move your code into a folder of its own.")
    if keys.mutants and not solution and not keys.layout:
        raise UsageError("`mutants` are edits on the solution. Add `solution`, or remove `mutants`.")
    parts = [read_part(part, solution, keys.layout) for part in keys.parts]
    named = (keys.solution, *keys.mutants, *keys.rewrites, str(file)) if solution else ()
    private = tuple(Path(path).resolve() for path in named)
    return AssignmentFolder(
        file,
        as_one_assignment(parts, private),
        solution,
        uses_references=keys.layout is not None,
        mutants=keys.mutants,
        rewrites=tuple(map(Path, keys.rewrites)),
        instructions=Path(keys.instructions) if keys.instructions else None,
        starter=Path(keys.starter) if keys.starter else None,
        allowed_imports=keys.allowed_imports or (),
        private=private,
    )


def _check_parts(parts: tuple[PartKeys, ...]) -> None:
    if len(parts) > MAX_PARTS:
        raise UsageError(f"there are {len(parts)} parts, and the limit is {MAX_PARTS}. Split the assignment.")
    names = [part.name.casefold() for part in parts]
    for name in (part.name for part in parts):
        if not _PART_NAME.fullmatch(name):
            raise UsageError(
                f"a part cannot be called {name[:80]!r}, since its name is also that of a file and a column. "
                "Use up to 60 letters and digits, with spaces, `.`, `-` or `_` between them."
            )
        if names.count(name.casefold()) > 1:
            raise UsageError(f"two parts are called `{name}`. Rename one.")
    if not any(part.weight for part in parts):
        raise UsageError("every part has the `weight` 0. Give at least one a weight.")


@cache
def built_in_folder(name: str) -> AssignmentFolder:
    return read_folder(file := BUILT_IN / name / FILE_NAME, read_keys(file))


def reference_part(family_name: str) -> Part | None:
    """Of the built-in assignment, if there is one, whose solution is this family's references."""
    file = BUILT_IN / family_name / FILE_NAME
    return built_in_folder(family_name).parts[0] if file.is_file() and read_keys(file).layout else None
