from pathlib import Path
from typing import Any

import click

from harness.cli import options


@click.group("export")
def command() -> None:
    """Build what a grading platform needs."""


@command.command()
@click.option(
    "--out", type=options.FILE, default="autograder.zip", show_default=True, help="The zip to write."
)
@click.option(
    "--minutes",
    type=click.FloatRange(0, 1440, min_open=True),
    default=10,
    show_default=True,
    metavar="N",
    help="The autograder's timeout, as set in Gradescope.",
)
@options.grading
def gradescope(out: Path, minutes: float, **chosen: Any) -> None:
    """Build a Gradescope autograder: this harness and the whole assignment in one zip."""
    from harness.assignments import BUILT_IN
    from harness.base.saving import save
    from harness.grading.gradescope.bundle import autograder_zip
    from harness.grading.solution_check import require_right_solution
    from harness.grading.solution_mutants import solution_mutants

    settings = options.settings_of(**chosen)
    assignment = settings.assignment
    # A mutant that does not apply is refused now, and not on the first submission.
    if assignment.folder.uses_references:
        assignment.catalogue(assignment.folder.parts[0]).require_applicable()
    solution_mutants(assignment)
    options.warn_if_exposed(settings)
    require_right_solution(settings)
    save(out, autograder_zip(settings, minutes))
    click.echo(
        f"Wrote {out}. Upload it under Configure Autograder, and set the points to {assignment.points:g}."
    )
    solution = assignment.folder.solution
    is_public = Path(assignment.file).is_relative_to(BUILT_IN)
    private = ["solution"] * bool(solution and solution.private)
    private += ["private seed or mutants"] * bool(assignment.seed or assignment.mutants)
    if private and not is_public and not settings.require_confinement:
        click.echo(
            f"It holds your {', and your '.join(private)}. If Gradescope cannot confine submissions, they "
            "can read these, and each result says so. With --require-confinement, none is run there."
        )
