from pathlib import Path
from typing import Literal

import click

from harness.cli import options


@click.group("export")
def command() -> None:
    """Build what a grading platform needs."""


@command.command()
@click.option(
    "--out", type=options.FILE, default="autograder.zip", show_default=True, help="The zip to write."
)
@options.assignment
@options.only
@options.ref_deps
@options.require_confinement
def gradescope(
    out: Path,
    assignment_file: Path | None,
    only: Literal["code", "tests"] | None,
    ref_deps: bool,
    require_confinement: bool,
) -> None:
    """Build a Gradescope autograder: this harness, the assignment and its mutants in one zip."""
    from harness.base.saving import save
    from harness.grading.assignment import load_assignment
    from harness.grading.cohort.settings import GradingSettings
    from harness.grading.grader import Grader
    from harness.grading.gradescope.bundle import autograder_zip

    assignment = load_assignment(assignment_file)
    with Grader(assignment):  # a mutant that does not apply is refused now, not on the first submission
        bundle = autograder_zip(GradingSettings(assignment, only, ref_deps, require_confinement))
    save(out, bundle)
    click.echo(
        f"Wrote {out}. Upload it under Configure Autograder, and set the points to {assignment.points:g}."
    )
    if (assignment.seed or assignment.mutants) and not require_confinement:
        click.echo(
            "It holds your private seed or mutants. If Gradescope cannot confine submissions, they can read "
            "these, and each result says so. With --require-confinement, no submission is run there."
        )
