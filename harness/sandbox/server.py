"""Hands out workers: forked from a warm process where that is safe, and otherwise spawned."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.base.closing import Closing
from harness.base.errors import HarnessError, UsageError
from harness.base.installation import EXTRAS, how_to_install
from harness.sandbox import launch
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.forking import ForkedProcess, ForkServer, ServerDied
from harness.sandbox.hiding import with_copies
from harness.sandbox.incidents import NO_ROOM, Incident
from harness.sandbox.removing import remove
from harness.sandbox.worker import Process, Worker, crash_file_of

if TYPE_CHECKING:
    from harness.sandbox.limits import Limits

START_SECONDS = 120.0  # a spawned worker may have to import a framework from a cold disk


class Server(Closing):
    """Starts warming up at once, in the background. One server can serve any number of submissions."""

    def __init__(self, preload: Sequence[str] = (), *, fork: bool | None = None) -> None:
        # macOS can fork, but its own libraries, the GPU's among them, crash or hang in the child.
        self._fork = hasattr(os, "fork") and sys.platform != "darwin" if fork is None else fork
        self._incidents: list[Incident] | None = None
        self._always = list(dict.fromkeys(["numpy", *preload]))
        self._preloaded = list(self._always)
        self._hidden: list[str] = []
        self._open()

    def hide(self, paths: Sequence[Path]) -> None:
        """Keeps these files and folders from later confined workers, wherever they lie."""
        self._hidden = list(dict.fromkeys([*self._hidden, *with_copies(paths)]))

    def preload(self, modules: Sequence[str]) -> None:
        """Has later workers start with these modules imported. A failure is raised by the next `start`."""
        new = [module for module in dict.fromkeys(modules) if module not in self._preloaded]
        self._preloaded += new
        if new and self._forks:
            self._forks.tell({"preload": new})

    def forget_preloads(self) -> None:
        """Spares spawned workers the imports of earlier work. A forked one has them for nothing."""
        if not self._fork:
            self._preloaded = list(self._always)

    def start(
        self,
        entry: str,
        limits: Limits,
        readable: Sequence[Path] = (),
        confined: bool = True,
        writable: Sequence[Path] = (),
    ) -> Worker:
        """Runs `entry`, a "module:function" that takes a Channel, in a new process.

        The entry's module is imported before confinement, and must import all of `harness` that it needs.
        An ordinary exception that escapes from the function counts as our own fault.
        """
        if self._closed:
            raise HarnessError("A worker was asked of a server that is closed.")
        try:
            return self._start(entry, limits, readable, confined, writable)
        except (ServerDied, FileNotFoundError):  # a server that is told to stop removes its folder
            self.close()
            self._open()
            return self._start(entry, limits, readable, confined, writable)

    @contextmanager
    def watching(self) -> Iterator[list[Incident]]:
        """Lists the workers' incidents. Meanwhile one that is surely the machine's raises HarnessError."""
        outer, self._incidents = self._incidents, []
        try:
            yield self._incidents
        finally:
            self._incidents = outer

    def close(self) -> None:
        self._closed = True
        if self._forks:
            self._forks.close()
        remove(self._folder)

    def _note(self, incident: Incident) -> None:
        if self._incidents is None:
            return
        self._incidents.append(incident)
        if incident.is_outside:
            fix = (
                "Free some space on its disk, or set TMPDIR to a folder that has some."
                if incident.what == NO_ROOM
                else "That came from outside: the machine may be short of memory."
            )
            raise HarnessError(f"A worker {incident.what}. {fix}")

    def _open(self) -> None:
        self._closed = False
        try:
            self._folder = Path(tempfile.mkdtemp(prefix="harness-")).resolve()
            self._forks = ForkServer(self._folder) if self._fork else None
        except OSError as error:
            raise HarnessError(f"Cannot start workers: {error}. Check the temporary folder's disk.") from None
        if self._forks:
            self._forks.tell({"preload": self._preloaded})

    def _start(
        self, entry: str, limits: Limits, readable: Sequence[Path], confined: bool, writable: Sequence[Path]
    ) -> Worker:
        with ExitStack() as on_failure:
            scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=self._folder))
            on_failure.callback(remove, scratch)
            job = {
                "entry": entry,
                "folder": str(scratch if confined else Path.cwd()),
                "notes": str(crash_file_of(scratch)),
                "readable": [str(Path(path).absolute()) for path in readable],
                "writable": [str(Path(path).absolute()) for path in writable],
                "memory_mb": limits.memory_mb,
                "confined": confined,
                "environment": launch.home(scratch) if confined else dict(os.environ),
                "hidden": self._hidden,
            }
            connection, far_connection = socket.socketpair()
            output, far_output = socket.socketpair()
            on_failure.enter_context(connection)
            on_failure.enter_context(output)
            with far_connection, far_output:
                process = self._new_process(job, far_connection, far_output)
            worker = Worker(process, connection, output, scratch, limits, writable, self._note)
            on_failure.enter_context(worker)
            try:
                if not self._forks:
                    worker.send({"job": job, "preload": self._preloaded})
                self._check(worker.receive(START_SECONDS)[0])
            except WorkerEnded as ended:
                raise HarnessError(f"A worker {ended} before it began.\n{worker.printed}".strip()) from None
            on_failure.pop_all()
        return worker

    def _new_process(self, job: dict[str, Any], connection: socket.socket, output: socket.socket) -> Process:
        if not self._forks:
            from harness.sandbox.spawning import SpawnedProcess

            return SpawnedProcess(self._folder, connection, output)
        answer = self._forks.ask({"job": job}, [connection.fileno(), output.fileno()])
        self._check(answer)
        return ForkedProcess(self._forks, answer["pid"])

    def _check(self, answer: dict[str, Any]) -> None:
        if "error" not in answer:
            return
        # Forgetting them lets the next submission do without, and makes one that needs them fail again.
        self._preloaded = [module for module in self._preloaded if module not in answer["failed"]]
        if (name := answer["missing"]) in EXTRAS:
            raise UsageError(how_to_install(name))
        raise HarnessError(f"A worker could not import {', '.join(answer['failed'])}: {answer['error']}")
