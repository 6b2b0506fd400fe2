"""The assignment file: what an instructor may change about grading."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from harness.base.errors import UsageError, nearest
from harness.base.toml_file import read_toml
from harness.calling.backends import BUNDLED, FrameworkName
from harness.grading.assignment_folder import AssignmentFolder, built_in_folder
from harness.mutants.catalogue import load_catalogue
from harness.mutants.mutant import TIERS, Mutant, Tier
from harness.properties.families import DEFAULT, family_names
from harness.reports.model import Scoring
from harness.sandbox.limits import Limits

FORMAT = 1
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Feedback = Literal["count", "hint", "name", "diff"]  # each reveals all that the ones before it do
DEDUCTIONS = {"required": 0.25, "scored": 0.15, "stretch": 0.15, "validation": 0.05}


class Weights(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of the two parts of a grade."""

    code: Weight = 0.6
    tests: Weight = 0.4


class Tiers(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Mutants to move into a tier, or to leave out: each entry is an id or the name of a whole tier."""

    required: tuple[str, ...] = ()
    scored: tuple[str, ...] = ()
    stretch: tuple[str, ...] = ()
    off: tuple[str, ...] = ()

    def of(self, mutant_id: str, own: Tier) -> Tier | Literal["off"]:
        for entry in (mutant_id, own):
            for tier in ("required", "scored", "stretch", "off"):
                if entry in getattr(self, tier):
                    return tier
        return own


class GivenToTests(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What students' tests may count on."""

    files: tuple[str, ...] = ()  # files or folders; absolute once loaded
    environment: dict[str, str] = {}  # in a value, {files} is the folder that holds copies of them

    def by_name(self) -> dict[str, Path]:
        """Each file, under its path in that folder."""
        return {
            path.relative_to(top.parent).as_posix(): path
            for top in map(Path, self.files)
            for path in (top, *sorted(top.rglob("*")))
            if path.is_file()
        }


class Assignment(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The keys of an assignment file, which docs/assignment.md explains."""

    format: Annotated[int, msgspec.Meta(ge=1)] = FORMAT
    family: str = DEFAULT
    title: str = "Attention"
    points: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 100.0
    canvas_id: int | None = None
    flavour: FrameworkName | None = None  # by default, whichever the submission uses
    weights: Weights = Weights()
    scoring: Scoring | None = None
    deductions: dict[str, Share] = {}  # by tier, by kind of fault, or by mutant
    checks: dict[str, Weight] = {}  # 1 by default; 0 leaves a check out
    threshold: Share = 0.8
    tiers: Tiers = Tiers()
    mutants: tuple[str, ...] = ()  # folders; absolute once loaded
    seed: int | str = 0
    limits: Limits = Limits()
    feedback: Feedback = "name"
    allowed_imports: tuple[str, ...] | None = None  # replaces the folder's list
    tests: GivenToTests = GivenToTests()

    @property
    def scoring_rule(self) -> Scoring:
        return self.scoring or ("checks" if self.checks else "causes")

    def deduction(self, kind: str, mutant_id: str = "") -> float:
        """For one cause. `kind` is a key of DEDUCTIONS, or "unexplained"."""
        table = DEDUCTIONS | self.deductions
        return table.get(mutant_id, table.get(kind, table["required"]))

    @property
    def folder(self) -> AssignmentFolder:
        """The built-in one that is named after the family."""
        if not (folder := built_in_folder(self.family)):
            raise UsageError(f"`{self.family}` has no assignment to grade. Use `harness fuzz` for it.")
        return folder

    @property
    def importable(self) -> tuple[str, ...]:
        return self.folder.allowed_imports if self.allowed_imports is None else self.allowed_imports


def load_assignment(path: Path | None) -> Assignment:
    """Read and check an assignment file. Without one, the defaults hold."""
    if path is None:
        return Assignment()
    assignment = read_toml(path, Assignment, FORMAT)
    tests = msgspec.structs.replace(assignment.tests, files=_absolute(assignment.tests.files, path))
    assignment = msgspec.structs.replace(assignment, mutants=_absolute(assignment.mutants, path), tests=tests)
    if assignment.weights.code + assignment.weights.tests == 0:
        raise UsageError(f"{path}: both `weights` are 0. Give at least one part a weight.")
    try:
        _check_names(assignment)
        _check_given(assignment.tests)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return assignment


def _absolute(names: tuple[str, ...], beside: Path) -> tuple[str, ...]:
    paths = (Path(name.replace("\\", "/")).expanduser() for name in names)
    return tuple(str((beside.parent / each).resolve()) for each in paths)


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
    if assignment.family not in family_names():
        raise UsageError(
            f"`family` cannot be {assignment.family!r}. {nearest(assignment.family, family_names())}"
        )
    family = assignment.folder.family
    checks = [check.id for check in family.graded]
    for name in assignment.checks:
        if name not in checks:
            raise UsageError(f"unknown key `checks.{name}`. {nearest(name, checks)}")
    if not any(assignment.checks.get(name, 1) for name in checks):
        raise UsageError("every weight in `checks` is 0. To grade only tests, set `weights.code = 0`.")
    catalogue = load_catalogue(family, assignment.mutants)
    mutants = [*TIERS, *catalogue.files]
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
    _check_deductions(assignment, catalogue.mutants)
    tiers = {assignment.tiers.of(mutant.id, mutant.tier) for mutant in catalogue.mutants}
    if assignment.weights.tests and not tiers & {"required", "scored"}:
        raise UsageError("`tiers` leaves no mutant to count. To grade only code, set `weights.tests = 0`.")
    _check_imports(assignment.allowed_imports or (), assignment.folder.layout.course_module)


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


def _check_imports(allowed: tuple[str, ...], graded_module: str) -> None:
    files = [p.relative_to(top).with_suffix("").parts for top in BUNDLED.values() for p in top.rglob("*.py")]
    modules = [*files, tuple(graded_module.split("."))]
    valid = {".".join(parts[: at + 1]) for parts in modules for at in range(len(parts))}
    for entry in allowed:
        # What is outside the engine is always allowed, so listing it does no harm.
        if entry not in valid and get_close_matches(entry.partition(".")[0], valid, cutoff=0.7):
            raise UsageError(
                f"`allowed_imports` names `{entry}`, which is no module. {nearest(entry, valid)}"
            )
