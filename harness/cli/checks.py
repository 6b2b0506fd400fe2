import textwrap

import click

from harness.cli import options

_IN_A_GRADE = {"required": "graded", "hazard": "a hazard in a grade", "off": "not graded"}
_IN_FUZZING = {"required": "fails a fuzz run", "hazard": "a hazard in a fuzz run", "off": "not fuzzed"}


@click.command("checks")
@options.family
def command(family_name: str | None) -> None:
    """Say what each check claims, and why that matters."""
    from harness.families import load_family

    family = load_family(family_name)
    click.echo(family.summary)
    for law in family.checks:
        uses = [_IN_A_GRADE[law.grading]] * bool(family.course) + [_IN_FUZZING[law.fuzzing]]
        click.echo(f"\n{click.style(law.id, bold=True)} ({'; '.join(uses)})")
        for text in (law.claim, f"Why: {law.why}"):
            click.echo(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  "))
