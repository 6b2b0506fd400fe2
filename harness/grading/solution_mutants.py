"""The mutants of an assignment that has a solution: ordinary mutant files, whose edits are made in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Protocol

from harness.base.errors import UsageError, nearest
from harness.base.syntax import parse_or_raise
from harness.grading.assignment_folder import AssignmentFolder
from harness.grading.solution import Solution, Sources
from harness.mutants.catalogue import in_order, mutant_files, read_mutant
from harness.mutants.mutant import DoesNotApply, Edit, Mutant

_REGENERATE = (
    "it was generated from an earlier version. Delete the files that have `generated = true`, and run "
    "`harness mutants generate --assignment` again."
)


@dataclass(frozen=True, eq=False)
class SolutionMutant:
    """A mutant, with its edits made."""

    mutant: Mutant  # with its own tier, which the assignment's `tiers` may change
    file: Path
    versions: tuple[Sources, ...]  # for each variant, the solution's files that it changes


class _Assigned(Protocol):
    @property
    def folder(self) -> AssignmentFolder: ...

    @property
    def mutant_folders(self) -> tuple[str, ...]: ...


def solution_mutants(assignment: _Assigned) -> list[SolutionMutant]:
    """By tier, then by id. Runs no code. Raises UsageError for a file that cannot be used."""
    folder = assignment.folder
    if not (solution := folder.solution):
        return []
    families = {"", *(part.family.name for part in folder.parts)}
    found: dict[str, SolutionMutant] = {}
    for path in dict.fromkeys(file for top in assignment.mutant_folders for file in mutant_files(top)):
        mutant = read_mutant(path)
        try:
            versions = _versions_of(mutant, solution)
        except DoesNotApply as error:
            if mutant.family not in families:
                continue  # the folder also serves another assignment
            reason = _REGENERATE if mutant.generated else error
            raise UsageError(f"the mutant {path} does not apply to the solution: {reason}") from None
        if taken := found.get(mutant.id):
            raise UsageError(f"{path}: the id `{mutant.id}` is taken by {taken.file}. Choose another.")
        found[mutant.id] = SolutionMutant(mutant, path, versions)
    return [found[mutant.id] for mutant in in_order(each.mutant for each in found.values())]


def _versions_of(mutant: Mutant, solution: Solution) -> tuple[Sources, ...]:
    """An edit's `reference` is passed over, since there is only the one solution."""
    return tuple(
        _edited_files(solution, tuple(edit for edit in mutant.edits if edit.variant in ("", variant.name)))
        for variant in mutant.variants
    )


@lru_cache(maxsize=512)  # each part asks again, and parsing is most of the cost
def _edited_files(solution: Solution, edits: tuple[Edit, ...]) -> Sources:
    original = solution.sources
    sources = dict(original)
    for edit in edits:
        find, put = (text.replace("\r\n", "\n") for text in (edit.find, edit.replace))
        path = _home_of(find, sources, [_named(edit.file, solution)] if edit.file else list(sources))
        sources[path] = sources[path].replace(find, put)
    if not (changed := {path: text for path, text in sources.items() if text != original[path]}):
        raise DoesNotApply("its edits change nothing. Put the fault in `replace`.")
    for path, text in changed.items():
        try:
            parse_or_raise(text)
        except SyntaxError as error:
            raise DoesNotApply(
                f"it leaves {path} as invalid Python: {error.msg} (line {error.lineno}). Correct `replace`."
            ) from None
    return changed


def _named(file: str, solution: Solution) -> PurePosixPath:
    """By its path in the solution, or by the end of that, or with the solution's own folder before it."""
    written, paths = PurePosixPath(file.replace("\\", "/")), list(solution.sources)
    located = ((path, (*solution.root.parts, *path.parts)) for path in paths)
    parts = tuple(part for part in written.parts if part != "..")
    found = [written] if written in paths else [path for path, at in located if at[-len(parts) :] == parts]
    if len(found) != 1:
        advice = nearest(str(written), map(str, found or paths))
        raise DoesNotApply(f"`file` must name one of its .py files, and cannot be {file!r}. {advice}")
    return found[0]


def _home_of(find: str, sources: Sources, paths: Sequence[PurePosixPath]) -> PurePosixPath:
    counts = {path: count for path in paths if (count := sources[path].count(find))}
    if (total := sum(counts.values())) == 1:
        return next(iter(counts))
    where = ", ".join(map(str, counts or (paths if len(paths) == 1 else ["the solution"])))
    advice = "Add text around it" if counts else "Copy it exactly from the solution"
    advice += ", or give the edit a `file`" * (len(counts) > 1)
    raise DoesNotApply(f"find = {find!r} matches {total} times in {where}, and must match once. {advice}.")
