"""Applies whatever protections this system offers. `protections.probe` finds out which of them hold."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from os import _exit
from pathlib import Path

PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS = 1, 38
MAX_FILE_MB = 64
MAX_OPEN_FILES = 256
# A preloaded module adds here what makes its library fit to run in a confined worker.
PREPARATIONS: list[Callable[[], None]] = []


class Confinement:
    """The limits on resources, files and system calls that a worker puts on itself."""

    def __init__(self) -> None:
        self._files = self._syscalls = None
        if sys.platform == "linux":
            _find_prctl()
            # Each library has its own errors for an old kernel or a missing shared object.
            with suppress(Exception):
                from harness.sandbox.file_rules import FileRules

                self._files = FileRules()
            with suppress(Exception):
                from harness.sandbox.syscall_rules import SyscallRules

                self._syscalls = SyscallRules()

    def apply(
        self,
        scratch: str,
        readable: Iterable[str],
        writable: Iterable[str],
        memory_mb: int,
        hidden: Sequence[str],
    ) -> None:
        for prepare in PREPARATIONS:
            prepare()
        if sys.platform != "win32":
            _limit_resources(memory_mb)
        if sys.platform == "linux":
            _prctl(PR_SET_NO_NEW_PRIVS, 1)
        if self._files:
            self._files.apply(scratch, readable, writable, hidden)
        if self._syscalls:
            self._syscalls.apply()


def die_with(parent: int, by_signal: int) -> None:
    """Ends this process when its parent ends, however that happens."""
    if sys.platform == "linux":
        _prctl(PR_SET_PDEATHSIG, by_signal)
        if os.getppid() != parent:
            _exit(1)
    else:
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()


def _watch(parent: int) -> None:
    if sys.platform == "win32":
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent), _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.2)
    _exit(1)


if sys.platform != "win32":
    import resource

    def _limit_resources(memory_mb: int) -> None:
        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_FSIZE: MAX_FILE_MB << 20,
            resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
        }
        with suppress(OSError):
            # The budget comes on top of what the libraries have mapped, which is gigabytes with some.
            pages = Path("/proc/self/statm").read_bytes().split()
            for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
                limits[kind] = int(used) * resource.getpagesize() + (memory_mb << 20)
        for kind, limit in limits.items():
            with suppress(OSError, ValueError):  # a lower limit is in force already
                resource.setrlimit(kind, (limit, limit))


def _prctl(option: int, value: int) -> None:
    _find_prctl()(option, value, 0, 0, 0)


@cache
def _find_prctl() -> "ctypes._NamedFuncPointer":
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)
    return prctl
