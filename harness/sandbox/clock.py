"""Charges a worker for the time that it computes or sleeps, but not for waiting on a busy machine."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time

TICK = 0.05


class Clock:
    """Read it about once a tick. Most requests end within the first, which therefore costs no system call."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._last = monotonic()
        self._threads: dict[str, tuple[int, int]] | None = None
        self._wall = self._running = self._queued = 0.0

    def charged(self) -> float:
        now = monotonic()
        if now - self._last >= TICK:
            self._advance(now - self._last)
            self._last = now
        # Threads that queue behind each other still pay for what they compute.
        return min(self._wall, max(self._running, self._wall - self._queued))

    def _advance(self, elapsed: float) -> None:
        # A long gap means that the judge itself was stopped or starved.
        step = min(elapsed, 4 * TICK)
        before, self._threads = self._threads, self._scheduler_times()
        if before is None:
            return
        self._wall += step
        if not self._threads:
            self._queued += step * (1 - 1 / _load_per_core())
        for thread, (running, queued) in self._threads.items():
            was_running, was_queued = before.get(thread, (0, 0))
            self._running += (running - was_running) / 1e9
            self._queued += (queued - was_queued) / 1e9 * step / elapsed

    def _scheduler_times(self) -> dict[str, tuple[int, int]]:
        """Each thread's nanoseconds on a core and in the queue for one; empty where the system keeps none."""
        times = {}
        with suppress(OSError):
            for task in Path(f"/proc/{self._pid}/task").iterdir():
                with suppress(OSError, ValueError):
                    running, queued, _ = map(int, (task / "schedstat").read_bytes().split())
                    if running:
                        times[task.name] = (running, queued)
        return times


def own_time() -> float:
    """This process's clock, stopped while it waits for a core."""
    try:
        with io.FileIO("/proc/self/schedstat") as statistics:
            return monotonic() - int(statistics.read(100).split()[1]) / 1e9
    except OSError:
        return process_time()


def _load_per_core() -> float:
    if sys.platform == "win32":
        return 1.0
    return min(max(1.0, os.getloadavg()[0] / (os.cpu_count() or 1)), 10.0)
