from pathlib import Path

import click

from harness.cli import options


@click.command("diff")
@click.argument("path", type=options.PATH)
@options.assignment
@options.ref_deps
def command(path: Path, assignment_file: Path | None, ref_deps: bool) -> int:
    """Show code that passes beside the reference."""
    from harness.grading.grader import Grader
    from harness.reports.side_by_side import print_beside
    from harness.reports.text import report_text

    with Grader(options.settings_of(assignment_file, only="code", ref_deps=ref_deps)) as grader:
        report = grader.grade(path)
    if not report.passed:
        click.echo(f"{report_text(report)}The reference is shown once the code passes.")
        return 1
    with grader.open(path) as submission:
        assert submission.entry
        name, source = submission.origins[submission.entry][0], submission.entry.read_text(encoding="utf-8")
    click.echo("The code passes. The reference is one right answer among many.\n")
    print_beside(name, source, grader.family.references[report.flavour].source)
    return 0
