import textwrap

import click

from harness.cli import options

_IN_A_GRADE = {"required": "graded", "hazard": "a hazard in a grade", "off": "not graded"}
_IN_FUZZING = {"required": "fails a fuzz run", "hazard": "a hazard in a fuzz run", "off": "not fuzzed"}


@click.command("checks")
@options.family
def command(family_name: str | None) -> None:
    """Say what each check claims, and why that matters."""
    from harness.grading.assignment_folder import reference_part
    from harness.properties.checks.declared import DECLARED
    from harness.properties.families import load_family

    family = load_family(family_name)
    click.echo(family.summary)
    for check in (*family.checks, *DECLARED, *family.large_checks):
        uses = [_IN_A_GRADE[check.grading]] if reference_part(family.name) else []
        uses.append(_IN_FUZZING[check.fuzzing])
        uses += [f"only with `{check.asked_by}` in the binding"] if check.asked_by else []
        click.echo(f"\n{click.style(check.id, bold=True)} ({'; '.join(uses)})")
        for text in (check.claim, f"Why: {check.why}"):
            click.echo(textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  "))
