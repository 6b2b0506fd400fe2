"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from boltons.fileutils import atomic_save

from harness.base.errors import UsageError


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """A stream that takes the file's place when it is complete. Until then it lies in `scratch`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = (scratch or path.parent).absolute() / f".{path.name}.{os.getpid()}"
    with atomic_save(str(path), part_file=str(partial), overwrite_part=True) as stream:
        yield stream


@contextmanager
def writing(path: Path, fix: str = "Choose another path.") -> Iterator[None]:
    """Turns a failure to write into a message."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. {fix}") from None


def save(path: Path, content: str | bytes) -> None:
    with writing(path), suppress(BrokenPipeError):  # a pipe's reader may leave when it has seen enough
        is_special = path.exists() and not path.is_file()  # a pipe or a device must not be replaced
        with path.open("wb") if is_special else replacing(path.resolve()) as stream:
            stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def save_new(path: Path, content: str | bytes) -> bool:
    """Writes nothing, and gives False, if the name is taken, by a broken link too."""
    if is_free := not os.path.lexists(path):
        save(path, content)
    return is_free


def relocated(target: str, folder: Path) -> str:
    """An absolute target, as seen from `folder`, so that the two can move together."""
    with suppress(ValueError):  # on another drive
        if Path(target).is_absolute():
            return "./" + Path(os.path.relpath(target, folder.resolve())).as_posix()
    return target


def located(target: str, folder: Path) -> str:
    """Undoes `relocated`."""
    return os.path.normpath(folder.resolve() / target) if target.startswith("./") else target
