"""Runs tasks on every core, and loses none when a process dies."""

import atexit
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import TypeVar

from harness.base.errors import HarnessError

Task = TypeVar("Task")
Answer = TypeVar("Answer")
RETRIES = 2


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(
    function: Callable[[Task], Answer], tasks: Iterable[Task], jobs: int
) -> Generator[tuple[Task, Answer | HarnessError]]:
    """Yields answers as they finish. Tasks are drawn only as processes come free."""
    failed: list[Task] = []
    waiting, in_flight = iter(tasks), jobs + 1
    for retries_left in reversed(range(1 + RETRIES)):
        for task, answer in _attempt(function, waiting, jobs, in_flight):
            if isinstance(answer, HarnessError) and retries_left:
                failed.append(task)
            else:
                yield task, answer
        # One at a time, so that a task which kills its process takes no other with it.
        waiting, failed, jobs, in_flight = iter(failed), [], 1, 1


def _attempt(
    function: Callable[[Task], Answer], tasks: Iterator[Task], jobs: int, in_flight: int
) -> Iterator[tuple[Task, Answer | HarnessError]]:
    task = next(tasks, None)
    while task is not None:  # a pool with a dead process takes no more work, so each pass has a new one
        running: dict[Future[Answer], Task] = {}
        with _executor(jobs) as executor:
            while True:
                with suppress(BrokenExecutor):
                    while task is not None and len(running) < in_flight:
                        running[executor.submit(function, task)] = task
                        task = next(tasks, None)
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), _outcome(future)


def _outcome(future: Future[Answer]) -> Answer | HarnessError:
    try:
        return future.result()
    except BrokenExecutor:
        return HarnessError("The grading process died, perhaps for lack of memory.")
    except HarnessError as error:
        return error


@contextmanager
def _executor(jobs: int) -> Iterator[ProcessPoolExecutor]:
    # A new process would otherwise import from the working directory, where a student's `random.py` may lie.
    os.environ["PYTHONSAFEPATH"] = "1"
    # Spawned, because this process has threads, and holds a lock that no child may inherit.
    executor = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), initializer=_obey_parent)
    try:
        yield executor
    except BaseException:
        for process in multiprocessing.active_children():
            process.terminate()
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def _obey_parent() -> None:
    """Leaves Ctrl-C to the parent, ends when the parent does, and leaves no student's files behind."""
    folder = tempfile.tempdir = tempfile.mkdtemp(prefix="harness-job-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

    def stop(*_: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    def watch(parent: BaseProcess) -> None:
        parent.join()
        stop()

    signal.signal(signal.SIGINT, lambda *_: None)  # unlike SIG_IGN, workers do not inherit it
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()
