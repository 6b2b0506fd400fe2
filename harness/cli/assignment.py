import click


@click.group("assignment")
def command() -> None:
    """Make an assignment from your solution, and check it."""
