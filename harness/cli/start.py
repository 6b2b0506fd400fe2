from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.base.errors import UsageError
from harness.calling.backends import FRAMEWORKS
from harness.cli import options

if TYPE_CHECKING:
    from harness.grading.assignment import Assignment
    from harness.grading.starter import Starter


@click.command("start")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--flavour", type=click.Choice(list(FRAMEWORKS)), help="By default the assignment's, or else tinyllm."
)
@options.assignment
def command(folder: Path, flavour: str | None, assignment_file: Path | None) -> None:
    """Write stubs, a test skeleton and the students' copy of the assignment. No file is overwritten."""
    from harness.base.saving import save_new
    from harness.grading.assignment import load_assignment, require_references
    from harness.grading.starter import COPY_FOLDER, starter_from_templates

    assignment = load_assignment(assignment_file)
    parts, solution = assignment.folder.parts, assignment.folder.solution
    asked = [name for part in parts if (name := assignment.flavour or part.flavour)]
    if flavour and asked and flavour not in asked:
        raise UsageError(f"{assignment_file} asks for {asked[0]}, not {flavour}. Leave out --flavour.")
    if assignment.folder.uses_references:
        require_references(flavour, "--flavour")
        starter = starter_from_templates(assignment, flavour or assignment.flavour or parts[0].layout.flavour)
    else:
        starter = _from_solution(assignment, folder.resolve())
    for path, content in ((folder / name, content) for name, content in starter.files.items()):
        options.say([f"Wrote {path}" if save_new(path, content) else f"Kept {path}, which exists already"])
    *first, last = map(str, starter.to_fill_in or [parts[0].file])
    grade = "harness grade ." + f" --assignment {COPY_FOLDER}" * bool(solution)
    options.say([f"\nFill in {', '.join(first) + ' and ' if first else ''}{last}."])
    options.say([f"In {folder}, run {'`pytest`, and then ' * starter.has_tests}`{grade}`"])
    if solution and solution.private and solution.path.is_relative_to(folder.resolve()):
        options.say([f"Warning: {folder} also holds your solution. Do not hand it out whole."], err=True)


def _from_solution(assignment: Assignment, folder: Path) -> Starter:
    from harness.grading.settings import GradingSettings
    from harness.grading.solution_check import require_right_solution, required_solution
    from harness.grading.starter import COPY_FOLDER, starter_from_solution

    solution = required_solution(assignment)
    inside = folder.is_relative_to(solution.path) or folder == solution.root
    if inside or folder / COPY_FOLDER == assignment.folder.file.parent:
        raise UsageError(
            f"In {folder}, the students' files would be mixed with your solution or assignment. Name a new "
            "folder, as in `harness start handout`."
        )
    require_right_solution(GradingSettings(assignment))
    return starter_from_solution(assignment, solution)
