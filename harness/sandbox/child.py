"""Turns a new process, forked or spawned, into a worker."""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from os import _exit
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, NoReturn

from harness.sandbox.channel import Channel
from harness.sandbox.confinement import Confinement, die_with
from harness.sandbox.crash_recorder import CrashRecorder
from harness.sandbox.hiding import is_hidden


class WorkerJob(NamedTuple):
    """What a new worker is to run, and within which limits."""

    entry: str
    folder: str  # the working directory: a scratch folder if confined, else the caller's
    notes: str
    readable: list[str]
    writable: list[str]
    memory_mb: int
    confined: bool
    environment: dict[str, str]
    hidden: list[str]


def load(names: list[str]) -> dict[str, Any] | None:
    """Imports each module or "module:function", and describes the first failure if there is one."""
    errors = {}
    for name in names:
        try:
            resolve_name(name if ":" in name else f"{name}:")
        except Exception as error:
            errors[name] = error
    if not errors:
        return None
    first = next(iter(errors.values()))
    missing = first.name if isinstance(first, ModuleNotFoundError) else None
    return {"error": f"{type(first).__name__}: {first}", "missing": missing, "failed": list(errors)}


def work(job: WorkerJob, confinement: Confinement, parent: int, requests: int, replies: int) -> NoReturn:
    """Descriptor 2 is where prints go. The first reply says that the worker is confined and ready."""
    die_with(parent, getattr(signal, "SIGKILL", signal.SIGTERM))
    entry: Callable[[Channel], object] = resolve_name(job.entry)
    _redirect_standard_streams()
    os.chdir(job.folder)
    if not job.confined:
        os.environ.clear()
    os.environ.update(job.environment)
    tempfile.tempdir = job.folder if job.confined else None
    sys.dont_write_bytecode = True
    sys.argv = ["worker"]
    recorder = CrashRecorder(job.notes)
    channel = Channel(requests, replies)
    if job.confined:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # as an exception, it would pass for the code's own
        sys.path[:] = [entry for entry in sys.path if not is_hidden(Path(entry), job.hidden)]
        confinement.apply(job.folder, job.readable, job.writable, job.memory_mb, job.hidden)
    channel.send({})
    try:
        entry(channel)
        sys.stdout.flush()
    except BaseException as error:
        recorder.escaped(error, job.memory_mb)
    _exit(0)


def spawned() -> None:
    """The main function of a spawned worker, whose standard input and output are its connection."""
    requests, replies = os.dup(0), os.dup(1)
    _redirect_standard_streams()
    channel = Channel(requests, replies)
    order, _ = channel.receive()
    job = WorkerJob(**order["job"])
    if failure := load([*order["preload"], job.entry]):
        channel.send(failure)
    else:
        work(job, Confinement(), json.loads(sys.argv[1])["parent"], requests, replies)


def _redirect_standard_streams() -> None:
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    # One buffer keeps prints in order, and lets a flood reach its limit before the time runs out.
    printed = open(1, "w", encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = printed
