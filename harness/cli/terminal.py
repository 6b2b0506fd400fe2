"""Keeps a terminal that cannot be written from changing a result or an exit code."""

import io
import os
import select
import sys
from typing import Any


class _Tolerant(io.RawIOBase):
    """Passes bytes on to a standard stream, and drops them from its first failure on."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream  # which would close the file if it were collected
        self._raw, self._failed = getattr(stream.buffer, "raw", stream.buffer), False
        self.name = stream.name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def isatty(self) -> bool:
        return bool(self._raw.isatty())

    def write(self, data: Any) -> int:
        try:
            while not self._failed:
                if (count := self._raw.write(data)) is not None:
                    return int(count)
                select.select([], [self], [])  # a full pipe that its owner made non-blocking
        except OSError as error:
            self._failed = True
            # A reader that has left, as `head` does, wants no more. A full disk is worth a word.
            if not isinstance(error, BrokenPipeError) and self.fileno() == 1:
                sys.stderr.write(f"Warning: standard output is cut short: {error.strerror}.\n")
        return len(data)


def guard_streams() -> None:
    """After this no write to `sys.stdout` or `sys.stderr` raises, whoever makes it."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(number)
        except OSError:
            # Or the next file or pipe would get this number, and with it whatever is printed.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
        if number:
            setattr(sys, name, _guarded(getattr(sys, name) or open(os.devnull, "w")))  # noqa: PTH123, SIM115


def _guarded(stream: Any) -> Any:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    buffer = io.BufferedWriter(_Tolerant(stream))
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True)
