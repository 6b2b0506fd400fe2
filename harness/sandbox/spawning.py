"""Starts a worker from cold, for systems without fork."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from harness.sandbox import launch


class SpawnedProcess:
    """Windows can wait on sockets but not on pipes, so threads copy between the two."""

    def __init__(self, folder: Path, connection: socket.socket, output: socket.socket) -> None:
        self._process = process = subprocess.Popen(
            launch.command("harness.sandbox.child:spawned"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=launch.clean_environment(folder),
            start_new_session=True,
        )
        assert process.stdin and process.stdout and process.stderr
        self.pid = process.pid
        for copy in (
            partial(_feed, connection.dup(), process.stdin),
            partial(_drain, process.stdout, connection.dup()),
            partial(_drain, process.stderr, output.dup()),
        ):
            threading.Thread(target=copy, daemon=True).start()

    def interrupt(self, number: int) -> None:
        self._process.send_signal(number)

    def status(self) -> int:
        if sys.platform != "win32" and self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.kill()
        return self._process.wait()

    def discard(self) -> None:
        self.status()


def _feed(source: socket.socket, pipe: IO[bytes]) -> None:
    with suppress(OSError), source, pipe:
        while chunk := source.recv(1 << 16):
            pipe.write(chunk)
            pipe.flush()


def _drain(pipe: IO[bytes], target: socket.socket) -> None:
    with suppress(OSError), pipe, target:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)
