"""An assignment: what is asked of students, and how an instructor wants it graded."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from harness.assignments import BUILT_IN, built_in_names
from harness.base.errors import UsageError, nearest
from harness.calling.backends import BUNDLED, FRAMEWORKS
from harness.grading.assignment_folder import AssignmentFolder, built_in_folder, read_folder
from harness.grading.assignment_keys import FILE_NAME, AssignmentKeys, GivenToTests, Tiers, read_keys
from harness.grading.intake.layout import WITH_REFERENCES
from harness.grading.part import Part
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.catalogue import Catalogue, load_catalogue
from harness.mutants.mutant import TIERS, Mutant
from harness.reports.model import Scoring
from harness.sandbox.limits import Limits

DEDUCTIONS = {"required": 0.25, "scored": 0.15, "stretch": 0.15, "validation": 0.05}

COMPILER_SECONDS, COMPILER_MB = 15, 2000


class Assignment(AssignmentKeys, frozen=True, dict=True):
    """The settings of an assignment file, and the content that it names."""

    file: str = ""  # absolute; empty for the defaults

    @property
    def scoring_rule(self) -> Scoring:
        return self.scoring or ("checks" if self.checks else "causes")

    def deduction(self, kind: str, mutant_id: str = "") -> float:
        """For one cause. `kind` is a key of DEDUCTIONS, or "unexplained"."""
        table = DEDUCTIONS | self.deductions
        return table.get(mutant_id, table.get(kind, table["required"]))

    @cached_property
    def folder(self) -> AssignmentFolder:
        return read_folder(Path(self.file), self) if self.parts else built_in_folder(self.family)

    @property
    def source(self) -> str:
        """What `--assignment` takes to load its parts again: an absolute path, or a built-in name."""
        file = self.folder.file
        return file.parent.name if file.is_relative_to(BUILT_IN) else str(file)

    @property
    def importable(self) -> tuple[str, ...]:
        return self.folder.allowed_imports if self.allowed_imports is None else self.allowed_imports

    @property
    def mutant_folders(self) -> tuple[str, ...]:
        """Its own, after those of the built-in assignment that it adjusts."""
        return tuple(dict.fromkeys((*self.folder.mutants, *self.mutants)))

    def with_mutants(self, folders: Sequence[Path]) -> Self:
        """As if it listed these folders too."""
        listed = dict.fromkeys((*self.mutants, *(str(folder.resolve()) for folder in folders)))
        return msgspec.structs.replace(self, mutants=tuple(listed))

    def flavour_of(self, part: Part) -> str | None:
        """None where a submission may use any."""
        return part.spec.binding.framework or self.flavour or part.flavour

    @property
    def worker_limits(self) -> Limits:
        """`limits` are for the code itself. A framework that compiles gets more, for its compiler."""
        if not any(FRAMEWORKS[name].compiles for name in map(self.flavour_of, self.folder.parts) if name):
            return self.limits
        seconds, memory_mb = self.limits.seconds + COMPILER_SECONDS, self.limits.memory_mb + COMPILER_MB
        return msgspec.structs.replace(self.limits, seconds=seconds, memory_mb=memory_mb)

    def catalogue(self, part: Part) -> Catalogue:
        """The mutants that edit the references of the part's family."""
        return load_catalogue(part.family, self.mutants if self.folder.uses_references else ())


def load_assignment(source: str | os.PathLike[str] | None) -> Assignment:
    """Read and check a file, a folder or a built-in name. Without one, the defaults hold."""
    if source is None:
        return Assignment()
    path = assignment_file(Path(source))
    assignment = Assignment(**msgspec.structs.asdict(read_keys(path)), file=str(path.resolve()))
    if assignment.weights.code + assignment.weights.tests == 0:
        raise UsageError(f"{path}: both `weights` are 0. Give at least one of them a weight.")
    try:
        _check_content(assignment)
        _check_names(assignment)
        _check_given(assignment.tests)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return assignment


def assignment_file(path: Path) -> Path:
    """A folder with no assignment in it, such as a student's `mha/`, does not hide a built-in name."""
    if path.exists() and not path.is_dir():
        return path
    for file in (path / FILE_NAME, path / f"{FILE_NAME}.txt"):
        if file.is_file():
            return file
    if str(path) in (names := built_in_names()):
        return BUILT_IN / path / FILE_NAME
    state = f"has no {FILE_NAME}" if path.is_dir() else "does not exist"
    raise UsageError(
        f"{path} {state}. Name an assignment's file or folder, or a built-in one: {', '.join(names)}. "
        "`harness assignment new SOLUTION` drafts a folder."
    )


def _check_content(assignment: Assignment) -> None:
    if assignment.parts:
        return
    for key in (key for key in ("solution", "rewrites", "layout", "starter") if getattr(assignment, key)):
        raise UsageError(f"`{key}` needs [[parts]] to go with it. Add one, with a `name` and a `binding`.")
    require_references(assignment.flavour, "`flavour`")
    if assignment.family not in (names := built_in_names()):
        raise UsageError(
            f"`family` cannot be {assignment.family!r}: with no [[parts]], it names a built-in assignment. "
            + nearest(assignment.family, names)
        )


def require_references(flavour: str | None, key: str) -> None:
    """For an assignment whose solution is its family's references."""
    if flavour not in (None, *WITH_REFERENCES):
        raise UsageError(
            f"{key} cannot be {flavour} in this assignment, which is for {', '.join(WITH_REFERENCES)}. "
            f"Make one from your own {flavour} solution, with `harness assignment new SOLUTION`."
        )


def _check_given(given: GivenToTests) -> None:
    names = [Path(file).name for file in given.files]
    for file in map(Path, given.files):
        if not file.exists():
            raise UsageError(f"`tests.files` names {file}, which does not exist. Paths start at this file.")
        if names.count(file.name) > 1:
            raise UsageError(f"`tests.files` has two entries called {file.name}. Rename one.")
    for name, value in given.environment.items():
        if not name.isidentifier() or "\0" in value:
            raise UsageError(f"`tests.environment` cannot set {name!r}. Use a plain name and plain text.")


def _check_names(assignment: Assignment) -> None:
    parts = assignment.folder.parts
    checks = list(dict.fromkeys(check.id for part in parts for check in part.checks))
    for name in assignment.checks:
        if name not in checks:
            raise UsageError(f"unknown key `checks.{name}`. {nearest(name, checks)}")
    if not all(any(assignment.checks.get(check.id, 1) for check in part.checks) for part in parts):
        raise UsageError("every weight in `checks` is 0. To grade only tests, set `weights.code = 0`.")
    if assignment.mutants or assignment.deductions or assignment.tiers != Tiers():  # loading them is slow
        _check_mutants(assignment)
    _check_imports(assignment.allowed_imports or (), [part.layout.course_module for part in parts])


def _check_mutants(assignment: Assignment) -> None:
    folder = assignment.folder
    known = counted = [each.mutant for each in solution_mutants(assignment)]
    if folder.uses_references or assignment.deductions or assignment.tiers != Tiers():
        known = [*counted, *(each for part in folder.parts for each in assignment.catalogue(part).mutants)]
        counted = known if folder.uses_references else counted
    mutants = [*TIERS, *(mutant.id for mutant in known)]
    placed: dict[str, str] = {}
    for tier, entries in msgspec.structs.asdict(assignment.tiers).items():
        for entry in entries:
            if entry not in mutants:
                raise UsageError(
                    f"`tiers.{tier}` names `{entry}`, which is no mutant. {nearest(entry, mutants)}"
                )
            if placed.setdefault(entry, tier) != tier:
                raise UsageError(
                    f"`{entry}` is in both `tiers.{placed[entry]}` and `tiers.{tier}`. Keep one."
                )
    _check_deductions(assignment, known)
    tiers = {assignment.tiers.of(mutant.id, mutant.tier) for mutant in counted}
    if assignment.weights.tests and tiers and not tiers & {"required", "scored"}:
        raise UsageError("`tiers` leaves no mutant to count. To grade only code, set `weights.tests = 0`.")


def _check_deductions(assignment: Assignment, mutants: Sequence[Mutant]) -> None:
    keys = [*DEDUCTIONS, "unexplained", *(mutant.id for mutant in mutants if not mutant.generated)]
    for key in (key for key in assignment.deductions if key not in keys):
        if any(mutant.id == key for mutant in mutants):
            raise UsageError(
                f"`deductions.{key}` would never apply: a generated mutant is not named in code. "
                "Set `deductions.unexplained`."
            )
        raise UsageError(f"unknown key `deductions.{key}`. {nearest(key, keys)}")
    if assignment.deductions and assignment.scoring_rule == "checks":
        raise UsageError(
            "`deductions` has no effect while the score is the share of checks passed. "
            'Set `scoring = "causes"`, or remove `deductions`.'
        )


def _check_imports(allowed: tuple[str, ...], graded_modules: Sequence[str]) -> None:
    files = [p.relative_to(top).with_suffix("").parts for top in BUNDLED.values() for p in top.rglob("*.py")]
    modules = [*files, *(tuple(module.split(".")) for module in graded_modules)]
    valid = {".".join(parts[: at + 1]) for parts in modules for at in range(len(parts))}
    for entry in allowed:
        # What is outside the engine is always allowed, so listing it does no harm.
        if entry not in valid and get_close_matches(entry.partition(".")[0], valid, cutoff=0.7):
            raise UsageError(
                f"`allowed_imports` names `{entry}`, which is no module. {nearest(entry, valid)}"
            )
