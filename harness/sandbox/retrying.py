"""Repeats work that the machine disturbed, so that only the code's own faults reach a result."""

import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from harness.base.errors import HarnessError
from harness.sandbox.channel import Channel
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.incidents import NO_ROOM, ROOM, Incident, free_bytes
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server

Result = TypeVar("Result")
ATTEMPTS = 4
ENOUGH_TO_BLAME = 3  # attempts, for code that dies at another point each time
MB = 1 << 20


def undisturbed(work: Callable[[], Result], server: Server, limits: Limits) -> Result:
    """The result of `work`, which starts its workers on `server`. Raises HarnessError if none can be trusted.

    An incident is put down to the code only if it comes again in new workers, while a control has none.
    """
    earlier: list[list[Incident]] = []
    fault = ""
    for _ in range(ATTEMPTS):
        try:
            with server.watching() as incidents:
                result = work()
            if not incidents:
                return result
            _run_control(server, limits, incidents)
        except HarnessError as error:
            if NO_ROOM in fault and NO_ROOM in str(error):  # the disk is not about to empty
                raise
            fault = str(error)
        except OSError as error:
            fault = f"The system refused a file or a process: {error}. Check the temporary folder's disk."
        else:
            if incidents in earlier or len(earlier) + 1 == ENOUGH_TO_BLAME:
                return result
            earlier.append(incidents)
    raise HarnessError(fault)


def _run_control(server: Server, limits: Limits, incidents: Sequence[Incident]) -> None:
    """Has our own code use what a worker is promised."""
    room = ROOM if any(incident.what == NO_ROOM for incident in incidents) else MB
    with server.start(f"{__name__}:control", limits) as worker:
        try:
            request = {"disk": room, "memory": min(limits.memory_mb, 1024) * MB * 3 // 4}
            failure = worker.ask(request, seconds=60)[0]["failure"]
        except WorkerEnded as ended:
            failure = f"it {ended}"
    if failure:
        raise HarnessError(f"A worker {incidents[0].what}, and the harness's own code fails too: {failure}.")


def control(channel: Channel) -> None:
    """The control's worker."""
    request, _ = channel.receive()
    try:
        if free_bytes(Path.cwd()) < request["disk"]:  # trying would fill the disk for the other jobs
            raise OSError(f"the temporary folder has less than {request['disk'] // MB} MB free")
        with tempfile.TemporaryFile() as file:
            for _ in range(request["disk"] // MB):
                file.write(bytes(MB))
        mmap.mmap(-1, request["memory"]).close()
        with ExitStack() as files:
            for _ in range(64):
                files.enter_context(Path(os.devnull).open("rb"))
    except (OSError, MemoryError) as error:
        channel.send({"failure": str(error) or type(error).__name__})
    else:
        channel.send({"failure": ""})
