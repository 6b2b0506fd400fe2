from pathlib import Path
from typing import Literal

import click

from harness.calling import SUBJECT_WORKER
from harness.cli import options
from harness.sandbox.server import Server


@click.command("grade")
@click.argument("path", type=options.PATH)
@options.only
@options.assignment
@options.ref_deps
@options.require_confinement
@options.report_files
@click.option(
    "--save", type=options.PATH, metavar="DIR", help="Save each counterexample, for `harness replay`."
)
def command(
    path: Path,
    only: Literal["code", "tests"] | None,
    assignment_file: Path | None,
    ref_deps: bool,
    require_confinement: bool,
    save: Path | None,
    **files: Path | None,
) -> int:
    """Grade one submission: a file, folder, zip or notebook."""
    with Server([SUBJECT_WORKER]) as server:  # it warms up while we import
        from harness.grading.assignment import load_assignment
        from harness.grading.grader import Grader
        from harness.sandbox import protections

        with Grader(load_assignment(assignment_file), only, ref_deps, server) as grader:
            if require_confinement:
                protections.require(protections.probe(server))
            report = grader.grade(path)
    try:
        if save:
            from harness.fuzzing.counterexample import Origin, save_counterexamples

            save_counterexamples(
                save,
                report,
                grader.counterexamples,
                Origin(str(path.resolve()), graded=True, ref_deps=ref_deps),
            )
    finally:
        code = options.deliver(report, **files)
    return code
