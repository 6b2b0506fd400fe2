import shlex
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from harness.base.errors import UsageError
from harness.cli import options
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family


@click.group("mutants")
def command() -> None:
    """Work on the catalogue of pitfalls."""


@command.command("list")
@options.family
@options.mutant_folders
def list_(family_name: str | None, folders: tuple[Path, ...]) -> None:
    """List the mutants, with their tiers."""
    from harness.mutating.listing import catalogue_lines

    options.say(catalogue_lines(load_catalogue(load_family(family_name), folders)))


@command.command()
@click.argument("mutant_id", metavar="[ID]", required=False)
@click.option("--reference", "flavour", metavar="FLAVOUR", help="Print this reference, to edit a copy of it.")
@options.family
@options.mutant_folders
def show(
    mutant_id: str | None, flavour: str | None, family_name: str | None, folders: tuple[Path, ...]
) -> None:
    """Show a mutant with its diff, or a reference."""
    from harness.base.errors import nearest
    from harness.mutating.listing import mutant_lines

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
@click.option("--from", "copy", type=options.FILE, help="A copy of a reference, with the fault put in.")
@options.family
@options.mutant_folders
def new(mutant_id: str, copy: Path | None, family_name: str | None, folders: tuple[Path, ...]) -> None:
    """Write ID.toml, in the first --mutants folder or the current one."""
    from harness.mutating.mutant_files import draft, save_mutant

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
@options.family
@options.mutant_folders
def generate(family_name: str | None, folders: tuple[Path, ...]) -> None:
    """Write the mutants of mutmut that the catalogue lacks, in the first --mutants folder or ./generated."""
    from rich.console import Console
    from rich.progress import track

    if not find_spec("mutmut"):
        raise UsageError(
            "This command needs mutmut, which a plain install leaves out on an Intel Mac. Install Rust "
            '(https://rustup.rs), then run `pip install ".[mutants]"` in the folder of attention-harness.'
        )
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
@options.family
@options.mutant_folders
@options.json_file
def check(family_name: str | None, folders: tuple[Path, ...], json_file: Path | None) -> int:
    """Print the kill matrix, and fail if a mutant survives."""
    from harness.base.saving import save
    from harness.mutating.matrix import kill_matrix, matrix_text
    from harness.reports.json_file import report_json
    from harness.sandbox.server import Server

    family = load_family(family_name)
    catalogue = load_catalogue(family, folders)
    own = {name for name, _ in catalogue.files.items() - load_catalogue(family).files.items()}
    if folders and not own:
        raise UsageError(
            f"There is no mutant of `{family.name}` in {folders[0]}. Write one with `harness mutants new`."
        )
    with Server() as server:
        matrix = kill_matrix(catalogue, server, own)
    try:
        if json_file:
            save(json_file, report_json(matrix))
    finally:
        click.echo(matrix_text(matrix, own))
    return 0 if matrix.passed else 1


def _check(family_name: str | None, folder: Path) -> str:
    family = ["--family", family_name] if family_name else []
    return shlex.join(["harness", "mutants", "check", *family, "--mutants", str(folder)])
