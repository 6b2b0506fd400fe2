"""Options that several commands share, and the writing of a report where they say."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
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


def report_files(command: F) -> F:
    """--json, --junit and --html, for `deliver`."""
    junit = click.option("--junit", "junit_file", type=FILE, help="Write the report as JUnit XML.")
    html = click.option("--html", "html_file", type=FILE, help="Write the report as a web page.")
    return json_file(junit(html(command)))


def deliver(report: Report, json_file: Path | None, junit_file: Path | None, html_file: Path | None) -> int:
    """Prints the report first, so that a path that cannot be written loses nothing. Returns the exit code."""
    from harness.base.saving import save
    from harness.reports.text import report_text

    click.echo(report_text(report, colour=sys.stdout.isatty()), nl=False)
    if json_file:
        from harness.reports.json_file import report_json

        save(json_file, report_json(report))
    if junit_file:
        from harness.reports.junit import report_junit

        save(junit_file, report_junit(report))
    if html_file:
        from harness.reports.html import report_page

        save(html_file, report_page(report))
    return 0 if report.passed else 1
