import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from harness.cli import options, reporting


@click.command("replay")
@click.argument("file", type=options.FILE)
@click.option("--target", help="Run it on this code, in place of the code that it was found in.")
@click.option("--pytest", "test_file", type=options.FILE, help="Also write it out as a regression test.")
@options.timeout
@options.trust_remote_code
def command(
    file: Path, target: str | None, test_file: Path | None, timeout: float | None, trust_remote_code: bool
) -> int:
    """Run a saved counterexample again. Exits 0 if it is fixed."""
    from harness.base.errors import UsageError
    from harness.base.saving import save
    from harness.fuzzing.counterexample import read_counterexample
    from harness.fuzzing.regression import regression_test
    from harness.fuzzing.replay import replay_on
    from harness.fuzzing.target import read_target
    from harness.scanning import require_torch
    from harness.scanning.counterexample import ScanCounterexample

    saved = read_counterexample(file).located_in(file.parent)
    if isinstance(saved, ScanCounterexample):
        require_torch()
        from harness.scanning.run import replay_scan

        with redirect_stdout(sys.stderr):
            report, target = replay_scan(saved, target, trust_remote_code)
    else:
        if target:
            found = None if saved.graded else read_target(target, saved.family, saved.reference)
            target = found.absolute if found else str(Path(target).resolve())
        target = target or saved.target
        report = replay_on(saved, target, timeout)
    if test_file:
        text = regression_test(saved, target, test_file)
        if test_file.exists() and test_file.read_bytes() != text.encode():
            raise UsageError(f"{test_file} exists, and holds something else. Choose another name.")
        save(test_file, text)
        click.echo(f"Wrote {click.format_filename(test_file)}")
    return reporting.deliver(report, {})
