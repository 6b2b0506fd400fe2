"""Writes a file only where there is none."""

import os
from pathlib import Path

from harness.base.errors import UsageError


def write_fresh(path: Path, text: str) -> bool:
    """False if the name is taken, by a broken link too."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return True
