"""An instructor's right code, laid out as a submission is."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from harness.assignments import BUILT_IN
from harness.base.errors import UsageError
from harness.base.saving import writing
from harness.base.text import decode_source, read_bytes
from harness.calling.backends import BUNDLED, PLAIN, frameworks_among
from harness.grading.intake.imports import imported_files, imports_of

MAX_FILES = 2000
MAX_FILE_BYTES = 20_000_000
_TOP = PurePosixPath()
Sources = Mapping[PurePosixPath, str]


@dataclass(frozen=True, eq=False)
class Solution:
    """Its files, by their paths in a submission. Python source is UTF-8, whatever it was saved as."""

    path: Path  # a folder, or its one file
    files: Mapping[PurePosixPath, bytes]

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def private(self) -> bool:
        """The built-in ones come with every installation."""
        return not self.path.is_relative_to(BUILT_IN)

    @cached_property
    def sources(self) -> Sources:
        return {path: data.decode() for path, data in self.files.items() if path.suffix == ".py"}

    def run_by(self, file: PurePosixPath) -> list[PurePosixPath]:
        """The file, its packages' `__init__.py` files, and all that these import."""
        sources = self.sources
        packages = (folder / "__init__.py" for folder in file.parents)
        starts = dict.fromkeys([file, *(path for path in packages if path in sources)])
        return imported_files(starts, self.import_roots(file), sources.get).files

    def import_roots(self, file: PurePosixPath) -> list[PurePosixPath]:
        """Every folder from which an import in `file` may start, the likeliest first."""
        return list(dict.fromkeys([_TOP, *file.parents, *(top for at in self.files for top in at.parents)]))

    @contextmanager
    def saved(self, changes: Mapping[PurePosixPath, str] = {}) -> Iterator[Path]:
        """A temporary copy: its own files and no others, even where it is one file among many."""
        with tempfile.TemporaryDirectory(prefix="harness-solution-") as temporary:
            folder = Path(temporary, "solution")
            for name, data in self.files.items():
                with writing(path := folder / name):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(changes[name].encode() if name in changes else data)
            yield folder

    def flavour_of(self, file: PurePosixPath) -> str:
        """The library that a file is written on, itself or through the files that it imports."""
        sources = self.sources
        own = imported_files([file], [_TOP, *file.parents], sources.get).files
        tops = {found.top for path in own for found in imports_of(sources[path]) if found.required}
        used = frameworks_among({*tops, *file.parts})
        return next((name for name in (*BUNDLED, *used) if name in used), PLAIN.name)


def read_solution(path: Path) -> Solution:
    if not path.exists():
        raise UsageError(f"`solution` names {path}, which does not exist. Paths start at this file.")
    files = read_files({PurePosixPath(path.name): path} if path.is_file() else files_in(path))
    if not any(name.suffix == ".py" for name in files):
        raise UsageError(f"`solution` names {path}, which holds no .py file. Name your code's folder.")
    return Solution(path, files)


def read_files(files: Mapping[PurePosixPath, Path]) -> dict[PurePosixPath, bytes]:
    """Python source comes as UTF-8, and any other file as it is."""
    read = ((name, read_bytes(file, MAX_FILE_BYTES)) for name, file in files.items())
    return {name: decode_source(data).encode() if name.suffix == ".py" else data for name, data in read}


def files_in(folder: Path) -> dict[PurePosixPath, Path]:
    """Less what tools leave there: hidden files, caches and virtual environments."""
    found: dict[PurePosixPath, Path] = {}
    folders = [folder]
    for parent in folders:
        for path in sorted(parent.iterdir()):
            if path.name.startswith(".") or path.name == "__pycache__" or (path / "pyvenv.cfg").exists():
                continue
            if path.is_file():
                found[PurePosixPath(path.relative_to(folder).as_posix())] = path
            elif path.is_dir():
                folders.append(path)
        if len(found) + len(folders) > MAX_FILES:
            raise UsageError(f"{folder} holds more than {MAX_FILES:,} files. Keep only what the code needs.")
    return found
