from pathlib import Path

import click

from harness.cli import options


@click.command("diff")
@click.argument("path", type=options.PATH)
@options.assignment
@options.ref_deps
def command(path: Path, assignment_file: Path | None, ref_deps: bool) -> int:
    """Show code that passes beside the reference, or beside the assignment's solution."""
    from harness.base.errors import UsageError
    from harness.grading.grader import Grader
    from harness.grading.intake.unused_imports import without_guards
    from harness.grading.solution_check import require_right_solution
    from harness.reports.side_by_side import print_beside
    from harness.reports.text import report_text

    settings = options.settings_of(assignment_file, only="code", ref_deps=ref_deps)
    folder = settings.assignment.folder
    if not folder.solution and not folder.uses_references:
        raise UsageError(f"{folder.file} has no solution to show. To check your code, use `harness grade`.")
    with Grader(settings) as grader:
        options.warn_if_exposed(settings, grader.server)
        require_right_solution(settings, grader.server)
        report = grader.grade(path)
    if not all(part.passed for part in report.parts):
        click.echo(f"{report_text(report)}The reference is shown once the code passes.")
        return 1
    click.echo("The code passes. The reference is one right answer among many.")
    for part in {part.file: part for part in folder.parts}.values():
        with grader.open(path, part) as submission:
            assert submission.entry
            name, source = submission.origins[submission.entry][0], submission.entry.read_text("utf-8")
        solution = folder.solution
        click.echo()
        right = solution.sources[part.file] if solution else part.family.references[report.flavour].source
        print_beside(name, without_guards(source), right)
    return 0
