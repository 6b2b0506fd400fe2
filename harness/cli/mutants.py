from __future__ import annotations

import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from harness.base.errors import UsageError
from harness.cli import options
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family

if TYPE_CHECKING:
    from harness.grading.assignment import Assignment


class _Chosen(NamedTuple):
    family_name: str | None
    folders: tuple[Path, ...]
    assignment: Assignment | None = None  # if the mutants edit its solution


def _choosing(command: options.F) -> options.F:
    return options.family(options.mutant_folders(options.assignment(command)))


def _chosen(
    family_name: str | None, folders: tuple[Path, ...], assignment_file: Path | None, writes: bool = False
) -> _Chosen:
    if not assignment_file:
        return _Chosen(family_name, folders)
    if family_name:
        raise UsageError("An assignment names its own families. Leave out --family.")
    from harness.base.saving import writing
    from harness.grading import assignment as assignments
    from harness.grading.assignment_keys import read_keys

    for first in map(Path, read_keys(assignments.assignment_file(assignment_file)).mutants[:writes]):
        with writing(first):
            first.mkdir(parents=True, exist_ok=True)
    assignment = assignments.load_assignment(assignment_file)
    if assignment.folder.uses_references:
        return _Chosen(assignment.family, (*folders, *map(Path, assignment.mutants)))
    return _Chosen(None, folders, assignment if writes else assignment.with_mutants(folders))


@click.group("mutants")
def command() -> None:
    """Work on the catalogue of pitfalls, or on the mutants of an assignment's solution."""


@command.command("list")
@_choosing
def list_(**chosen: Any) -> None:
    """List the mutants, with their tiers."""
    from harness.grading.assignment_keys import Tiers
    from harness.grading.solution_mutants import solution_mutants
    from harness.mutating.listing import list_lines

    family_name, folders, assignment = _chosen(**chosen)
    if not assignment:
        options.say(list_lines(load_catalogue(load_family(family_name), folders).mutants, Tiers()))
    elif mutants := [each.mutant for each in solution_mutants(assignment)]:
        options.say(list_lines(mutants, assignment.tiers))
    else:
        options.say([f"{assignment.file} has no mutants."], err=True)


@command.command()
@click.argument("mutant_id", metavar="[ID]", required=False)
@click.option("--reference", "flavour", metavar="FLAVOUR", help="Print this reference, to edit a copy of it.")
@_choosing
def show(mutant_id: str | None, flavour: str | None, **chosen: Any) -> None:
    """Show a mutant with its diff, or a reference."""
    from harness.base.errors import nearest
    from harness.grading.solution_check import required_solution
    from harness.mutating.listing import mutant_lines, solution_mutant_lines

    family_name, folders, assignment = _chosen(**chosen)
    if assignment:
        solution = required_solution(assignment)
        if flavour or not mutant_id:
            raise UsageError(f"Give only a mutant's id. What they edit is the solution, {solution.path}.")
        options.say(solution_mutant_lines(assignment, solution, mutant_id))
        return
    catalogue = load_catalogue(load_family(family_name), folders)
    references = {**catalogue.family.released, **catalogue.references}
    if mutant_id and not flavour:
        options.say(mutant_lines(catalogue, mutant_id))
    elif mutant_id or not flavour:
        raise UsageError("Give either a mutant's id (see `harness mutants list`) or --reference FLAVOUR.")
    elif reference := references.get(flavour):
        click.echo(reference.source, nl=False)
    else:
        raise UsageError(f"Mutants edit no reference `{flavour}`. {nearest(flavour, references)}")


@command.command()
@click.argument("mutant_id", metavar="ID")
@click.option(
    "--from", "copy", type=options.FILE, help="A copy of a reference or of a solution's file, with the fault."
)
@_choosing
def new(mutant_id: str, copy: Path | None, **chosen: Any) -> None:
    """Write ID.toml, in the first --mutants folder, the assignment's, or the current one."""
    from harness.mutating.mutant_files import draft, save_mutant

    family_name, folders, assignment = _chosen(**chosen, writes=True)
    if assignment:
        from harness.cli import mutants_of_solution

        mutants_of_solution.new(mutant_id, copy, assignment, folders)
        return
    family = load_family(family_name)
    catalogue = load_catalogue(family, [folder for folder in folders if folder.exists()])
    mutant = draft(mutant_id, catalogue, copy)
    path = save_mutant(mutant, folders[0] if folders else Path())
    flavours = catalogue.references_of(mutant)
    edited = [each.flavour for each in catalogue.edited(mutant.variants[0])]
    options.say([f"Wrote {path}, which edits {' and '.join(edited)}."])
    for flavour in (flavour for flavour in flavours if flavour not in edited):
        click.echo(f"The edits do not fit {flavour}: add its own, or the mutant will not count there.")
    click.echo(f"Put in your own {'title and hints' if copy else 'title, hints and edits'}.")
    options.say([f"Next: {_check(family_name, path.parent)}"])


@command.command()
@_choosing
def generate(**chosen: Any) -> None:
    """Write the mutants of mutmut that our checks kill, and that are not there yet.

    They go in the first --mutants folder, the assignment's, or ./generated.
    """
    from rich.console import Console
    from rich.progress import track

    if not find_spec("mutmut"):
        raise UsageError(
            "This command needs mutmut, which a plain install leaves out on an Intel Mac. Install Rust "
            '(https://rustup.rs), then run `pip install ".[mutants]"` in the folder of attention-harness.'
        )
    family_name, folders, assignment = _chosen(**chosen, writes=True)
    if assignment:
        from harness.cli import mutants_of_solution

        mutants_of_solution.generate(assignment, folders)
        return
    from harness.engine.references import ReferencePool
    from harness.mutating.generating import MutantFilter
    from harness.mutating.mutant_files import save_mutant
    from harness.sandbox.server import Server

    family, folders = load_family(family_name), folders or (Path("generated"),)
    catalogue = load_catalogue(family, [folder for folder in folders if folder.exists()])
    catalogue.require_applicable()
    click.echo("Trying each of mutmut's mutations against the checks. This takes a few minutes.")
    console = Console(stderr=True)
    with Server() as server, ReferencePool(catalogue, server) as references:
        mutant_filter = MutantFilter(references)
        mutants = mutant_filter.mutants(partial(track, console=console, disable=not console.is_terminal))
    click.echo(f"Of {mutant_filter.tried} mutations of {' and '.join(mutant_filter.flavours)}:")
    options.say(f"  {count} {reason}" for reason, count in mutant_filter.dropped.most_common())
    for mutant in mutants:
        if mutant.id in catalogue.files:
            options.say([f"Kept {catalogue.files[mutant.id]}, which has been edited since it was generated."])
        else:
            options.say([f"Wrote {save_mutant(mutant, folders[0])} ({mutant.tier}): {mutant.title}"])
    click.echo(f"Next: {_check(family_name, folders[0])}" if mutants else "Nothing new is left to write.")


@command.command()
@_choosing
@options.json_file
def check(json_file: Path | None, **chosen: Any) -> int:
    """Print the kill matrix, and fail if a mutant survives."""
    from harness.base.saving import save
    from harness.mutating.matrix import kill_matrix, matrix_text, verdict_line
    from harness.reports.json_file import report_json
    from harness.sandbox.server import Server

    family_name, folders, assignment = _chosen(**chosen)
    if assignment:
        from harness.cli import mutants_of_solution
        from harness.mutating.solution_matrix import solution_matrix_lines

        matrix = mutants_of_solution.matrix(assignment)
        lines = [*solution_matrix_lines(matrix.mutation.mutants), "", verdict_line(matrix)]
    else:
        family = load_family(family_name)
        catalogue = load_catalogue(family, folders)
        own = {name for name, _ in catalogue.files.items() - load_catalogue(family).files.items()}
        if folders and not own:
            raise UsageError(
                f"There is no mutant of `{family.name}` in {folders[0]}. "
                "Write one with `harness mutants new`."
            )
        with Server() as server:
            matrix = kill_matrix(catalogue, server, own)
        lines = [matrix_text(matrix, own)]
    try:
        if json_file:
            save(json_file, report_json(matrix))
    finally:
        options.say(lines)
    return 0 if matrix.passed else 1


def _check(family_name: str | None, folder: Path) -> str:
    family = ["--family", family_name] if family_name else []
    return shlex.join(["harness", "mutants", "check", *family, "--mutants", str(folder)])
