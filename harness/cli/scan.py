import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from harness.cli import options, reporting


@click.command("scan", cls=reporting.ReportingCommand)
@click.argument("target")
@click.option("--strict", is_flag=True, help="Fail on hazards too.")
@click.option(
    "--waive",
    "waivers",
    multiple=True,
    metavar="CHECK[:MODULE]=REASON",
    help="Accept a finding as by design. The report shows the reason.",
)
@click.option(
    "--weights/--no-weights",
    default=None,
    help="Scan a folder's weights, or a tiny model of its config.  [default: its weights, up to 1 GB]",
)
@options.trust_remote_code
@options.save
@reporting.report_files
def command(
    target: str,
    strict: bool,
    waivers: tuple[str, ...],
    weights: bool | None,
    trust_remote_code: bool,
    save: Path,
    files: reporting.ReportFiles,
) -> int:
    """Check every attention layer of a torch model, with no binding.

    TARGET is file.py:make, where make() returns the model, or the model and its example inputs. Or it is a
    Hugging Face model's folder, in which config.json alone is enough.
    """
    from harness.scanning import require_torch

    require_torch()
    from harness.scanning.run import scan_target
    from harness.scanning.target import load_target
    from harness.scanning.waivers import Waivers

    waive = Waivers({key: reason for key, _, reason in (each.partition("=") for each in waivers)})
    with redirect_stdout(sys.stderr):  # what the model prints is no part of the report
        report = scan_target(load_target(target, weights, trust_remote_code), waive, strict, save)
    return reporting.deliver(report, files)
