"""The `harness` command. Each subcommand is a module here with a `command`, imported only when it is run."""

import gc
import os
import sys
import traceback
from importlib import import_module

import click

from harness.base.errors import HarnessError, UsageError
from harness.base.installation import VERSION
from harness.cli.options import say
from harness.cli.terminal import guard_streams
from harness.cli.utf8 import restart_if_ascii

COMMANDS = (
    *("grade", "grade-class", "assignment", "start", "diff", "export"),
    *("scan", "fuzz", "bind", "replay", "mutants", "checks"),
)
BAD_USAGE, OUR_FAULT, INTERRUPTED = 2, 3, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="harness")
def harness() -> None:
    """Says whether an attention implementation is right and, if not, why.

    Exit codes: 0 passed, 1 failed, 2 bad usage or unreadable input, 3 a fault of the harness.
    """


def main() -> None:
    restart_if_ascii()
    # The arrays are tiny, and starting a pool of threads costs more than all their arithmetic.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Or Hypothesis would leave a folder of its own wherever the command is run.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", os.devnull)
    guard_streams()
    gc.set_threshold(100_000)  # imports make little garbage, and looking for it is a tenth of their time
    code = _run()
    gc.freeze()  # nor is there any point in collecting on the way out
    sys.exit(code)


def _run() -> int:
    try:
        code = harness.main(prog_name="harness", standalone_mode=False)
        return code if isinstance(code, int) else 0
    except click.ClickException as error:
        error.show()
        return BAD_USAGE
    except click.Abort:
        return INTERRUPTED
    except UsageError as error:
        say([f"Error: {error}"], err=True)
        return BAD_USAGE
    except HarnessError as error:
        say([f"The harness itself failed, so nothing was scored: {error}"], err=True)
    except MemoryError as error:
        say([f"The harness ran out of memory, so nothing was scored. {error}"], err=True)
    except Exception:
        report_it = "The harness itself failed, so nothing was scored. Please report this."
        say([traceback.format_exc(), report_it], err=True)
    return OUR_FAULT
