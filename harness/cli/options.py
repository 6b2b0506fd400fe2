"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from harness.grading.settings import GradingSettings
    from harness.sandbox.server import Server

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)

assignment = click.option(
    "--assignment",
    "assignment_file",
    type=PATH,
    help="An assignment's folder or file, or the name of a built-in one.",
)
only = click.option("--only", type=click.Choice(["code", "tests"]), help="Grade only the code or the tests.")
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
save = click.option(
    "--save",
    type=PATH,
    default="counterexamples",
    show_default=True,
    metavar="DIR",
    help="Where to save counterexamples.",
)
trust_remote_code = click.option(
    "--trust-remote-code", is_flag=True, help="Run the code that a Hugging Face folder brings with it."
)
json_file = click.option("--json", "json_file", type=FILE, help="Write the result as JSON.")


def say(lines: Iterable[str], err: bool = False) -> None:
    """Prints lines that may hold other people's text."""
    from harness.reports.words import plain

    for line in lines:
        click.echo(plain(line), err=err)


def warn_if_exposed(settings: GradingSettings, server: Server | None = None) -> None:
    """Tells the instructor when nothing here keeps a submission from reading their solution."""
    from harness.sandbox.protections import NEEDS, probe

    solution = settings.assignment.folder.solution
    if solution and solution.private and not probe(server)["files"]:
        warning = (
            f"Warning: there is no confinement on this system, so a submission that is run here can read "
            f"your solution in {solution.path}. Confinement needs {NEEDS['files']}. "
            "With --require-confinement, nothing is graded without it."
        )
        say([warning], err=True)


def grading(command: F) -> F:
    """The options that are the fields of GradingSettings."""
    return assignment(only(ref_deps(require_confinement(command))))


def settings_of(assignment_file: Path | None, **chosen: Any) -> GradingSettings:
    from harness.grading.assignment import load_assignment
    from harness.grading.settings import GradingSettings

    return GradingSettings(load_assignment(assignment_file), **chosen)


timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For one call. A first call at a shape may compile, and gets 15 times that.  [default: 20]",
)
