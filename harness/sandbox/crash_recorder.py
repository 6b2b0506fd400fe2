"""Inside a worker: writes down where the code was when the process ends."""

import faulthandler
import json
import operator
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from os import _exit
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NoReturn

from harness.sandbox.ending import is_from_outside

LINES_TO_WATCH = 20_000
MAX_FRAMES = 200


class CrashRecorder:
    """Writes the stack to a file on an exit, a crash or a signal."""

    def __init__(self, path: str) -> None:
        self._notes = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._printed = sys.stdout
        faulthandler.enable(self._notes, all_threads=False)
        if sys.platform != "win32":
            # faulthandler answers even from inside C code; the Python handler then refines its answer.
            signal.signal(signal.SIGUSR1, self._find_the_loop)
            faulthandler.register(signal.SIGUSR1, self._notes, all_threads=False, chain=True)
            faulthandler.register(signal.SIGUSR2, self._notes, all_threads=False, chain=True)
            self._note_own_signals()
        os._exit = self._exit

    def escaped(self, error: BaseException, memory_mb: int) -> NoReturn:
        """Ends the worker over an exception that its entry function let through."""
        frames = list(walk_tb(error.__traceback__))
        if isinstance(error, MemoryError):
            self._end("memory", f"used more than {memory_mb} MB of memory", frames)
        if isinstance(error, SystemExit):
            self._end("exit", f"called sys.exit({'' if error.code is None else repr(error.code)})", frames)
        if isinstance(error, Exception):
            self._end("fault", f"{type(error).__name__}: {error}", frames)
        self._end("exit", f"raised {type(error).__name__}", frames)

    def _exit(self, status: int) -> NoReturn:
        self._end("exit", f"called os._exit({operator.index(status)})", _stack(sys._getframe(1)))

    def _note_own_signals(self) -> None:
        """The judge takes a kill that is not noted for the machine's doing."""
        worker = os.getpid()

        def noting(send: Callable[..., None], to_a_process: bool) -> Callable[..., None]:
            def noted(*arguments: int) -> None:
                *target, number = arguments
                is_own = os.getpid() == worker and (not to_a_process or abs(target[0]) in (0, worker))
                if is_own and is_from_outside(-number) and signal.getsignal(number) in (signal.SIG_DFL, None):
                    message = f"ended its own process with the signal {signal.Signals(number).name}"
                    self._end("exit", message, _stack(sys._getframe(1)))
                send(*arguments)

            return noted

        for module, names in ((os, ("kill", "killpg")), (signal, ("raise_signal", "pthread_kill"))):
            for name in names:
                setattr(module, name, noting(getattr(module, name), module is os))

    def _end(self, cause: str, message: str, frames: Iterable[tuple[FrameType, int]]) -> NoReturn:
        try:
            stack = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]
            os.write(self._notes, f"\n{json.dumps([cause, message[:2000], stack[-MAX_FRAMES:]])}\n".encode())
            self._printed.flush()
        finally:
            _exit(1)

    def _find_the_loop(self, _signal: int, interrupted: FrameType | None) -> None:
        """Names the head of the endless loop, because the line that a signal lands on is a matter of luck."""
        with suppress(OSError, ValueError, RuntimeError):
            self._printed.flush()
        stack = _stack(interrupted)
        visits: dict[FrameType, Counter[int]] = {frame: Counter() for frame, _ in stack}
        remaining = LINES_TO_WATCH

        def watch(frame: FrameType, event: str, _argument: object) -> Any:
            nonlocal remaining
            if event == "line" and frame in visits:
                visits[frame][frame.f_lineno] += 1
            remaining -= 1
            if remaining <= 0:
                self._end("", "", _up_to_loop(stack, visits))
            return watch

        for frame in visits:
            frame.f_trace = watch
        sys.settrace(watch)


def _stack(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    return list(walk_stack(innermost))[::-1]


def _up_to_loop(
    stack: list[tuple[FrameType, int]], visits: dict[FrameType, Counter[int]]
) -> list[tuple[FrameType, int]]:
    """The stack cut at the first line that the outermost looping frame repeats."""
    for depth, (frame, _) in enumerate(stack):
        if repeated := [line for line, count in visits[frame].items() if count > 1]:
            return [*stack[:depth], (frame, min(repeated))]
    return stack
