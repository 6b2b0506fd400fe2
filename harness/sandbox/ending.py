"""Why a worker stopped, in words for the author of the code that it ran."""

import json
import re
import signal
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from harness.sandbox.wire import encodable

Kind: TypeAlias = Literal["timeout", "exit", "signal", "memory", "output", "protocol", "device"]
Stack: TypeAlias = list[tuple[str, int, str]]

SIGNALS = {
    "SIGSEGV": "crashed with a segmentation fault",
    "SIGBUS": "crashed with a bus error",
    "SIGFPE": "crashed with an arithmetic fault",
    "SIGILL": "crashed with an illegal instruction",
    "SIGABRT": "aborted the process",
    "SIGSYS": "made a forbidden system call",
}
# What people, schedulers and the kernel end a process with. A worker notes those that it sends itself.
OUTSIDE_SIGNALS = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGXCPU")
DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)
DUMPED_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


class WorkerEnded(Exception):
    """The message completes the sentence "The code ...". The stack is outermost first."""

    def __init__(self, kind: Kind, message: str, stack: Stack) -> None:
        super().__init__(kind, message, stack)
        self.kind = kind
        self.message = message
        self.stack = stack

    def __str__(self) -> str:
        return self.message


class CrashRecord(NamedTuple):
    """What a worker wrote down as it ended. `cause` is empty where only a stack is known."""

    cause: str
    message: str
    stack: Stack


def read_crash_record(path: Path) -> CrashRecord:
    """The worker's own note or, failing that, the stack that faulthandler dumped."""
    try:
        with path.open(encoding="ascii", errors="replace") as file:
            text = file.read(1 << 18)
    except OSError:
        text = ""
    for note in re.findall(r"^\[.*", text, re.MULTILINE):
        with suppress(ValueError, TypeError, OverflowError, RecursionError):
            cause, message, frames = encodable(json.loads(note))
            stack = [(str(file), int(line), str(function)) for file, line, function in frames]
            return CrashRecord(str(cause), str(message)[:2000], stack)
    dumped = DUMPED_FRAME.findall(text)
    stack = [(_unescape(file), int(line), _unescape(name)) for file, line, name in reversed(dumped)]
    return CrashRecord("", "", stack)


def describe_status(status: int) -> tuple[Kind, str]:
    """`status` is an exit code or, if negative, a signal."""
    if status >= 0:
        return "exit", f"ended the process with exit code {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = str(-status)
    return "signal", SIGNALS.get(name, f"was ended by the signal {name}")


def is_from_outside(status: int) -> bool:
    return any(-status == getattr(signal, name, None) for name in OUTSIDE_SIGNALS)


def _unescape(text: str) -> str:
    return str(encodable(DUMPED_ESCAPE.sub(lambda match: chr(int(match[1][1:], 16)), text)))
