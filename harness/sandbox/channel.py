"""A worker's end of its connection to the judge."""

import os
import sys
from contextlib import suppress
from os import _exit

from harness.sandbox import wire


class Channel:
    """Receives the judge's requests, and sends replies."""

    def __init__(self, requests: int, replies: int) -> None:
        self._requests = requests
        self._replies = replies
        self._printed = sys.stdout

    def receive(self) -> "wire.Message":
        """The next request. When the judge has no more, the worker ends here."""
        message = bytearray()
        self._fill(message, wire.PREFIX.size)
        _, header_size, arrays_size = wire.PREFIX.unpack(message)
        self._fill(message, wire.PREFIX.size + header_size + arrays_size)
        return wire.decode(message)

    def send(self, header: wire.Header, arrays: "wire.Arrays" = wire.NO_ARRAYS) -> None:
        with suppress(OSError, ValueError):  # the code may have closed its output
            self._printed.flush()
        rest = memoryview(wire.encode(header, arrays))
        try:
            while rest:
                rest = rest[os.write(self._replies, rest) :]
        except OSError:
            _exit(0)

    def _fill(self, message: bytearray, size: int) -> None:
        while len(message) < size:
            try:
                chunk = os.read(self._requests, min(size - len(message), 1 << 18))
            except OSError:
                chunk = b""
            if not chunk:
                _exit(0)
            message += chunk
