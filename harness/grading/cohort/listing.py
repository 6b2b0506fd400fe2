"""One level of a class's folder or archive, so that both are read by the same rules."""

import shutil
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from harness.base.errors import UsageError
from harness.grading.intake import archives, limits
from harness.grading.intake.archives import ArchiveMember, is_archive, open_binary, readable, refusal
from harness.grading.intake.names import is_junk

EXPORT_BYTES = 8192 * limits.MB
EXPORT_ENTRIES = 2_000_000


@dataclass(frozen=True)
class ExportItem:
    """A file, a folder on disk, or a folder in an archive."""

    name: str
    file: ArchiveMember | None = None
    folder: Path | None = None
    members: tuple[ArchiveMember, ...] = ()  # named from this folder down
    is_skipped: bool = False

    @classmethod
    def on_disk(cls, path: Path, boundary: Path | None = None) -> "ExportItem":
        is_outside = boundary is not None and not path.resolve().is_relative_to(boundary)
        if path.is_dir() and not is_outside:
            return cls(path.name, folder=path.resolve())
        is_plain = path.is_file() and not is_outside
        size = path.stat().st_size if is_plain else 0
        file = ArchiveMember(path.name, size, partial(open_binary, path), is_link=not is_plain)
        return cls(path.name, file)

    @property
    def is_container(self) -> bool:
        file = self.file
        return file is None or (not file.is_link and is_archive(self.name, file.read(limits.HEAD_BYTES)))

    @property
    def opens(self) -> bool:
        """Whether it is a container that can be read. One that cannot gets a row, which says why."""
        try:
            return self.is_container
        except UsageError:
            return False


def children(item: ExportItem, stack: ExitStack, skipped: Collection[Path], room: int) -> list[ExportItem]:
    """All that a container holds. `stack` keeps archives open, and `room` bounds their temporary copies."""
    if item.folder:
        with readable(str(item.folder)):
            return [
                replace(ExportItem.on_disk(path, item.folder), is_skipped=_is_skipped(path, skipped))
                for path in sorted(item.folder.iterdir())
            ]
    return _grouped(_listed(item.file, stack, room) if item.file else item.members)


def _is_skipped(path: Path, skipped: Collection[Path]) -> bool:
    if path in skipped or (path.is_symlink() and any(map(path.resolve().is_relative_to, skipped))):
        return True
    leads_to_skipped = any(path in other.parents for other in skipped)
    return leads_to_skipped and all(is_junk(c.name) or _is_skipped(c, skipped) for c in path.iterdir())


def _listed(archive: ArchiveMember, stack: ExitStack, room: int) -> list[ArchiveMember]:
    if archive.size > (most := EXPORT_BYTES if _is_on_disk(archive) else room):
        raise refusal(archive.name, f"it is larger than {most // limits.MB} MB", "Unpack it first.")
    with readable(archive.name):
        stream = stack.enter_context(archive.open())
        if not _is_on_disk(archive):
            # Every seek backwards in a packed file would unpack it again from its start.
            packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(packed, stream)
            stream.seek(0)
    return stack.enter_context(
        archives.open_archive(archive.name, stream, room, EXPORT_ENTRIES, with_folders=True)
    )


def _is_on_disk(member: ArchiveMember) -> bool:
    return getattr(member.open, "func", None) is open_binary


def _grouped(members: Collection[ArchiveMember]) -> list[ExportItem]:
    files = []
    folders: dict[str, list[ArchiveMember]] = {}
    for member in members:
        first, *rest = member.path.parts or ("",)
        if member.path.is_absolute() or first == "..":
            # Nobody's, and refused in a row of its own.
            files += [] if member.is_folder else [ExportItem(member.name, member)]
        elif rest:
            folders.setdefault(first, []).append(replace(member, name=str(PurePosixPath(*rest))))
        elif first and member.is_folder:
            folders.setdefault(first, [])  # an empty one is still somebody's
        elif first:
            files.append(ExportItem(first, replace(member, name=first)))
    items = files + [ExportItem(name, members=tuple(held)) for name, held in folders.items()]
    return sorted(items, key=lambda item: item.name)
