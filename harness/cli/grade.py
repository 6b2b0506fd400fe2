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

        with Grader(settings := options.settings_of(**chosen), server) as grader:
            report = grader.grade(path)
    try:
        if save:
            from harness.fuzzing.counterexample import Origin, save_counterexamples

            origin = Origin(str(path.resolve()), graded=True, ref_deps=settings.ref_deps)
            save_counterexamples(save, report, grader.counterexamples, origin)
    finally:
        code = reporting.deliver(report, files)
    return code
