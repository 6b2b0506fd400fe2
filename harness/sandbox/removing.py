"""Removes what a worker leaves behind."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

PAUSES = (0.01, 0.05, 0.25)


def remove(path: Path) -> None:
    """A file or a folder. Never raises. Windows keeps a killed process's files locked for a moment."""
    for pause in (*PAUSES, 0):
        with suppress(OSError, RecursionError):  # folders nested a thousand deep
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        if not os.path.lexists(path):
            return
        time.sleep(pause)
