"""Reads a folder or an archive into a `FileTree`, within the limits."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from harness.base.errors import UsageError
from harness.base.text import decode_source
from harness.grading.intake import archives, limits
from harness.grading.intake.archives import ArchiveMember, has_archive_name, is_archive, readable, refusal
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import ENVIRONMENT_MARKERS, code_suffix, is_junk, original_stem, printable
from harness.grading.intake.tree import FileTree, SubmittedFile

TOP = PurePosixPath()
_NAME_BYTES = 240  # file systems allow 255, and a copy's number needs room


def walk(
    folder: Path, left_out: list[str], boundary: Path | None = None, hidden: Collection[Path] = ()
) -> Iterator[ArchiveMember]:
    """The plain files under `folder`. A link is followed only when it stays inside `boundary`."""
    inside = (boundary or folder).resolve()
    pending: list[tuple[Path, PurePosixPath, tuple[Path, ...]]] = [(folder.resolve(), TOP, ())]
    seen = 0
    while pending:
        real, relative, above = pending.pop()
        try:
            with os.scandir(real) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if not above:
                raise UsageError(
                    f"{folder} cannot be read ({error.strerror}). Check its permissions."
                ) from None
            left_out.append(f"{printable(relative)} cannot be read ({error.strerror})")
            continue
        if above and any(entry.name in ENVIRONMENT_MARKERS for entry in entries):
            continue
        seen += len(entries)
        if seen > limits.ENTRIES:
            raise refusal(
                folder.name, f"it has more than {limits.ENTRIES:,} entries", "Name a smaller folder."
            )
        for entry in entries:
            if is_junk(entry.name):
                continue
            target = Path(os.path.realpath(entry.path) if entry.is_symlink() else entry.path)
            if any(map(target.is_relative_to, hidden)):
                continue
            if entry.is_symlink() and not (target.is_relative_to(inside) and target.exists()):
                shown = printable(relative / entry.name)
                left_out.append(f"{shown} is a link that leads outside the submission")
            elif entry.is_file():
                yield ArchiveMember.on_disk(str(relative / entry.name), target)
            elif entry.is_dir() and target not in (real, *above) and len(above) < limits.FOLDER_DEPTH:
                pending.append((target, relative / entry.name, (*above, real)))


def checked(name: str, members: list[ArchiveMember]) -> list[ArchiveMember]:
    """An archive's members without the junk. Raises UsageError for an archive that breaks a rule."""
    for member in members:
        if member.escapes:
            raise refusal(name, f"{printable(member.name)} would land outside its folder")
    environments = {m.path.parent for m in members if m.path.name in ENVIRONMENT_MARKERS} - {TOP}
    kept = []
    for member in members:
        path = member.path
        if len(path.parts) > limits.FOLDER_DEPTH:
            raise refusal(name, f"its folders nest more than {limits.FOLDER_DEPTH} deep")
        if not path.parts or any(map(is_junk, path.parts)):
            continue
        if environments and not environments.isdisjoint(path.parents):
            continue
        if member.is_link:
            raise refusal(name, f"{printable(path)} is a link, not a plain file", "Pack the file itself.")
        if any(len(os.fsencode(part)) > _NAME_BYTES for part in path.parts):
            raise refusal(name, f"a name in it is longer than {_NAME_BYTES} bytes")
        kept.append(member)
    return kept


class Collector:
    """Fills one tree. The limits hold for the whole submission, however its archives nest."""

    def __init__(self, name: str, layout: SubmissionLayout, hidden: Collection[Path] = ()) -> None:
        self.tree = FileTree()
        self.hidden = hidden  # on disk, and never to be read
        self._name = name
        self._layout = layout
        self._unpacked_bytes = self._unpacked_files = 0
        self._code_bytes = self._code_files = 0
        self._data_bytes = self._data_files = 0

    def add_archive(
        self, name: str, stream: IO[bytes], under: PurePosixPath = TOP, shown: str = "", depth: int = 1
    ) -> None:
        if depth > limits.NESTING:
            raise refusal(self._name, f"its archives nest more than {limits.NESTING} deep")
        room = limits.UNPACKED_BYTES - self._unpacked_bytes
        with archives.open_archive(name, stream, room, limits.ENTRIES) as listed:
            members = checked(name, listed)
            self._unpacked_bytes += sum(member.size for member in members)
            self._unpacked_files += len(members)
            if self._unpacked_bytes > limits.UNPACKED_BYTES:
                raise refusal(self._name, f"it unpacks to more than {limits.UNPACKED_BYTES // limits.MB} MB")
            if self._unpacked_files > limits.FILES:
                raise refusal(self._name, f"it holds more than {limits.FILES:,} files")
            if any(self._clashes(member, under / member.path) for member in members):
                under /= f"{PurePosixPath(name).name}.d"
            self.add_members(members, under, shown, depth)

    def add_members(
        self, members: Iterable[ArchiveMember], under: PurePosixPath = TOP, shown: str = "", depth: int = 0
    ) -> None:
        """Code comes first, so that data never crowds it out, and then the data likeliest to be used."""
        others, notebooks = [], []
        for member in sorted(members, key=lambda member: member.path):
            if code_suffix(member.path.name) and not has_archive_name(member.name):
                if not self.add_code(member, under / member.path, f"{shown}{printable(member.path)}", depth):
                    notebooks.append(member)
            else:
                others.append(member)
        for member in filter(self._is_imported, notebooks):
            self.add_code(
                member, under / member.path, f"{shown}{printable(member.path)}", depth, is_helper=True
            )
        has_work = self._has_work()
        for member in sorted(others, key=self._data_rank):
            path, label = under / member.path, f"{shown}{printable(member.path)}"
            try:
                self._add_other(member, path, label, depth, has_work)
            except UsageError as error:
                if not has_work:
                    raise
                self.tree.notes.append(f"left out {label}: {error}")

    def add_code(
        self, member: ArchiveMember, path: PurePosixPath, shown: str, depth: int = 0, is_helper: bool = False
    ) -> bool:
        """False for a notebook that is passed over as another chapter's."""
        is_source = code_suffix(path.name) == ".py"
        limit = limits.SOURCE_BYTES if is_source else limits.NOTEBOOK_BYTES
        if member.size > limit:
            self.tree.left_out.append(f"{shown} is larger than {limit // limits.MB} MB")
            return True
        data = member.read()
        if is_archive(path.name, data[: limits.HEAD_BYTES]):
            self.add_archive(shown, io.BytesIO(data), path.parent, f"{shown}/", depth + 1)
            return True
        text = decode_source(data)
        if not (
            is_source
            or is_helper
            or any(name in text for name in (*self._layout.graded_names, *self._layout.targets))
        ):
            self.tree.passed_over.add(shown)
            return False
        self._code_bytes += member.size
        self._code_files += 1
        if self._code_bytes > limits.CODE_BYTES or self._code_files > limits.FILES:
            most = f"{limits.CODE_BYTES // limits.MB} MB or {limits.FILES:,} files of code"
            raise refusal(self._name, f"it holds more than {most}")
        self.tree.add(path, SubmittedFile(text.encode(), shown))
        return True

    def _is_imported(self, notebook: ArchiveMember) -> bool:
        stem = re.escape(original_stem(notebook.path.name))
        pattern = re.compile(rf"(?:run|from|import)\b.{{1,80}}?\b{stem}\b")
        return any(
            pattern.search(file.text) for path, file in self.tree.files.items() if code_suffix(path.name)
        )

    def _add_other(
        self, member: ArchiveMember, path: PurePosixPath, shown: str, depth: int, has_work: bool
    ) -> None:
        is_small = member.size <= limits.DATA_FILE_BYTES
        has_room = self._data_files < limits.DATA_FILES
        has_room &= self._data_bytes + member.size <= limits.DATA_BYTES
        if has_work and not (is_small and (has_room or has_archive_name(path.name))):
            return
        head = member.read(limits.HEAD_BYTES)
        # Beside the work, only a file with an archive's name is opened: a test may read its own `.gz`.
        if has_archive_name(path.name) or (not has_work and is_archive(path.name, head)):
            with readable(shown), member.open() as stream:
                # Seeking backwards in a compressed member starts it again, so a small one is read once.
                source = io.BytesIO(stream.read()) if is_small else stream
                self.add_archive(shown, source, path.parent, f"{shown}/", depth + 1)
        elif is_small and has_room:
            self._data_files += 1
            self._data_bytes += member.size
            self.tree.add(path, SubmittedFile(member.read(), shown))

    def _clashes(self, member: ArchiveMember, path: PurePosixPath) -> bool:
        """Whether the tree has other code under this name, so that the two sets of files must not mix."""
        source = self.tree.source(path) if code_suffix(path.name) == ".py" else None
        return source is not None and source != decode_source(member.read(limits.SOURCE_BYTES))

    def _has_work(self) -> bool:
        return any(
            self._layout.shown_in(file.text)
            for path, file in self.tree.files.items()
            if code_suffix(path.name)
        )

    def _data_rank(self, member: ArchiveMember) -> tuple[bool, bool, int]:
        parts = member.path.parts
        return self._layout.tests_folder not in parts, "tests" not in parts, len(parts)
