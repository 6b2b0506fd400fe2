"""Where an assignment with a solution of its own expects each part to be."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from harness.grading.intake.layout import SubmissionLayout

_SOURCE_ROOTS = ("src", "python")


class PartTarget(NamedTuple):
    """A graded class or function, and the file that holds it in the solution."""

    file: PurePosixPath
    name: str


@dataclass(frozen=True)
class PartLayout(SubmissionLayout):
    """`class_name` is this part's target, and `functions` are the other targets in its file."""

    file: PurePosixPath = field(default_factory=PurePosixPath)
    parts: tuple[PartTarget, ...] = ()  # of the whole assignment
    also_used: tuple[str, ...] = ()  # by the bindings, as "backward" or "module:Config"
    supplied: Mapping[PurePosixPath, bytes] = field(default_factory=dict, compare=False)
    private: tuple[Path, ...] = ()  # the instructor's files and folders, which are in no submission

    @classmethod
    def of(cls, target: PartTarget, flavour: str) -> Self:
        """As if it were the only part."""
        file, package = target.file, package_of(target.file)
        module, package = (
            (package[-1], package[:-1]) if file.stem == "__init__" and package else (file.stem, package)
        )
        return cls(flavour, module, target.name, ".".join(package), "", file=file, parts=(target,))

    @property
    def target(self) -> PartTarget:
        return PartTarget(self.file, self.class_name)

    @property
    def course_module(self) -> str:
        return f"{self.package}.{self.module}".removeprefix(".")

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def modules(self) -> tuple[str, ...]:
        return tuple(module_name(part.file).lower() for part in self.parts)

    @property
    def required_names(self) -> tuple[str, ...]:
        return (self.class_name,)

    @property
    def wanted_names(self) -> tuple[str, ...]:
        return (*self.targets, *(name.rpartition(":")[2].partition(".")[0] for name in self.also_used))

    @property
    def project_names(self) -> set[str]:
        files = [*self.supplied, *(part.file for part in self.parts)]
        return {"assignment", *(name for file in files for name in file.parts)}

    def shown_in(self, text: str) -> set[str]:
        return set(re.findall(rf"(?:class|def) +({'|'.join(self.targets)})\b", text))

    def course_base(self, path: PurePosixPath) -> PurePosixPath | None:
        return super().course_base(path) if self.package else None


def module_name(file: PurePosixPath) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem


def package_of(file: PurePosixPath) -> tuple[str, ...]:
    """The folders that are part of the file's dotted name: those below `src/`, in a repository with one."""
    folders = file.parent.parts
    ends = [at + 1 for at, name in enumerate(folders) if name in _SOURCE_ROOTS or not name.isidentifier()]
    return folders[max(ends, default=0) :]


def import_path(file: PurePosixPath) -> PurePosixPath:
    """The file's path from the folder that it is imported from."""
    return PurePosixPath(*package_of(file), file.name)


def folder_above(path: PurePosixPath, ending: PurePosixPath) -> PurePosixPath | None:
    """What is left of `path` without `ending`, if it ends so."""
    count = len(ending.parts)
    return (
        PurePosixPath(*path.parts[: len(path.parts) - count])
        if not count or path.parts[-count:] == ending.parts
        else None
    )
