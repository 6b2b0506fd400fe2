"""Runs tasks on every core, and loses none when a process dies.

Each process has its own pipe and one task at a time. In the standard pools, a process that is killed takes
the others' tasks with it, or leaves half an answer in a shared pipe, for which the parent waits for ever.
"""

import atexit
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

from harness.base.errors import HarnessError
from harness.sandbox.removing import remove

Task = TypeVar("Task")
Answer = TypeVar("Answer")
EXIT_SECONDS = 10


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(
    function: Callable[[Task], Answer], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Answer | HarnessError]]:
    """Yields answers as they finish. Tasks are drawn only as processes come free."""
    # The last try is made alone, in case the jobs together were too much for the machine.
    for processes, is_last in ((jobs, False), (jobs, False), (1, True)):
        failed = []
        for task, answer in _attempt(function, iter(tasks), processes):
            if isinstance(answer, HarnessError) and not is_last:
                failed.append(task)
            else:
                yield task, answer
        tasks = failed


def _attempt(
    function: Callable[[Task], Answer], tasks: Iterator[Task], jobs: int
) -> Iterator[tuple[Task, Answer | HarnessError]]:
    idle: list[_Process] = []
    busy: dict[Any, tuple[_Process, Task]] = {}  # by connection
    finished: list[tuple[Task, Answer | HarnessError]] = []
    try:
        while True:
            while len(busy) < jobs and (task := next(tasks, None)) is not None:
                try:
                    process = idle.pop() if idle else _Process(function)
                except OSError as error:
                    finished.append((task, HarnessError(f"Cannot start a grading process: {error}.")))
                    break
                busy[process.connection] = process, task
                with suppress(OSError):  # reading will find that it has died
                    process.connection.send(task)
            if not busy and not finished:
                return
            yield from finished  # only now, so that no process waits while an answer is stored
            finished = []
            for connection in wait(busy) if busy else ():
                process, task = busy[connection]
                try:
                    answer = process.connection.recv()
                    idle.append(process)
                except (EOFError, OSError):
                    answer = HarnessError("The grading process died, perhaps for lack of memory.")
                    process.stop()
                del busy[connection]
                if isinstance(answer, Exception) and not isinstance(answer, HarnessError):
                    raise answer
                finished.append((task, answer))
    finally:
        for process, _ in busy.values():
            process.stop()
        for process in idle:
            process.connection.close()
        for process in idle:
            process.stop(after=EXIT_SECONDS)


class _Process:
    """Answers tasks until its connection closes. It has a temporary folder of its own."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        # It would otherwise import from the working directory, where a student's `random.py` may lie.
        os.environ["PYTHONSAFEPATH"] = "1"
        # Spawned, because this process has threads, and holds a lock that no child may inherit.
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._folder = Path(tempfile.mkdtemp(prefix="harness-job-"))
        self._process = context.Process(target=_serve, args=(function, theirs, self._folder), daemon=True)
        try:
            with theirs:
                self._process.start()
        except OSError:
            remove(self._folder)
            raise

    def stop(self, after: float = 0) -> None:
        self._process.join(after)
        self._process.kill()
        self._process.join()
        self.connection.close()
        remove(self._folder)


def _serve(function: Callable[[Any], object], connection: Connection, folder: Path) -> None:
    _obey_parent(folder)
    with suppress(EOFError, OSError):
        while True:
            task = connection.recv()
            try:
                answer = function(task)
            except Exception as error:
                answer = error
            connection.send(answer)


def _obey_parent(folder: Path) -> None:
    """Leaves Ctrl-C to the parent, ends when the parent does, and leaves no student's files behind."""
    tempfile.tempdir = str(folder)
    atexit.register(remove, folder)

    def watch(parent: BaseProcess) -> None:
        parent.join()
        remove(folder)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)  # unlike SIG_IGN, workers do not inherit it
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
