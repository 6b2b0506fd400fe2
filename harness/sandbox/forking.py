"""The judge's handles on the fork server and on the workers that it makes."""

import json
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.base.errors import HarnessError
from harness.sandbox import launch


class ServerDied(HarnessError):
    """The fork server is gone, and its workers with it."""


class ForkServer:
    """Starts the process that workers fork from, and sends it orders."""

    def __init__(self, folder: Path) -> None:
        self._log = folder / "server.log"
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb")
        from_main_thread = threading.current_thread() is threading.main_thread()
        main = "harness.sandbox.forkserver:serve"
        with theirs, self._log.open("wb") as log:
            self.process = subprocess.Popen(
                launch.command(main, folder=str(folder), from_main_thread=from_main_thread),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd=folder,
                env=launch.clean_environment(folder),
                start_new_session=True,  # Ctrl-C is for the judge to handle
            )

    def tell(self, order: dict[str, Any]) -> None:
        """Does not wait. If the server has died, the next `ask` says so."""
        with self._lock:
            self._send(order, ())

    def ask(self, order: dict[str, Any], descriptors: Sequence[int] = ()) -> dict[str, Any]:
        with self._lock:
            line = b""
            try:
                self._send(order, descriptors)
                with suppress(OSError, ValueError):
                    line = self._answers.readline()
            finally:
                if not line:  # also after an interrupt, or a late answer would be taken for the next one's
                    self.close()
        if not line:
            log = self._log.read_text("utf-8", "replace")[-2000:] if self._log.exists() else ""
            raise ServerDied(f"The process that starts workers died. Run the command again.\n{log}".strip())
        answer: dict[str, Any] = json.loads(line)
        return answer

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._answers.close()
        self._socket.close()

    def _send(self, order: dict[str, Any], descriptors: Sequence[int]) -> None:
        text = json.dumps(order).encode()
        with suppress(OSError):
            socket.send_fds(self._socket, [b"%8d" % len(text)], descriptors)
            self._socket.sendall(text)


class ForkedProcess:
    """The server reaps a worker only when told to, so until then its id cannot pass to another process."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server = server
        self.pid = pid

    def interrupt(self, number: int) -> None:
        if self._server.process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def status(self) -> int:
        return int(self._server.ask({"reap": self.pid, "answer": True})["status"])

    def discard(self) -> None:
        self.interrupt(signal.SIGKILL)
        self._server.tell({"reap": self.pid, "answer": False})
