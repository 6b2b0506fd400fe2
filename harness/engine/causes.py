"""Says in plain words why code gave no answer, and where in it that happened."""

import re
from collections.abc import Callable, Sequence

from harness.calling.subject import CodeError
from harness.reports.model import Location
from harness.sandbox.ending import WorkerEnded

Locate = Callable[[Sequence[tuple[str, int, str]]], Location | None]

_HINTS_FOR_ENDINGS = {
    "timeout": "Look for a loop that never ends, a sleep, or work done one number at a time.",
    "memory": "Look for an array or a list that grows without limit.",
    "output": "Remove the print calls.",
    "exit": "Remove the call.",
    "device": "Look for a load or a store without a mask, and for an offset that overflows. The line that is "
    "shown may only be the first to wait for the device: CUDA_LAUNCH_BLOCKING=1 shows the launch.",
}
_HINT_FOR_A_SCRIPT = 'Remove the call, or put it under `if __name__ == "__main__":`.'
_HINT_FOR_A_MISFIT = "Keep the names, arguments and layers that the assignment gives."
# What differs from one run to the next.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TEMPORARY = re.compile(r"[^\s'\"(]*harness-(?:submission-)?\w{8}[/\\](?:scratch-\w{8}[/\\]?)?")


def cause_of(event: CodeError | WorkerEnded) -> tuple[str, str]:
    """A message, and a hint if there is one to give."""
    if isinstance(event, WorkerEnded):
        # A worker itself starts from a "<string>".
        importing = any(name == "<module>" and file != "<string>" for file, _, name in event.stack)
        on_import = event.kind == "exit" and importing
        hint = _HINT_FOR_A_SCRIPT if on_import else _HINTS_FOR_ENDINGS.get(event.kind, "")
        return f"the code {event.message}", hint
    text = _TEMPORARY.sub("", _ADDRESS.sub("", event.message))
    if event.kind == "binding":
        return text, _HINT_FOR_A_MISFIT + f" If you wrote the binding: {event.advice}" * bool(event.advice)
    if event.kind != "raised":
        return text, ""
    raised = f"{event.types[0]}: {text}" if text else event.types[0]
    if "SyntaxError" in event.types:
        return f"the file has a syntax error ({raised})", "Run the file with python to see the same error."
    if "NotImplementedError" in event.types:
        return f"the code is still a stub: it raised {raised}", "Write the body of that function."
    if "EOFError" in event.types and "EOF when reading" in text:
        return "the code called input(), and nobody is there to type", "Remove the call."
    if "may not import" in text:
        return text, "Remove that import."
    if "ModuleNotFoundError" in event.types:
        return f"the code raised {raised}", "Hand in that file too, or remove the import."
    built = _ADDRESS.sub("", event.constructing)
    culprit = f"constructing {built}" if built else "the code"
    return f"{culprit} raised {raised}", ""
