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
    """Build a Gradescope autograder: this harness, the assignment and its mutants in one zip."""
    from harness.base.saving import save
    from harness.grading.gradescope.bundle import autograder_zip
    from harness.grading.solution_check import require_right_solution

    settings = options.settings_of(**chosen)
    assignment = settings.assignment
    # A mutant that does not apply is refused now, and not on the first submission.
    assignment.catalogue(assignment.folder.parts[0]).require_applicable()
    require_right_solution(settings)
    save(out, autograder_zip(settings, minutes))
    click.echo(
        f"Wrote {out}. Upload it under Configure Autograder, and set the points to {assignment.points:g}."
    )
    if (assignment.seed or assignment.mutants) and not settings.require_confinement:
        click.echo(
            "It holds your private seed or mutants. If Gradescope cannot confine submissions, they can read "
            "these, and each result says so. With --require-confinement, no submission is run there."
        )
