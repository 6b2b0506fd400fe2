"""Writes a report where the options say: to files, and then to the terminal."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

from harness.base.errors import UsageError
from harness.cli.options import FILE, F
from harness.reports import FORMATS

if TYPE_CHECKING:
    from harness.reports.report import Report

ReportFiles = dict[str, Path]  # those still to be written, by format


def report_files(command: F) -> F:
    """An option for each format. The command gets them all as `files`, for `deliver`."""

    def note(context: click.Context, option: click.Parameter, path: Path | None) -> None:
        context.params.setdefault("files", {}).update({option.name: path} if path else {})

    for name, (_, text) in reversed(FORMATS.items()):
        command = click.option(f"--{name}", type=FILE, help=text, callback=note, expose_value=False)(command)
    return command


def deliver(report: Report, files: ReportFiles) -> int:
    """Returns the exit code. A file that cannot be written costs neither the others nor the text."""
    from harness.base.saving import save
    from harness.reports.text import report_text

    problems = []
    try:
        for name in list(files):
            try:
                save(files.pop(name), resolve_name(f"harness.reports.{FORMATS[name][0]}")(report))
            except UsageError as error:
                problems.append(str(error))
    finally:
        click.echo(report_text(report, colour=sys.stdout.isatty()), nl=False)
    if problems:
        raise UsageError("\n".join(problems))
    return 0 if report.passed else 1


class ReportingCommand(click.Command):
    """Writes its JUnit file even if it ends with no report. CI would miss it, or show an old one."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        try:
            return super().make_context(info_name, list(args), parent, **extra)
        except click.UsageError as error:
            extra |= {"resilient_parsing": True, "ignore_unknown_options": True}
            _write_stop(super().make_context(info_name, args, parent, **extra), error.format_message())
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            _write_stop(ctx, str(error) or type(error).__name__)
            raise


def _write_stop(context: click.Context, cause: str) -> None:
    from harness.base.saving import save
    from harness.reports.junit import stopped_junit

    with suppress(UsageError, OSError):  # the first error is the one to show
        if (path := context.params.get("files", {}).get("junit")) and not _holds_something_else(path):
            save(path, stopped_junit(str(context.info_name), cause))


def _holds_something_else(path: Path) -> bool:
    """In `harness grade --junit additive.py`, the slip must not cost the student their work."""
    if not path.is_file() or path.suffix.lower() == ".xml":
        return False
    with path.open("rb") as file:
        return file.read(5) not in (b"", b"<?xml")
