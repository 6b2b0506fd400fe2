"""Decides which of a student's files, and which names in them, lead tests to the code under test."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath

from harness.grading.assignment_folder import AssignmentFolder
from harness.grading.intake.choosing import is_for_tests, is_named_as
from harness.grading.intake.definitions import makes
from harness.grading.intake.imports import parse
from harness.grading.intake.part_layout import folder_above, import_path, module_name
from harness.grading.intake.submission import Submission
from harness.grading.student_tests.graded_code import GradedCode
from harness.grading.student_tests.messages import Stub


class Stubs:
    """`entries` gives, for each file of the code under test, the stub that tests get under its name."""

    def __init__(self, submission: Submission, folder: AssignmentFolder, code: GradedCode) -> None:
        self._submission, self._folder, self._code = submission, folder, code
        self._suite = suite = submission.suite
        self._targets = {(part.file, part.target) for part in folder.parts}
        self.graded = submission.entry and self._relative(submission.entry)
        self.entries: dict[PurePosixPath, PurePosixPath] = {}
        homes: dict[PurePosixPath, PurePosixPath] = {}
        for file in code.surfaces:
            found = self._standing_for(file)
            self.entries[file] = found[0] if found else self._free_path(file)
            for path in found or [self.entries[file]]:
                if path not in homes or (is_named_as(path, file) and not is_named_as(path, homes[path])):
                    homes[path] = file
        self._present = {*suite.own_modules, *self._sources()}
        self.by_path = {path: self._stub(path, homes.get(path)) for path in (*homes, *suite.own_modules)}

    def file_of(self, name: str, rather: PurePosixPath | None = None) -> PurePosixPath:
        """That has a graded name."""
        files = [file for file, surface in self._code.surfaces.items() if name in surface]
        return min(files, key=lambda file: ((file, name) not in self._targets, file != rather))

    def _standing_for(self, file: PurePosixPath) -> list[PurePosixPath]:
        """The likeliest first."""
        suite, surface = self._suite, self._code.surfaces[file]
        if self._folder.uses_references:
            default = suite.start_in / file.name
            return [self.graded or default]
        if targets := {name for home, name in self._targets if home == file}:
            own = [path for path in suite.own_modules if path not in suite.tests]
            holders = [path for path in own if targets.intersection(suite.own_modules[path].names)]
            return sorted(holders, key=lambda path: (path != self.graded, not is_named_as(path, file)))
        named = [path for path in self._sources() if is_named_as(path, file)]
        named = [path for path in named if (path.stem == "__init__") == (file.stem == "__init__")]
        ending = import_path(file)
        if ending.parent.parts and (placed := [at for at in named if folder_above(at, ending) is not None]):
            return placed
        # A file of that name among the tests may hold their own formula, which must stay theirs.
        named = [path for path in named if not is_for_tests(path) or is_for_tests(file)]
        return [path for path in named if any(makes(self._text(path), name) for name in surface)]

    def _free_path(self, file: PurePosixPath) -> PurePosixPath:
        """A package that has lost its __init__.py gets one, if any other file of it is there."""
        package = import_path(file).parent
        folders = sorted({up for path in (*self._suite.own_modules, *self._sources()) for up in path.parents})
        folders = [each for each in folders if folder_above(each, package) is not None]
        if file.stem == "__init__" and package.parts and folders:
            return folders[0] / file.name
        path = self._suite.start_in / f"{module_name(file)}.py"
        while path in self.entries.values() or (self._submission.root / path).exists():
            path = path.with_stem(f"{path.stem}_")
        return path

    def _stub(self, path: PurePosixPath, home: PurePosixPath | None) -> Stub:
        own, surfaces = self._suite.own_modules.get(path), self._code.surfaces
        source = own.source if own else path if path in self._present else None
        names = dict(self._by_their_own_names(source, home)) if self._folder.solution or not own else {}
        for name, graded in own.names.items() if own else ():
            if any(graded in surface for surface in surfaces.values()):
                names[name] = (str(self.file_of(graded, home)), graded)
        return Stub(names, str(source or ""), str(home) if home and self._folder.solution else "")

    def _by_their_own_names(
        self, source: PurePosixPath | None, home: PurePosixPath | None
    ) -> Iterator[tuple[str, tuple[str, str]]]:
        """Those of `home`, and those that the student wrote here and the solution has in another file."""
        if home is None:
            return
        theirs, texts = _parameters(self._text(source) if source else ""), dict(self._code.reference.files)
        others = [file for file in self._code.surfaces if file != home and file not in self._code.supplied]
        for file in (*others, home):
            ours = _parameters(texts[str(file)])
            for name in (name for name in self._code.surfaces[file] if file == home or name in theirs):
                is_another = theirs.get(name) and ours.get(name) and theirs[name] != ours[name]
                if not is_another or (file, name) in self._targets:
                    yield name, (str(file), name)

    def _sources(self) -> list[PurePosixPath]:
        suite = self._suite
        paths = (*suite.support, *suite.other_code, *map(self._relative, self._submission.supplied))
        return [path for path in paths if path.suffix == ".py" and path not in suite.tests]

    def _relative(self, path: Path) -> PurePosixPath:
        return PurePosixPath(path.relative_to(self._submission.root).as_posix())

    def _text(self, path: PurePosixPath) -> str:
        return (self._submission.root / path).read_text("utf-8", "replace")


@lru_cache(maxsize=64)
def _parameters(text: str) -> dict[str, list[str] | None]:
    """Of each function and constructor. A helper that differs in them only shares a name with ours."""
    found: dict[str, list[str] | None] = {}
    for node in getattr(parse(text), "body", ()):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = None
            for each in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(each, ast.FunctionDef) and each.name in (node.name, "__init__"):
                    found[node.name] = [arg.arg for arg in ast.walk(each.args) if isinstance(arg, ast.arg)]
    return found
