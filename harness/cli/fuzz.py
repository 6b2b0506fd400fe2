import sys
from typing import Any

import click

from harness.calling import SUBJECT_WORKER
from harness.cli import options, reporting
from harness.sandbox.server import Server

_DTYPE = click.Choice(["float32", "float64", "float16", "bfloat16"])


@click.command("fuzz", cls=reporting.ReportingCommand)
@click.argument("target")
@options.family
@click.option(
    "--reference", metavar="CODE", help="Take this code as the truth: file.py:Name, called like TARGET."
)
@click.option("--strict", is_flag=True, help="Fail on hazards too.")
@click.option(
    "--examples", type=click.IntRange(1), metavar="N", help="The most examples for a check.  [default: 40]"
)
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), metavar="N", help="Search for about this long."
)
@click.option(
    "--max-length",
    type=click.IntRange(0),
    metavar="N",
    help="The longest sequence, which the code must take. 0 leaves out real sizes.  [default: past 4096]",
)
@options.timeout
@click.option("--seed", type=int, metavar="N", help="Repeat the run that printed this seed.")
@click.option("--device", default="cpu", show_default=True, help="Where the code runs.")
@click.option(
    "--dtype", "dtypes", multiple=True, type=_DTYPE, help="Use only these. Most checks run in the first."
)
@options.save
@reporting.report_files
def command(
    target: str, family_name: str | None, reference: str | None, files: reporting.ReportFiles, **settings: Any
) -> int:
    """Search for faults in TARGET: file.py, file.py:Name, module:Name or a binding file."""
    with Server([SUBJECT_WORKER]) as server:  # it warms up while we import
        from harness.fuzzing.run import FuzzSettings, fuzz_target
        from harness.fuzzing.target import read_target

        found = read_target(target, family_name, reference)
        report = fuzz_target(found, FuzzSettings(**settings), _progress, server, _notify)
    return reporting.deliver(report, files)


def _notify(what: str) -> None:
    click.echo("\r\x1b[K" * sys.stderr.isatty() + f"... {what}", err=True)


def _progress(done: int, total: int, what: str) -> None:
    if not done:
        click.echo(f"Fuzzing with {what}", err=True)
    elif sys.stderr.isatty():
        bar = f"[{'#' * done:{total}}] {what}" if done < total else ""
        click.echo(f"\r\x1b[K{bar}", nl=False, err=True)
    else:
        click.echo(f"[{done}/{total}] {what}", err=True)
