from pathlib import Path

import click

from harness.calling import SUBJECT_WORKER
from harness.cli import options
from harness.sandbox.server import Server


@click.group("assignment")
def command() -> None:
    """Make an assignment from your solution, and check it."""


@command.command("check")
@click.argument("folder", type=options.PATH, required=False)
@options.assignment
@click.option("--store", is_flag=True, help="Store the cases in the folder, so that no upgrade changes them.")
def check(folder: Path | None, assignment_file: Path | None, store: bool) -> int:
    """Prove that the solution passes and that each mutant dies, and say what is not tested.

    FOLDER is what --assignment takes. By default it is the current folder, or else ./assignment.
    """
    if folder and assignment_file:
        raise click.UsageError("Name the assignment once: as FOLDER, or with --assignment.")
    with Server([SUBJECT_WORKER]) as server:  # it warms up while we import
        from harness.authoring.checking import check_assignment, default_folder
        from harness.grading.assignment import load_assignment

        assignment = load_assignment(folder or assignment_file or default_folder())
        return 0 if check_assignment(assignment, store, server, options.say) else 1


@command.command("new")
@click.argument("solution", type=options.PATH)
@click.option(
    "--out",
    type=options.PATH,
    default="assignment",
    show_default=True,
    help="The folder to write. No file in it is overwritten.",
)
def new(solution: Path, out: Path) -> None:
    """Draft an assignment folder from SOLUTION, a .py file or a folder."""
    with Server([SUBJECT_WORKER]) as server:
        from harness.authoring.drafting.new import new_assignment

        new_assignment(solution, out, server, options.say)
