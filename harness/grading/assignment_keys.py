"""The keys of an assignment file, which docs/assignment.md explains."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from harness.base.toml_file import read_toml
from harness.calling.backends import FrameworkName
from harness.grading.intake.layout import SubmissionLayout
from harness.mutants.mutant import Tier
from harness.properties.families import DEFAULT
from harness.reports.model import Scoring
from harness.sandbox.limits import Limits

FILE_NAME = "assignment.toml"
FORMAT = 1
Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Feedback = Literal["count", "hint", "name", "diff"]  # each reveals all that the ones before it do


class Weights(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of the code and the tests, in a grade."""

    code: Weight = 0.6
    tests: Weight = 0.4

    @property
    def code_share(self) -> float:
        return self.code / (self.code + self.tests)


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


class PartKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `parts`. Its paths are absolute once loaded."""

    name: str
    binding: str
    weight: Weight = 1.0
    cases: str = ""  # cases/NAME.jsonl by default
    contract: str = ""
    exact: bool = False  # runs that should agree must be equal


class AssignmentKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An assignment file. Its paths are absolute once loaded."""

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
    mutants: tuple[str, ...] = ()  # folders
    seed: int | str = 0
    limits: Limits = Limits()
    feedback: Feedback = "name"
    allowed_imports: tuple[str, ...] | None = None
    tests: GivenToTests = GivenToTests()
    parts: tuple[PartKeys, ...] = ()  # without any, those of the built-in assignment that `family` names
    solution: str = ""  # a folder, or one file
    rewrites: tuple[str, ...] = ()  # more right solutions
    instructions: str = ""  # a page for students
    stand_in: bool = True  # whether the solution's earlier part may replace a student's wrong one
    # For an assignment whose solution is its family's references:
    layout: SubmissionLayout | None = None
    starter: str = ""  # templates


Keys = TypeVar("Keys", bound=AssignmentKeys)


def read_keys(file: Path) -> AssignmentKeys:
    keys = read_toml(file, AssignmentKeys, FORMAT)
    parts = (replace(part, cases=part.cases or f"cases/{part.name}.jsonl") for part in keys.parts)
    return with_paths(
        replace(keys, parts=tuple(parts)),
        lambda name: str((file.parent / Path(name.replace("\\", "/")).expanduser()).resolve()),
    )


def with_paths(keys: Keys, change: Callable[[str], str]) -> Keys:
    """With `change` made to each path that is set."""

    def one(name: str) -> str:
        return name and change(name)

    def each(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(change(name or ".") for name in names)

    def moved(part: PartKeys) -> PartKeys:
        return replace(part, binding=one(part.binding), cases=one(part.cases), contract=one(part.contract))

    return replace(
        keys,
        mutants=each(keys.mutants),
        tests=replace(keys.tests, files=each(keys.tests.files)),
        parts=tuple(map(moved, keys.parts)),
        solution=one(keys.solution),
        rewrites=each(keys.rewrites),
        instructions=one(keys.instructions),
        starter=one(keys.starter),
    )
