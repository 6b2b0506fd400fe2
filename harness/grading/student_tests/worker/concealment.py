"""Keeps tests from reading or tracing the code under test, so that only its behaviour can fail them.

Python raises an audit event on each way from a function or a frame to its code, and a hook may refuse it.
"""

import sys
from pathlib import Path
from sys import _getframe, stdlib_module_names
from types import FrameType
from typing import Any

from harness.grading.student_tests.messages import HIDDEN_FILE

CODE_ATTRIBUTES = frozenset(("__code__", "f_code", "gi_code", "cr_code", "ag_code"))
# These reach any object or any frame, and do not say which.
WATCHING = frozenset(
    (
        *("sys.settrace", "sys.setprofile", "sys.monitoring.register_callback", "sys.addaudithook"),
        *("gc.get_objects", "gc.get_referrers", "gc.get_referents"),
    )
)
# They look at code for their own ends, and hand none of it back.
DISCREET = frozenset(("traceback", "logging", "warnings", "unittest", "doctest", "asyncio", "pydoc"))


class CodeIsHidden(RuntimeError):
    """A test tried to read the code under test."""


def conceal(scratch: str) -> None:
    """For the rest of this process. Installed libraries, pytest among them, may still look."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":
            if arguments[1] not in CODE_ATTRIBUTES or (asker := _getframe(1)).f_globals is _OURS:
                return
            if getattr(arguments[0], arguments[1]).co_filename == HIDDEN_FILE and _is_test(asker, scratch):
                raise CodeIsHidden("tests may not read the code of the module under test")
        elif event in WATCHING and _is_test(_getframe(1), scratch):
            raise CodeIsHidden(f"tests may not call {event}")

    sys.addaudithook(hook)


def conceal_graphs(scratch: str) -> None:
    """A test may ask whether a torch tensor has a `grad_fn`, and may not follow it."""
    if not (torch := sys.modules.get("torch")):
        return
    plain = torch.Tensor.grad_fn

    def grad_fn(tensor: Any) -> Any:
        node = plain.__get__(tensor)
        return _GraphNode(node) if node and _getframe(1).f_code.co_filename.startswith(scratch) else node

    torch.Tensor.grad_fn = property(grad_fn)


class _GraphNode:
    def __init__(self, node: object) -> None:
        self._node = node

    def __getattr__(self, name: str) -> Any:
        if name in ("next_functions", "name") or name.startswith(("_saved_", "_raw_saved_")):
            raise CodeIsHidden("tests may not read the autograd graph")
        return getattr(self._node, name)


def _is_test(frame: FrameType | None, scratch: str) -> bool:
    """Whether it is the suite that asks, by itself or through the standard library."""
    while frame:
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if file.startswith(scratch):
            return True
        if file == HIDDEN_FILE or package in DISCREET:
            return False
        if package not in stdlib_module_names and Path(file).is_absolute():
            return False
        frame = frame.f_back
    return True


_OURS = globals()
