from pathlib import Path
from typing import Any

import click

from harness.calling import SUBJECT_WORKER
from harness.cli import options, reporting
from harness.sandbox.server import Server


@click.command("grade", cls=reporting.ReportingCommand)
@click.argument("path", type=options.PATH)
@options.grading
@reporting.report_files
@click.option(
    "--save", type=options.PATH, metavar="DIR", help="Save each counterexample, for `harness replay`."
)
def command(path: Path, save: Path | None, files: reporting.ReportFiles, **chosen: Any) -> int:
    """Grade one submission: a file, folder, zip or notebook."""
    with Server([SUBJECT_WORKER]) as server:  # it warms up while we import
        from harness.grading.grader import Grader
        from harness.grading.solution_check import require_right_solution

        with Grader(settings := options.settings_of(**chosen), server) as grader:
            options.warn_if_exposed(settings, server)
            require_right_solution(settings, server)
            report = grader.grade(path)
    try:
        if save:
            from harness.fuzzing.counterexample import Origin, save_counterexamples
            from harness.reports.parts import by_part

            source = settings.assignment.source
            views = [view for _, view in by_part(report)]
            for (part, cases), view in zip(grader.counterexamples.items(), views, strict=False):
                origin = Origin(str(path.resolve()), True, settings.ref_deps, "cpu", source, part.name)
                save_counterexamples(save, view, cases, origin)
    finally:
        code = reporting.deliver(report, files)
    return code
