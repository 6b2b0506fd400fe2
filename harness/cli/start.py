from pathlib import Path

import click

from harness.calling.backends import FRAMEWORKS
from harness.cli import options


@click.command("start")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option(
    "--flavour", type=click.Choice(list(FRAMEWORKS)), help="By default the assignment's, or else tinyllm."
)
@options.assignment
def command(folder: Path, flavour: str | None, assignment_file: Path | None) -> None:
    """Write stubs and a test skeleton. No file is overwritten."""
    from harness.base.errors import UsageError
    from harness.base.saving import save_new
    from harness.grading.assignment import load_assignment
    from harness.grading.starter import starter_files

    assignment = load_assignment(assignment_file)
    if flavour and assignment.flavour not in (None, flavour):
        raise UsageError(
            f"{assignment_file} asks for {assignment.flavour}, not {flavour}. Leave out --flavour."
        )
    files = starter_files(
        assignment, flavour or assignment.flavour or assignment.folder.parts[0].layout.flavour
    )
    for path, text in ((folder / name, text) for name, text in files.items()):
        options.say([f"Wrote {path}" if save_new(path, text) else f"Kept {path}, which exists already"])
    module, tests, *_ = files
    options.say(
        [f"\nFill in {module} and {tests}.", f"In {folder}, run `pytest`, and then `harness grade .`"]
    )
