"""Lists and reads zip and tar archives. Nothing is extracted under a name that an archive chose."""

import contextlib
import errno
import lzma
import re
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from harness.base.errors import HarnessError, UsageError
from harness.grading.intake import limits
from harness.grading.intake.names import printable

_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh9": "bz2", b"\xfd7zXZ": "lzma"}
_UNSUPPORTED_MARKS = (b"Rar!\x1a", b"7z\xbc\xaf")
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".rar", ".7z")
# Zip or gzip files inside, but documents and data to their owner.
_DOCUMENTS = (".npz", ".pt", ".pth", ".ckpt", ".keras", ".whl", ".jar", ".docx", ".xlsx", ".pptx", ".odt")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)
_MACHINE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True)
class ArchiveMember:
    """A file in an archive or a folder."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    is_link: bool = False  # or a device, or anything else that is not a plain file
    is_folder: bool = False

    @classmethod
    def on_disk(cls, name: str, path: Path) -> "ArchiveMember":
        return cls(name, path.stat().st_size, partial(open_binary, path))

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.replace("\\", "/"))

    @property
    def escapes(self) -> bool:
        return self.path.is_absolute() or ".." in self.path.parts or bool(re.match(r"[A-Za-z]:", self.name))

    def read(self, at_most: int | None = None) -> bytes:
        with readable(self.name), self.open() as stream:
            return stream.read(self.size if at_most is None else at_most)

    def chunks(self) -> Iterator[bytes]:
        with readable(self.name), self.open() as stream:
            while chunk := stream.read(limits.MB):
                yield chunk


def open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def has_archive_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_archive(name: str, head: bytes) -> bool:
    if name.lower().endswith(_DOCUMENTS):
        return False
    return head.startswith((*_ZIP_MARKS, *_COMPRESSORS, *_UNSUPPORTED_MARKS)) or _is_tar(head)


def refusal(name: str, reason: str, fix: str = "Zip just the code and its tests.") -> UsageError:
    return UsageError(f"{printable(name)} is refused: {reason}. {fix}")


@contextlib.contextmanager
def readable(name: str) -> Iterator[None]:
    """Turns the many ways in which a file can be damaged into one clear error."""
    try:
        yield
    except (*_DAMAGE, NotImplementedError) as error:
        cause = getattr(error, "strerror", None) or error
        if getattr(error, "errno", None) in _MACHINE:
            raise HarnessError(f"Cannot unpack {printable(name)}: {cause}. Check the disks.") from error
        raise UsageError(
            f"{printable(name)} is damaged or cannot be read ({printable(cause)}). Save or zip it again."
        ) from error


@contextlib.contextmanager
def open_archive(
    name: str, stream: IO[bytes], max_bytes: int, max_entries: int, with_folders: bool = False
) -> Iterator[list[ArchiveMember]]:
    """The archive's files. `max_bytes` bounds the unpacking that listing a compressed tar takes."""
    with contextlib.ExitStack() as stack:
        with readable(name):
            head = stream.read(limits.HEAD_BYTES)
            stream.seek(0)
            if head.startswith(_UNSUPPORTED_MARKS):
                raise refusal(name, "RAR and 7z archives are not read", "Hand in a zip.")
            compressor = next((m for mark, m in _COMPRESSORS.items() if head.startswith(mark)), None)
            if compressor:
                plain = stack.enter_context(tempfile.TemporaryFile())
                _decompress(name, import_module(compressor).open(stream), plain, max_bytes)
                stream = plain
            if compressor or _is_tar(head):
                found = _tar_members(stack.enter_context(tarfile.open(fileobj=stream, mode="r:")))
            else:
                found = _zip_members(name, stack.enter_context(zipfile.ZipFile(stream)))
            members = []
            for count, member in enumerate(found, 1):
                if count > max_entries:
                    raise refusal(name, f"it has more than {max_entries:,} entries")
                if with_folders or not member.is_folder:
                    members.append(member)
        yield members


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head[:257]


def _decompress(name: str, source: IO[bytes], target: IO[bytes], max_bytes: int) -> None:
    with source:
        while chunk := source.read(limits.MB):
            target.write(chunk)
            if target.tell() > max_bytes:
                raise refusal(name, f"it unpacks to more than {max_bytes // limits.MB} MB")
    target.seek(0)


def _tar_members(archive: tarfile.TarFile) -> Iterator[ArchiveMember]:
    for info in archive:
        opener = partial(tarfile.ExFileObject, archive, info)
        yield ArchiveMember(info.name, info.size, opener, not info.isreg(), info.isdir())


def _zip_members(name: str, archive: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    def opener(info: zipfile.ZipInfo) -> IO[bytes]:
        if info.flag_bits & 1:
            raise refusal(name, "it has a password", "Zip it again without one.")
        # zipfile bounds the memory that one read takes only for these two methods.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise refusal(name, "its compression method is unusual", "Zip it again with default settings.")
        return archive.open(info)

    for info in archive.infolist():
        member_name = info.filename
        if not info.flag_bits & 0x800:
            # macOS writes UTF-8 names without the flag that says so.
            with contextlib.suppress(UnicodeError):
                member_name = member_name.encode("cp437").decode()
        is_link = stat.S_ISLNK(info.external_attr >> 16)
        is_folder = member_name.endswith(("/", "\\")) and not is_link
        yield ArchiveMember(member_name, info.file_size, partial(opener, info), is_link, is_folder)
