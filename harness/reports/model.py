"""A report as data. Its JSON is a stored format: add keys, with defaults, and never change one."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from harness.mutants.mutant import Tier

SCHEMA = 1
Status = Literal["passed", "failed", "hazard", "inconclusive", "skipped", "blocked", "timeout", "crashed"]
FAILING: tuple[Status, ...] = ("failed", "blocked", "timeout", "crashed")
UNCOUNTED: tuple[Status, ...] = ("skipped", "inconclusive")
CAUGHT = ("killed", "timeout")  # the statuses of a mutant that a suite gets credit for
Scoring = Literal["causes", "checks"]
Number = float | Literal["nan", "inf", "-inf"]  # JSON has no such numbers


class Grid(msgspec.Struct):
    """An array, flattened. `values` is cut short when it is too large to read."""

    name: str
    axes: list[str]
    shape: list[int]
    values: list[Number]
    boolean: bool = False


class HeatMap(msgspec.Struct):
    """Attention weights, a row for each query."""

    expected: list[list[Number]]
    got: list[list[Number]]
    readable: list[list[bool]]


class ReachMap(msgspec.Struct):
    """Which token reaches which: a row for each that reads, a column for each that is read."""

    expected: list[list[bool]]
    got: list[list[bool]]


class Example(msgspec.Struct):
    """The smallest input found on which a check fails."""

    sizes: dict[str, int]
    settings: dict[str, str]
    inputs: list[Grid]
    expected: Grid | None = None
    got: Grid | None = None
    weights: HeatMap | None = None
    reach: ReachMap | None = None


class Location(msgspec.Struct):
    """A line of the user's code."""

    file: str
    line: str  # "12", or a notebook's cell and line
    code: str = ""


class CheckResult(msgspec.Struct, omit_defaults=True):
    """How one check went."""

    id: str
    status: Status
    trials: int
    message: str
    claim: str = ""
    hint: str = ""
    weight: float = 1.0
    location: Location | None = None
    example: Example | None = None
    pitfalls: list[str] = []  # ids in the report's diagnosis
    blocked_by: str = ""
    saved: str = ""  # the counterexample's file
    part: str = ""  # of an assignment that has several
    layers: list[str] = []  # the modules of a scanned model that it was laid at
    waiver: str = ""  # the user's reason for accepting what it found


class LayerResult(msgspec.Struct):
    """One attention layer of a scanned model."""

    name: str
    status: Status
    formula: str = ""
    checks: list[str] = []  # ids of those that found something in it


class Pitfall(msgspec.Struct):
    """A known bug that the code behaves like."""

    id: str
    title: str = ""
    symptom: str = ""
    hint: str = ""
    private: bool = False  # an instructor's own
    part: str = ""


class MutantResult(msgspec.Struct):
    """Whether a student's tests killed one mutant."""

    id: str
    tier: Tier
    status: Literal["killed", "survived", "timeout", "error"]
    killed_by: list[str] = []
    title: str = ""
    hint: str = ""
    diff: str = ""
    generated: bool = False


class DroppedTest(msgspec.Struct):
    """A student's test that does not count, and why."""

    test: str
    reason: str
    message: str = ""


class MutationResult(msgspec.Struct):
    """The tests part of a grade."""

    score: float
    passed: bool
    mutants: list[MutantResult]
    killed: int = 0
    counted: int = 0
    threshold: float = 0.8
    message: str = ""
    valid_tests: int = 0
    dropped: list[DroppedTest] = []
    cause: str = (
        ""  # why the whole suite earns nothing, or what failed as it was loaded; `message` has it too
    )


class Cause(msgspec.Struct):
    """One distinct fault in the code, however many checks it fails."""

    id: str  # of the pitfall, or else of the first check that shows it
    title: str
    check: str  # the one that shows it best, if any does
    stage: str = ""  # of the computation, if it is known
    deduction: float | None = None  # None where the score is the share of checks passed
    lines: list[Location] = []  # the few that compute that stage; none if that is in doubt
    also: list[str] = []  # other checks of that stage that fail for no known reason
    detail: str = ""  # why it costs what it does, where that is not the usual
    part: str = ""


class CodeResult(msgspec.Struct):
    """The code part of a grade."""

    score: float
    passed: bool
    scoring: Scoring = "checks"
    causes: list[Cause] = []


class PartResult(msgspec.Struct):
    """One part of an assignment. Its checks, causes and pitfalls are in the report's own lists."""

    name: str
    score: float
    passed: bool
    weight: float = 1.0
    family: str = ""
    diagnosis: list[str] = []  # ids
    notes: list[str] = []
    waived: list[str] = []
    stand_ins: list[str] = []  # earlier parts for which the instructor's version was used


class RelativeError(msgspec.Struct):
    """The code's error at real sizes, as a multiple of a right fused kernel's in the same dtype."""

    dtype: str
    outputs: float | None
    gradients: float | None


class ReportData(msgspec.Struct, kw_only=True):
    """The keys of a report's JSON, which every rendering reads."""

    schema: int = SCHEMA
    passed: bool
    score: float
    checks: list[CheckResult] = []
    diagnosis: list[Pitfall] = []
    mutation: MutationResult | None = None
    code: CodeResult | None = None
    parts: list[PartResult] = []  # whose weighted mean is the code's score
    layers: list[LayerResult] = []
    command: Literal["grade", "fuzz", "replay", "scan"] = "grade"
    subject: str = ""
    title: str = ""  # of the assignment
    max_points: float | None = None
    weights: dict[str, float] = {}  # the shares of the code and the tests in the score
    family: str = ""
    flavour: str = ""
    version: str = ""
    corpus: str = ""  # a hash of the inputs that a grade ran on
    seed: int | None = None  # of a fuzz run
    strict: bool = False
    worst_error: float | None = None  # of a fuzz run's passing trials, in radii
    precision: list[RelativeError] = []
    laws_only: bool = False  # a fuzz run reached no verdict on the formula
    protections: dict[str, bool] = {}
    notes: list[str] = []
    review: str = ""  # why the grader's environment may be to blame, so that a person must look
    not_tested: list[str] = []
    waived: list[str] = []  # checks that the binding leaves out
    # The same for submissions whose wrong outputs are the same; empty if every failure has a name.
    fingerprint: str = ""
    seconds: float = 0.0


def share_passed(checks: Sequence[CheckResult], failing: Sequence[str] = FAILING) -> float:
    """A check that could not be made, or could not tell, leaves the denominator."""
    counted = [check for check in checks if check.status not in UNCOUNTED]
    earned = sum(check.weight for check in counted if check.status not in failing)
    return round(earned / (sum(check.weight for check in counted) or 1), 4)
