"""The further right solutions that an assignment lists under `rewrites`."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from harness.base.errors import UsageError
from harness.base.syntax import parse_or_raise
from harness.grading.assignment_folder import AssignmentFolder
from harness.grading.intake.definitions import makes
from harness.grading.intake.imports import imported_files
from harness.grading.intake.names import is_test_name
from harness.grading.solution import Solution, files_in, read_solution

_TOP = PurePosixPath()


def instructor_rewrites(folder: AssignmentFolder) -> list[Solution]:
    """Each is whole: the solution gives the files that it lacks. Runs no code."""
    if not (solution := folder.solution):
        return []
    rewrites = []
    for top in folder.rewrites:
        has_code = top.suffix == ".py" if top.is_file() else any(at.suffix == ".py" for at in files_in(top))
        listed = read_solution(top) if has_code else Solution(top, {})
        found = list(_Finder(folder, solution, listed.sources).under(_TOP))
        if not found:
            names = " or ".join(dict.fromkeys(f"`{part.target}`" for part in folder.parts))
            raise UsageError(
                f"`rewrites` names {top}, which has no file of the solution and none that defines {names}. "
                "Name another right solution, as a file or a folder, or a folder of several."
            )
        for place, texts in found:
            _require_syntax(listed.root / place, texts)
            changed = {path: text.encode() for path, text in texts.items()}
            rewrites.append(Solution(listed.root / place, {**solution.files, **changed}))
    return rewrites


class _Finder:
    """Tells apart the rewrites among the Python files of one entry."""

    def __init__(
        self, folder: AssignmentFolder, solution: Solution, sources: Mapping[PurePosixPath, str]
    ) -> None:
        self._parts = folder.parts
        self._known = [path for path in solution.sources if path.stem != "__init__"]
        self._known += [part.file for part in folder.parts]
        self._sources = sources

    def under(self, top: PurePosixPath) -> Iterator[tuple[PurePosixPath, dict[PurePosixPath, str]]]:
        """Where each lies, and its texts by their paths in the solution."""
        inside = {at.relative_to(top): text for at, text in self._sources.items() if at.is_relative_to(top)}
        laid_out = _with_imports([path for path in self._known if path in inside], inside)
        if laid_out:
            laid_out += [
                at for path in laid_out for up in path.parents if (at := up / "__init__.py") in inside
            ]
            yield top, {path: inside[path] for path in laid_out}
        rest = [path for path in inside if path not in laid_out]
        lone = [path for path in rest if len(path.parts) == 1 and self._replaces(path, inside[path])]
        helpers = {at for path in lone for at in _with_imports([path], inside)[1:]}
        for path in (path for path in lone if path not in helpers):
            files = _with_imports([path], inside)
            texts = {self._replaces(path, inside[path])[0].parent / at: inside[at] for at in files[1:]}
            texts |= {file: inside[at] for at in reversed(files) for file in self._replaces(at, inside[at])}
            yield top / path, texts
        for name in sorted({path.parts[0] for path in rest if len(path.parts) > 1 and path not in helpers}):
            if not any(path.parts[0] == name for path in laid_out):
                yield from self.under(top / name)

    def _replaces(self, path: PurePosixPath, text: str) -> list[PurePosixPath]:
        """The solution's files that a file of any name stands for."""
        if is_test_name(path.name):
            return []
        by_target = [part.file for part in self._parts if makes(text, part.target)]
        return [file for file in self._known if file.name == path.name][:1] or by_target


def _with_imports(starts: list[PurePosixPath], sources: Mapping[PurePosixPath, str]) -> list[PurePosixPath]:
    roots = list(dict.fromkeys([_TOP, *(folder for path in starts for folder in path.parents)]))
    return imported_files(starts, roots, sources.get).files


def _require_syntax(origin: Path, texts: Mapping[PurePosixPath, str]) -> None:
    for path, text in texts.items():
        try:
            parse_or_raise(text)
        except SyntaxError as error:
            raise UsageError(
                f"the rewrite {origin} is not valid Python: {error.msg} (as {path}, line {error.lineno}). "
                "Correct it, or take it out of `rewrites`."
            ) from None
