import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import click

from harness.base.errors import UsageError
from harness.cli import options

_RECORDED_FAMILIES = (None, "mha", "decode", "mla")


@click.command("bind")
@click.argument("target")
@click.option(
    "--layer", metavar="PATH", help="The attention layer, by its path or number.  [default: the first]"
)
@click.option("--init", metavar="ARGUMENTS", help='What a class is built with, as in "64, heads=4".')
@click.option(
    "--inputs",
    "--input",
    "--example",
    metavar="SHAPE",
    multiple=True,
    help="Each example input, as in 2,7,64 or x=2,7,64. Or file.py:function, which returns them all.",
)
@options.family
@click.option(
    "--out", type=options.FILE, help="Write the binding to this new file, and not to standard output."
)
def command(
    target: str,
    layer: str | None,
    init: str | None,
    inputs: tuple[str, ...],
    family_name: str | None,
    out: Path | None,
) -> None:
    """Write a binding file for TARGET: a class, a function, or one layer of a model.

    \b
    A torch layer is run on an example, and its binding is ready to fuzz:
      harness bind model.py:make --layer blocks.0.attn
      harness bind HUGGING_FACE_FOLDER --layer model.layers.0.self_attn
      harness bind layer.py:Attention --init "64, 4" --inputs 2,7,64
    make() returns a model or a layer, or a pair of that and its example inputs.

    \b
    For other code, or with no example, the binding is a draft to confirm:
      harness bind file.py, file.py:Name or module:Name
    """
    from harness.base.saving import save

    if out and out.exists():
        raise UsageError(f"{out} exists. Choose another name, or delete it first.")
    folder = out.parent if out else Path()
    has_example = inputs or layer is not None or init is not None or _is_a_folder(target)
    drafted = None if has_example else _drafted(target, family_name, folder)
    text, notes = drafted or _recorded(target, layer, init, inputs, family_name, folder)
    if out:
        save(out, text)
    else:
        click.echo(text, nl=False)
    options.say(notes, err=True)


def _is_a_folder(target: str) -> bool:
    """A Hugging Face model's, or the config in one."""
    try:
        return target.lower().endswith(".json") or Path(target, "config.json").expanduser().is_file()
    except (OSError, RuntimeError):  # no path at all
        return False


def _drafted(target: str, family_name: str | None, folder: Path) -> tuple[str, list[str]] | None:
    """None for a function that needs no arguments, which can only be one that makes a model."""
    from harness.base.saving import relocated
    from harness.fuzzing.drafting.draft import draft_binding
    from harness.fuzzing.session import open_session
    from harness.fuzzing.target import read_target

    found = read_target(target, family_name)
    if found.spec:
        raise UsageError(f"{target} is a binding already. Run it with `harness fuzz {target}`.")
    home = found.absolute.removesuffix(f":{found.name}")
    with open_session(found) as session:
        takes_nothing = not (session.code.is_class or any(each.required for each in session.code.call))
        if takes_nothing and found.name and family_name in _RECORDED_FAMILIES:
            return None
        text = draft_binding(session, relocated(home, folder).removeprefix("./"), any_family=not family_name)
    return text, ["This is a draft: check the guesses under `confirm`, delete that list, and fuzz it."]


def _recorded(
    target: str,
    layer: str | None,
    init: str | None,
    inputs: tuple[str, ...],
    family_name: str | None,
    folder: Path,
) -> tuple[str, list[str]]:
    if not find_spec("torch"):
        raise UsageError("Binding a layer from an example needs torch. Run `pip install torch`.")
    from harness.fuzzing.drafting.recorded.draft import bind_layer
    from harness.fuzzing.drafting.recorded.source import Source

    with redirect_stdout(sys.stderr):  # what the model prints is no part of the binding
        return bind_layer(Source(target, layer, init, inputs), family_name, folder)
