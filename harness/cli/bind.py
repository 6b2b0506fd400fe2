from pathlib import Path

import click

from harness.cli import options


@click.command("bind")
@click.argument("target")
@options.family
@click.option(
    "--out", type=options.FILE, help="Write the draft to this new file, and not to standard output."
)
def command(target: str, family_name: str | None, out: Path | None) -> None:
    """Draft a binding file for TARGET: file.py, file.py:Name or module:Name."""
    from harness.base.errors import UsageError
    from harness.base.saving import relocated, save
    from harness.fuzzing.drafting.draft import draft_binding
    from harness.fuzzing.session import open_session
    from harness.fuzzing.target import read_target

    found = read_target(target, family_name)
    if found.spec:
        raise UsageError(f"{target} is a binding already. Run it with `harness fuzz {target}`.")
    if out and out.exists():
        raise UsageError(f"{out} exists. Choose another name, or delete it first.")
    home = found.absolute.removesuffix(f":{found.name}")
    with open_session(found) as session:
        where = relocated(home, out.parent if out else Path()).removeprefix("./")
        text = draft_binding(session, where, any_family=not family_name)
    if out:
        save(out, text)
    else:
        click.echo(text, nl=False)
    click.echo("This is a draft: check the guesses under `confirm`, delete that list, and fuzz it.", err=True)
