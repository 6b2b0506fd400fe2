"""The judge's handle on one worker: asks it questions, and holds it to its limits."""

from __future__ import annotations

import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Protocol

from harness.base.closing import Closing
from harness.base.errors import HarnessError
from harness.sandbox import wire
from harness.sandbox.clock import TICK, Clock
from harness.sandbox.ending import Kind, WorkerEnded, describe_status, is_from_outside, read_crash_record
from harness.sandbox.incidents import Incident, shortage
from harness.sandbox.removing import remove

if TYPE_CHECKING:
    from harness.sandbox.limits import Limits

KEPT_OUTPUT = 4096
CHUNK = 1 << 16
GRACE = 0.3  # seconds for a worker to say where it is, or to finish dying
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Process(Protocol):
    """A worker's process, forked or spawned."""

    pid: int

    def interrupt(self, number: int) -> None: ...

    def status(self) -> int:
        """Ends the process if it still runs, and gives its exit code or negated signal."""

    def discard(self) -> None:
        """Ends the process."""


class Worker(Closing):
    """Once it has ended, every request raises the same WorkerEnded."""

    def __init__(
        self,
        process: Process,
        connection: socket.socket,
        output: socket.socket,
        scratch: Path,
        limits: Limits,
        writable: Sequence[Path],
        notify: Callable[[Incident], None],
    ) -> None:
        self.scratch = scratch
        self._folders = [scratch, *writable]
        self._notify = notify
        self._replies = 0
        self.pid = process.pid
        self.charged = 0.0  # seconds, over all requests
        self._process = process
        self._connection = connection
        self._output = output
        self._limits = limits
        self._incoming = bytearray()
        self._outgoing = memoryview(b"")
        self._kept = b""
        self._allowance = 0
        self._ended: Exception | None = None
        self._selector = Selector()
        for source in (connection, output):
            source.setblocking(False)
            self._selector.register(source, selectors.EVENT_READ)

    @property
    def printed(self) -> str:
        """The start of what the worker has printed."""
        return self._kept.decode("utf-8", "replace")

    def ask(
        self, header: wire.Header, arrays: wire.Arrays = wire.NO_ARRAYS, seconds: float | None = None
    ) -> wire.Message:
        self.send(header, arrays)
        return self.receive(seconds)

    def send(self, header: wire.Header, arrays: wire.Arrays = wire.NO_ARRAYS) -> None:
        """Never waits: what the worker is not ready for is written during `receive`."""
        if self._ended:
            raise self._ended
        message = wire.encode(header, arrays)
        self._outgoing = memoryview(bytes(self._outgoing) + message if self._outgoing else message)
        self._write()

    def receive(
        self, seconds: float | None = None, waiting: Callable[[float], None] = lambda _: None
    ) -> wire.Message:
        """`waiting` is told the seconds so far, about once a tick."""
        header, arrays = self._next_message(self._limits.seconds if seconds is None else seconds, waiting)
        self._replies += 1
        if header and (incident := shortage(str(header), self._folders, self._replies)):
            self._notify(incident)
        return header, arrays

    def close(self) -> None:
        if not self._ended:
            self._ended = HarnessError("A worker was used after it was closed.")
            self._process.discard()
        self._selector.close()
        self._connection.close()
        self._output.close()
        remove(crash_file_of(self.scratch))
        remove(self.scratch)

    def _next_message(self, seconds: float, waiting: Callable[[float], None]) -> wire.Message:
        if self._ended:
            raise self._ended
        self._allowance = int(self._limits.output_mb * (1 << 20)) + 1
        clock, before = Clock(self.pid), self.charged
        try:
            while (size := wire.reply_size(self._incoming)) is None or len(self._incoming) < size:
                self.charged = before + clock.charged()
                if self.charged - before > seconds:
                    self._stop_for_time(seconds)
                waiting(self.charged - before)
                self._exchange()
            if len(self._incoming) == size:
                message, self._incoming = self._incoming, bytearray()
            else:
                message = self._incoming[:size]
                del self._incoming[:size]
            return wire.decode_reply(message)
        except wire.MalformedMessage as error:
            self._process.status()
            self._end("protocol", str(error), located=False)
        except HarnessError as error:
            self._ended = error
            raise

    def _exchange(self) -> None:
        """Waits at most a tick for the worker, and moves whatever bytes can move."""
        ready = {key.fileobj: events for key, events in self._selector.select(TICK)}
        events = ready.get(self._connection, 0)
        # A reply that is waiting comes first: the output may be from the request after it.
        if self._output in ready and not events & selectors.EVENT_READ:
            while self._allowance > 0 and self._read_output(min(CHUNK, self._allowance)) == CHUNK:
                pass
            if self._allowance <= 0:
                self._stop_for_output()
        if events & selectors.EVENT_WRITE:
            self._write()
        if events & selectors.EVENT_READ:
            chunk = _read(self._connection, CHUNK)
            if chunk == b"":
                self._explain_silence()
            self._incoming += chunk or b""

    def _write(self) -> None:
        try:
            self._outgoing = self._outgoing[self._connection.send(self._outgoing) :]
        except BlockingIOError:
            pass
        except ConnectionError:  # reading will find out why
            self._outgoing = memoryview(b"")
        wanted = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outgoing else 0)
        self._selector.modify(self._connection, wanted)

    def _read_output(self, size: int) -> int:
        chunk = _read(self._output, size)
        if chunk == b"":
            self._selector.unregister(self._output)
        if not chunk:
            return 0
        self._kept += chunk[: KEPT_OUTPUT - len(self._kept)]
        self._allowance -= len(chunk)
        return len(chunk)

    def _wait(self, seconds: float, *, reading: bool = True) -> bool:
        """Waits for the worker to close its output, as it does by ending, and says whether it did."""
        with suppress(KeyError):
            self._selector.unregister(self._connection)
        clock = Clock(self.pid)
        while self._selector.get_map():
            if clock.charged() > seconds:
                return False
            if not reading:
                time.sleep(TICK)
            elif self._selector.select(TICK):
                self._read_output(CHUNK)
        return True

    def _stop_for_time(self, seconds: float) -> NoReturn:
        if sys.platform != "win32":
            self._process.interrupt(signal.SIGUSR1)
            self._wait(GRACE)
        self._process.status()
        self._end("timeout", f"ran past the limit of {seconds:g} s")

    def _stop_for_output(self) -> NoReturn:
        if sys.platform != "win32":
            self._wait(TICK, reading=False)  # the flood blocks, so its stack shows the line that prints
            self._process.interrupt(signal.SIGUSR2)
            self._wait(GRACE)
        self._process.status()
        self._end("output", f"printed more than {self._limits.output_mb:g} MB")

    def _explain_silence(self) -> NoReturn:
        died = self._wait(GRACE)
        status = self._process.status()
        cause, message, stack = read_crash_record(crash_file_of(self.scratch))
        if cause == "fault":
            place = "".join(f"\n  {file}:{line} in {function}" for file, line, function in stack[-5:])
            raise HarnessError(f"A worker failed with {message}{place}")
        if cause in ("exit", "memory"):
            self._end("exit" if cause == "exit" else "memory", message)
        if not died and status == -getattr(signal, "SIGKILL", -1):
            self._end("protocol", "closed the connection to the grader")
        self._end(*describe_status(status), in_doubt=True, is_outside=is_from_outside(status))

    def _end(
        self,
        kind: Kind,
        message: str,
        *,
        located: bool = True,
        in_doubt: bool = False,
        is_outside: bool = False,
    ) -> NoReturn:
        """The code is surely to blame only where the worker itself could say what it was doing."""
        stack = read_crash_record(crash_file_of(self.scratch)).stack if located else []
        self._ended = WorkerEnded(kind, message, stack)
        if in_doubt or kind == "memory" or not stack:
            self._notify(Incident(message, self._replies, is_outside))
        if incident := shortage("", self._folders, self._replies):
            self._notify(incident)
        raise self._ended from None


def crash_file_of(scratch: Path) -> Path:
    """Where the worker with this scratch folder writes its last words."""
    return scratch.with_suffix(".notes")


def _read(source: socket.socket, size: int) -> bytes | None:
    """Empty at the end of the stream, and None if nothing has arrived yet."""
    try:
        return source.recv(size)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""
