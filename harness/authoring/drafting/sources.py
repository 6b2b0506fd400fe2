"""Reads the Python files of a solution that is not yet in an assignment."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from harness.base.errors import UsageError
from harness.base.text import decode_source, read_bytes
from harness.grading.assignment_keys import FILE_NAME
from harness.grading.intake.imports import ImportedFiles, imported_files, imports_of
from harness.grading.solution import MAX_FILE_BYTES, files_in

_IMPORT_ROOTS = [PurePosixPath(name) for name in ("", "src", "python")]
_TESTS = re.compile(r"test_.*|.*_test|conftest|setup")
_HIGHEST = 2  # folders above a file, in which its imports are looked for


@dataclass(frozen=True)
class SolutionFiles:
    """Python files, by their paths in a submission."""

    root: Path
    texts: Mapping[PurePosixPath, str]  # those that were asked for, and all that they import
    asked: list[PurePosixPath]  # the file that was named, or those of the folder

    def imported_by(self, files: Iterable[PurePosixPath]) -> ImportedFiles:
        """With the `__init__.py` of each package that they lie in."""
        packages = [at for file in files for p in file.parents if (at := p / "__init__.py") in self.texts]
        return imported_files(dict.fromkeys([*files, *packages]), _IMPORT_ROOTS, self.texts.get)


def read_sources(path: Path) -> SolutionFiles:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name your solution's .py file, or its folder.")
    if not path.is_dir() and path.suffix.lower() != ".py":
        raise UsageError(f"{path} is not a .py file. Save the solution's code as one, and name that.")
    path = path.resolve()
    found = files_in(path).values() if path.is_dir() else [path]
    files = [
        file for file in found if file == path or (file.suffix == ".py" and not _TESTS.fullmatch(file.stem))
    ]
    drafts = [file.parent for file in found if file.name == FILE_NAME and file.parent != path]
    files = [file for file in files if not any(map(file.is_relative_to, drafts))]
    if not files:
        raise UsageError(f"{path} holds no .py file. Name your solution's file, or its folder.")
    lowest = _above_packages(path if path.is_dir() else path.parent, files)
    roots = [lowest] if path.is_dir() else [lowest, *lowest.parents[:_HIGHEST]]
    return max((_under(root, files) for root in roots), key=lambda sources: len(sources.texts))


def _above_packages(folder: Path, files: list[Path]) -> Path:
    """A package keeps its name, so that its imports work."""
    for file in files:
        level = max((each.level for each in imports_of(_text(file))), default=0)
        if level < len(file.parents) and folder.is_relative_to(file.parents[level]):
            folder = file.parents[level]
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _under(root: Path, files: list[Path]) -> SolutionFiles:
    @cache
    def text(name: PurePosixPath) -> str | None:
        return _text(root / name) if (root / name).is_file() else None

    asked = [PurePosixPath(file.relative_to(root).as_posix()) for file in files]
    packages = [at for name in asked for p in name.parents[:-1] if text(at := p / "__init__.py") is not None]
    reached = imported_files(dict.fromkeys([*asked, *packages]), _IMPORT_ROOTS, text).files
    return SolutionFiles(root, {name: text(name) or "" for name in reached}, asked)


def _text(file: Path) -> str:
    return decode_source(read_bytes(file, MAX_FILE_BYTES))
