"""A submission's files, held in memory while intake decides what they are."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import PurePosixPath

from harness.grading.intake.names import code_suffix, original_stem

CellLine = tuple[int, int]  # the cell is 0 in a notebook's export, whose lines count from the top


@dataclass(frozen=True)
class SubmittedFile:
    """The content of one file."""

    data: bytes  # Python source is always UTF-8 here
    shown: str  # the name that the student knows
    cell_lines: tuple[CellLine, ...] = ()  # where each line came from, for a file made from a notebook
    whole: str = ""  # all of that notebook's code, of which the file may be a part
    graded: tuple[str, ...] = ()  # the syntax trees of its statements that the graded names need
    is_supplied: bool = False  # it is the course's, unchanged

    @cached_property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    @property
    def has_cells(self) -> bool:
        return any(cell for cell, _ in self.cell_lines[:1])


@dataclass
class FileTree:
    """The files by path, with notes for the student."""

    files: dict[PurePosixPath, SubmittedFile] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # why what may have been the work was not read
    passed_over: set[str] = field(default_factory=set)  # notebooks that hold none of the graded names

    def add(self, path: PurePosixPath, file: SubmittedFile) -> PurePosixPath:
        """Adds a file, as a numbered copy where a different one has its name."""
        suffix = code_suffix(path.name) or path.suffix
        numbers = count(1)
        while self.files.setdefault(path, file).data != file.data:
            path = path.with_name(f"{original_stem(path.name)} ({next(numbers)}){suffix}")
        return path

    def move(self, old: PurePosixPath, new: PurePosixPath) -> None:
        self.files[new] = self.files.pop(old)

    def sources(self) -> list[PurePosixPath]:
        return sorted(path for path in self.files if code_suffix(path.name) == ".py")

    def source(self, path: PurePosixPath) -> str | None:
        return self.files[path].text if path in self.files else None
