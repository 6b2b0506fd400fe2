from pathlib import Path

import click

from harness.cli import options


@click.group("mutants")
def command() -> None:
    """Work on the catalogue of pitfalls."""


@command.command()
@options.family
@options.mutant_folders
@options.json_file
def check(family_name: str | None, folders: tuple[Path, ...], json_file: Path | None) -> int:
    """Print the kill matrix, and fail if a mutant survives."""
    from harness.authoring.matrix import kill_matrix, matrix_text
    from harness.families import load_family
    from harness.reports.json_file import report_json
    from harness.saving import save_text
    from harness.spec.errors import UsageError
    from harness.workers.server import Server

    family = load_family(family_name)
    catalogue = family.catalogue(folders)
    own = catalogue.files.keys() - family.catalogue().files.keys()
    if folders and not own:
        raise UsageError(
            f"There is no mutant of `{family.name}` in {folders[0]}. Write one with `harness mutants new`."
        )
    with Server() as server:
        matrix = kill_matrix(family, catalogue, server, own)
    click.echo(matrix_text(matrix, own))
    if json_file:
        save_text(json_file, report_json(matrix))
    return 0 if matrix.passed else 1
