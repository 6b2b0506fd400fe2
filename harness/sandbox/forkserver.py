"""The warm process that workers fork from. It holds no secret and never runs a submission."""

import gc
import json
import os
import shutil
import signal
import socket
import sys
import traceback
from contextlib import suppress
from os import _exit
from typing import Any, NoReturn

from harness.sandbox import child
from harness.sandbox.confinement import Confinement, die_with

CONNECTION = 3  # a worker's only descriptor beyond the standard three


def serve() -> NoReturn:
    """Obeys the judge, order by order, until the judge hangs up or dies."""
    settings = json.loads(sys.argv[1])
    workers: set[int] = set()

    def stop(*_: object) -> NoReturn:
        for pid in list(workers):
            with suppress(ChildProcessError):  # the signal may interrupt a stop that has begun
                _reap(pid)
        shutil.rmtree(settings["folder"], ignore_errors=True)
        _exit(0)

    signal.signal(signal.SIGTERM, stop)
    if sys.platform == "linux" and settings["from_main_thread"]:  # the signal follows the starting thread
        die_with(settings["parent"], signal.SIGTERM)
    gc.disable()  # imports make little garbage, and looking for it is a tenth of their time
    with suppress(ConnectionError, EOFError):
        _obey(socket.socket(fileno=os.dup(0)), workers)
    stop()


def _obey(judge: socket.socket, workers: set[int]) -> NoReturn:
    confinement = Confinement()
    wanted: list[str] = []
    failure = None
    while True:
        order, descriptors = _next_order(judge)
        answer: dict[str, Any] | None = None
        if "preload" in order:
            wanted += order["preload"]
            failure = child.load(wanted)
        elif "job" in order:
            job = child.WorkerJob(**order["job"])
            answer, failure, wanted = failure or child.load([job.entry]), None, []
            if answer is None:
                pid = _fork(job, confinement, *descriptors)
                workers.add(pid)
                answer = {"pid": pid}
        else:
            workers.remove(order["reap"])
            status = _reap(order["reap"])
            answer = {"status": status} if order["answer"] else None
        for descriptor in descriptors:
            os.close(descriptor)
        if answer:
            judge.sendall(json.dumps(answer).encode() + b"\n")


def _next_order(judge: socket.socket) -> tuple[dict[str, Any], list[int]]:
    size, descriptors, _, _ = socket.recv_fds(judge, 8, 2, socket.MSG_WAITALL)
    if not size:
        raise EOFError
    return json.loads(judge.recv(int(size), socket.MSG_WAITALL)), descriptors


def _fork(job: child.WorkerJob, confinement: Confinement, connection: int, output: int) -> int:
    server = os.getpid()
    gc.freeze()  # a collection in the worker would otherwise copy every shared page
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setsid()
        os.dup2(output, 2)
        os.dup2(connection, CONNECTION, inheritable=False)
        os.closerange(CONNECTION + 1, 1024)
        gc.enable()
        child.work(job, confinement, server, CONNECTION, CONNECTION)
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        _exit(1)


def _reap(pid: int) -> int:
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
