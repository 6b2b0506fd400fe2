from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli import OUR_FAULT, options

if TYPE_CHECKING:
    from harness.grading.cohort.run import ClassSummary

LISTED = 20
PLATFORMS = ("canvas", "canvas-groups", "moodle", "gradescope", "folder")


@click.command("grade-class")
@click.argument("path", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="Where the results go.")
@click.option(
    "--jobs", type=click.IntRange(1, 256), metavar="N", help="Submissions at once.  [default: all cores]"
)
@click.option(
    "--platform",
    type=click.Choice(PLATFORMS),
    help="Whose rules the names follow, where they do not show it.",
)
@click.option("--worksheet", type=options.FILE, help="Moodle's grading worksheet, to fill in as moodle.csv.")
@options.grading
def command(
    path: Path,
    out: Path,
    jobs: int | None,
    platform: str | None,
    worksheet: Path | None,
    assignment_file: Path | None,
    **chosen: Any,
) -> int:
    """Grade a folder of submissions, or a Canvas, Moodle or Gradescope export.

    Run it again to resume, or to grade only what has changed. It exits 0 when everyone has a score.
    """
    from harness.grading.cohort.pool import available_cores
    from harness.grading.cohort.run import grade_class
    from harness.sandbox import protections

    settings = options.settings_of(assignment_file, **chosen)
    if settings.require_confinement:
        protections.require(protections.probe())
    options.warn_if_exposed(settings)
    own_files = [Path(name) for name in (*settings.assignment.mutants, *settings.assignment.tests.files)]
    own_files += filter(None, (assignment_file, worksheet))
    try:
        with _progress() as show:
            summary = grade_class(
                path, out, settings, jobs or available_cores(), show, own_files, platform, worksheet
            )
    except KeyboardInterrupt:
        click.echo("\nStopped. Finished results are kept: run the same command to resume.", err=True)
        raise
    options.say(_closing_lines(summary, out, bool(worksheet)))
    return OUR_FAULT if any(row.status == "error" for row in summary.rows.values()) else 0


@contextmanager
def _progress() -> Iterator[Callable[[ClassSummary], None]]:
    """A bar in a terminal, and a line for each tenth in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = ("Grading", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show(summary: ClassSummary) -> None:
            done = len(summary.rows)
            bar.update(task, total=summary.total, completed=done)
            is_a_tenth = done % max(1, summary.total // 10) == 0
            if not console.is_terminal and is_a_tenth and (left := bar.tasks[0].time_remaining):
                click.echo(f"{done}/{summary.total} graded, about {left:.0f} s left", err=True)

        yield show


def _closing_lines(summary: ClassSummary, out: Path, has_worksheet: bool) -> Iterator[str]:
    rows = summary.rows
    passed = sum(bool(row.passed) and row.status != "needs review" for row in rows.values())
    to_review = sum(row.status == "needs review" for row in rows.values())
    unscored = sum(row.score is None for row in rows.values())
    reused = f" {summary.reused} were unchanged since the last run." if summary.reused else ""
    counts = f"{passed} passed, {len(rows) - passed - unscored - to_review} did not"
    yield f"{len(rows)} submissions: {counts}{f', {to_review} need review' if to_review else ''}.{reused}"
    to_look_at = sorted(
        (row.score is not None, row.status != "needs review", name)
        for name, row in rows.items()
        if row.status != "graded"
    )
    for *_, name in to_look_at[:LISTED]:
        yield f"  {name}: {rows[name].status}. {rows[name].cause}"
    if len(to_look_at) > LISTED:
        yield f"  and {len(to_look_at) - LISTED} more: see the `status` column."
    if unscored:
        yield f"{unscored} have no score, through no fault of theirs. The same command tries them again."
    if to_review:
        yield (
            "A row that needs review has a provisional score in grades.csv, and none in the files to upload. "
            "Mend the cause and run again, or enter its points yourself."
        )
    for reason in dict.fromkeys(summary.left_out.values()):
        paths = [path for path, why in summary.left_out.items() if why == reason]
        more = f" and {len(paths) - LISTED} more, listed in class.html" if len(paths) > LISTED else ""
        yield f"Left out {', '.join(paths[:LISTED])}{more}: {reason}."
    yield from sorted(summary.notices)
    yield f"Wrote grades.csv, canvas.csv, {'moodle.csv, ' * has_worksheet}class.html and feedback/ in {out}"
