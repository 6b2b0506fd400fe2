"""Finds out which protections hold here, by having a worker try what each of them forbids."""

from __future__ import annotations

import mmap
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from harness.base.errors import HarnessError, UsageError
from harness.sandbox.ending import WorkerEnded

if TYPE_CHECKING:
    from harness.sandbox.channel import Channel
    from harness.sandbox.server import Server

NEEDS = {
    "files": "Linux 5.13 or later with Landlock enabled",
    "network": "Linux with libseccomp",
    "processes": "Linux with libseccomp",
    "memory": "Linux",
}
_found: dict[str, bool] = {}


def probe(server: Server | None = None) -> dict[str, bool]:
    """Probes once a process. Pass a running server to save starting one."""
    from harness.sandbox.limits import Limits
    from harness.sandbox.server import Server

    if not _found:
        limits = Limits(seconds=60)
        with (
            nullcontext(server) if server else Server() as running,
            tempfile.NamedTemporaryFile() as outside,
            running.start(f"{__name__}:attempt", limits) as worker,
        ):
            try:
                _found.update(worker.ask({"outside": outside.name, "memory_mb": limits.memory_mb})[0])
            except WorkerEnded as ended:
                raise HarnessError(f"The probe of this system's protections {ended}.") from None
    return dict(_found)


def require(protections: Mapping[str, bool]) -> None:
    if missing := [f"{name} (needs {NEEDS[name]})" for name in NEEDS if not protections.get(name)]:
        raise UsageError(
            f"This system cannot confine submissions. Not protected: {', '.join(missing)}. "
            "Grade on a system that can, or leave out --require-confinement."
        )


def attempt(channel: Channel) -> None:
    """The probe's worker. It opens sockets without connecting them, and its signal is the empty one."""
    request, _ = channel.receive()
    outside = Path(request["outside"])
    forbidden: dict[str, list[Callable[[], object]]] = {
        "files": [outside.read_bytes, lambda: outside.write_bytes(b"")],
        "network": [lambda: socket.socket().close(), lambda: socket.socket(type=socket.SOCK_DGRAM).close()],
        "processes": [_fork, lambda: os.kill(os.getppid(), 0)],
        "memory": [lambda: mmap.mmap(-1, (request["memory_mb"] + 64) << 20).close()],
    }
    channel.send({name: os.name == "posix" and all(map(_refused, acts)) for name, acts in forbidden.items()})


def _fork() -> None:
    if not (pid := os.fork()):
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)


def _refused(act: Callable[[], object]) -> bool:
    try:
        act()
    except OSError:
        return True
    return False
