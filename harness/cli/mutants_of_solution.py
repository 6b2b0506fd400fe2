"""What `harness mutants` does with an assignment that has a solution."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness.assignments import BUILT_IN
from harness.base.errors import UsageError
from harness.calling import SUBJECT_WORKER
from harness.cli import options
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution import Solution
from harness.grading.solution_check import grade_solution, require_passing, required_solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutating.matrix import KillMatrix
from harness.mutating.mutant_files import save_mutant
from harness.mutating.solution_drafts import solution_draft
from harness.mutating.solution_matrix import solution_matrix
from harness.sandbox.server import Server


def new(mutant_id: str, copy: Path | None, assignment: Assignment, folders: tuple[Path, ...]) -> None:
    folder = _folder(assignment, folders)
    mutant = solution_draft(mutant_id, _with(assignment, folder), required_solution(assignment), copy)
    options.say([f"Wrote {save_mutant(mutant, folder)}, which edits {mutant.edits[0].file}."])
    options.say([f"Put in your own {'title and hints' if copy else 'title, hints and edits'}."])
    options.say(_next(assignment, folder))


def generate(assignment: Assignment, folders: tuple[Path, ...]) -> None:
    from rich.console import Console
    from rich.progress import track

    from harness.mutating.solution_generating import SolutionMutantFilter

    folder, console = _folder(assignment, folders), Console(stderr=True)
    known = _with(assignment, folder, *folders)
    with _proved(known) as (grader, solution):
        options.say(["Trying each of mutmut's mutations of the solution against the checks."])
        mutant_filter = SolutionMutantFilter(grader, solution)
        found = mutant_filter.mutants(partial(track, console=console, disable=not console.is_terminal))
    options.say([f"Of {mutant_filter.tried} mutations:"])
    options.say(f"  {count} {reason}" for reason, count in mutant_filter.dropped.most_common())
    files = {each.mutant.id: each.file for each in solution_mutants(known)}
    for mutant, summary in found:
        if mutant.id in files:
            options.say([f"Kept {files[mutant.id]}, which has been edited since it was generated."])
        else:
            options.say([f"Wrote {save_mutant(mutant, folder)} ({mutant.tier}): {summary}"])
    options.say(_next(assignment, folder) if found else ["Nothing new is left to write."])


def matrix(assignment: Assignment) -> KillMatrix:
    if not solution_mutants(assignment):
        required_solution(assignment)
        raise UsageError(
            f"{assignment.file} has no mutants. `harness mutants generate` or `new` writes some."
        )
    with _proved(assignment) as (grader, solution):
        return solution_matrix(grader, solution)


@contextmanager
def _proved(assignment: Assignment) -> Iterator[tuple[Grader, Solution]]:
    """Any mutant of a wrong solution would count as killed."""
    solution = required_solution(assignment)
    with Server([SUBJECT_WORKER]) as server, Grader(GradingSettings(assignment, "code"), server) as grader:
        require_passing(grade_solution(grader, solution), assignment.file)
        yield grader, solution


def _folder(assignment: Assignment, folders: tuple[Path, ...]) -> Path:
    """Where to write. Never into the installed package."""
    file = Path(assignment.file)
    if file.is_relative_to(BUILT_IN):
        return (*folders, Path("mutants"))[0]
    return (*folders, *map(Path, assignment.mutants), file.parent / "mutants")[0]


def _with(assignment: Assignment, *folders: Path) -> Assignment:
    return assignment.with_mutants([folder for folder in folders if folder.exists()])


def _next(assignment: Assignment, folder: Path) -> Iterator[str]:
    file, folder = Path(assignment.file), folder.resolve()
    if file.is_relative_to(BUILT_IN):
        keys = f'`family = "{file.parent.name}"` and `mutants = ["{folder.as_posix()}"]`'
        yield f"To grade with them, write an assignment.toml with {keys}."
        return
    if not any(map(folder.is_relative_to, assignment.mutants)):
        listed = [*map(Path, assignment.mutants), folder]
        names = (at.relative_to(file.parent) if at.is_relative_to(file.parent) else at for at in listed)
        key = ", ".join(f'"{name.as_posix()}"' for name in names)
        yield f"To grade with them, put `mutants = [{key}]` at the top of {file}."
    yield f"Next: {shlex.join(['harness', 'assignment', 'check', str(file)])}"
