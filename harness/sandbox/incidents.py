"""What happens to a worker that the machine may have caused, and not the code."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.sandbox.confinement import MAX_FILE_MB

ROOM = MAX_FILE_MB << 20  # a worker that cannot write this much is short of what it was promised
NO_ROOM = "could not write to the temporary folder"
NO_MEMORY = "ran out of memory or of open files"

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
# The libraries' own words for a failed write, where they drop the system's.
_WRITE_FAILED = (
    *("No usable temporary directory", "could not create numbered dir", r"\d requested and \d+ written"),
    *("file write failed", r"unexpected pos \d", "disk is full", "not enough space on the disk"),
)
_CANNOT_WRITE = re.compile("|".join([*map(os.strerror, _DISK_ERRORS), *_WRITE_FAILED]))
_CANNOT_ALLOCATE = re.compile("MemoryError|allocate memory|not enough memory|bad_alloc|Too many open files")


class Incident(NamedTuple):
    """`what` completes the sentence "A worker ..."."""

    what: str
    replies: int  # that the worker had given by then
    is_outside: bool = False  # surely not the code's doing


def shortage(said: str, folders: Sequence[Path], replies: int) -> Incident | None:
    """Judges by what a worker has just said, and by the disk. `folders` are those that it may write to."""
    home = folders[0].parent
    if _CANNOT_WRITE.search(said) or _is_full(home):
        used = sum(map(_size, folders))
        return Incident(NO_ROOM, replies, is_outside=free_bytes(home) + used < ROOM)
    return Incident(NO_MEMORY, replies) if _CANNOT_ALLOCATE.search(said) else None


def free_bytes(folder: Path) -> float:
    try:
        if sys.platform != "win32" and (disk := os.statvfs(folder)).f_files and not disk.f_ffree:
            return 0
        usage = shutil.disk_usage(folder)
    except OSError:
        return 0
    return usage.free if usage.total else float("inf")  # some file systems keep no count


def _is_full(folder: Path) -> bool:
    if free_bytes(folder):
        return False
    try:  # root may write to a disk that is full for others
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"x")
    except OSError:
        return True
    return False


def _size(folder: Path) -> int:
    """Each file counts as a block at least, since a disk also runs out of files."""
    total = 0
    with suppress(OSError, RecursionError):
        for parent, folders, files in os.walk(folder):
            total += sum(max(Path(parent, name).lstat().st_size, 4096) for name in (*folders, *files))
            if total >= ROOM:
                break
    return total
