"""Options that several commands share, and the writing of a report where they say."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

import click

from harness.reports import FORMATS

if TYPE_CHECKING:
    from harness.grading.settings import GradingSettings
    from harness.reports.report import Report

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)

assignment = click.option("--assignment", "assignment_file", type=FILE, help="An assignment file (TOML).")
only = click.option("--only", type=click.Choice(["code", "tests"]), help="Grade one part, as the whole.")
ref_deps = click.option("--ref-deps", is_flag=True, help="Use our tinyllm engine in place of the student's.")
require_confinement = click.option(
    "--require-confinement", is_flag=True, help="Refuse to run where submissions cannot be confined."
)
family = click.option(
    "--family", "family_name", metavar="NAME", help="The kind of attention.  [default: additive]"
)
mutant_folders = click.option(
    "--mutants", "folders", type=PATH, multiple=True, metavar="DIR", help="A folder of your own mutants."
)
json_file = click.option("--json", "json_file", type=FILE, help="Write the result as JSON.")


ReportFiles = dict[str, Path]  # by format


def say(lines: Iterable[str], err: bool = False) -> None:
    """Prints lines that may hold other people's text."""
    from harness.reports.words import plain

    for line in lines:
        click.echo(plain(line), err=err)


def grading(command: F) -> F:
    """The options that are the fields of GradingSettings."""
    return assignment(only(ref_deps(require_confinement(command))))


def settings_of(assignment_file: Path | None, **chosen: Any) -> GradingSettings:
    from harness.grading.assignment import load_assignment
    from harness.grading.settings import GradingSettings

    return GradingSettings(load_assignment(assignment_file), **chosen)


def report_files(command: F) -> F:
    """An option for each format. The command gets them all as `files`, for `deliver`."""

    def note(context: click.Context, option: click.Parameter, path: Path | None) -> None:
        context.params.setdefault("files", {}).update({option.name: path} if path else {})

    for name, (_, text) in reversed(FORMATS.items()):
        command = click.option(f"--{name}", type=FILE, help=text, callback=note, expose_value=False)(command)
    return command


def deliver(report: Report, files: ReportFiles) -> int:
    """Prints the report first, so that a path that cannot be written loses nothing. Returns the exit code."""
    from harness.base.saving import save
    from harness.reports.text import report_text

    click.echo(report_text(report, colour=sys.stdout.isatty()), nl=False)
    for name, path in files.items():
        save(path, resolve_name(f"harness.reports.{FORMATS[name][0]}")(report))
    return 0 if report.passed else 1
