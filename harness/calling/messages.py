"""What the judge and a subject's worker say to each other. Arrays travel beside these, by role and name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np

from harness.calling.call_spec import CallSpec
from harness.calling.describing import Definition
from harness.calling.inspection import CodeSummary
from harness.calling.loading import CodeLocation
from harness.calling.subject import CallCost, CodeError, Observation, Request, results_of
from harness.spec import Array, Case, Gradient, Results, Scalar
from harness.spec.large_case import CompactArray, LargeCase


class Inspect(msgspec.Struct, frozen=True, tag=True):
    """Import the code, and say what it defines."""

    location: CodeLocation
    framework: str | None  # None has it detected
    device: str
    names: list[str]  # of the target, the likeliest first
    or_the_only_one: bool


class Describe(msgspec.Struct, frozen=True, tag=True):
    """Import the code, and describe these classes and functions of it, or else all that it defines."""

    location: CodeLocation
    names: list[str] = []
    framework: str | None = None
    device: str = "cpu"


class Load(msgspec.Struct, frozen=True, tag=True):
    """Import the code, and make a subject of it."""

    location: CodeLocation
    framework: str
    spec: CallSpec
    subject_class: str  # "module:Class"
    sealed: bool = False  # it may not import harness
    device: str = "cpu"
    fill_unwritten: bool = False  # with NaN
    key: int = 0  # by which `Run` names it


class Run(msgspec.Struct, frozen=True, tag=True):
    """Run a case on a loaded subject."""

    key: int
    lane: int  # each of the judge's two interleaved trials may be reusing a module of its own
    request: Request
    sizes: Mapping[str, int]
    options: Mapping[str, Scalar]
    dtype: str
    seed: int


class Order(msgspec.Struct):
    """Any of those. msgspec works out how to read a class once, and a bare union each time."""

    asked: Inspect | Describe | Load | Run


class Reply(msgspec.Struct, omit_defaults=True):
    """The answer to an order. It comes from untrusted code."""

    error: CodeError | None = None
    attributes: Mapping[str, str] = {}
    unwritten: list[str] = []  # the functions whose results have been filled with NaN
    summary: CodeSummary | None = None
    cost: CallCost | None = None
    definitions: list[Definition] = []


def packed(**roles: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{role}:{name}": array for role, arrays in roles.items() for name, array in arrays.items()}


def unpacked(arrays: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    roles: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        role, _, name = key.partition(":")
        roles[role][name] = array
    return roles


def arrays_of(case: Case) -> dict[str, Array]:
    arrays = packed(array=case.arrays, upstream=case.upstream)
    if isinstance(case, LargeCase):
        arrays |= packed(sample={"rows": case.rows, "positions": case.positions})
        for part in ("pool", "starts", "width"):
            arrays |= packed(**{part: {name: np.asarray(vars(a)[part]) for name, a in case.compact.items()}})
    return arrays


def as_case(order: Run, arrays: Mapping[str, Array]) -> Case:
    roles = unpacked(arrays)
    case = Case(order.sizes, roles["array"], order.options, order.dtype, order.seed, "", roles["upstream"])
    if not (sample := roles["sample"]):
        return case
    compact = {
        n: CompactArray(a, roles["starts"][n], int(roles["width"][n])) for n, a in roles["pool"].items()
    }
    return LargeCase(
        **vars(replace(case, rows=sample["rows"])), positions=sample["positions"], compact=compact
    )


def as_reply(seen: Observation) -> tuple[Reply, dict[str, Array]]:
    return Reply(seen.error, seen.attributes, cost=seen.cost), packed(
        **_by_role(seen.results),
        **_by_role(seen.peaks, "peak "),
        before={name: pair[0] for name, pair in seen.changed.items()},
        after={name: pair[1] for name, pair in seen.changed.items()},
    )


def as_observation(reply: Reply, arrays: Mapping[str, Array]) -> Observation:
    roles = unpacked(arrays)
    changed = {name: (array, roles["after"].get(name, array)) for name, array in roles["before"].items()}
    results = results_of(roles["output"], roles["gradient"])
    peaks = results_of(roles["peak output"], roles["peak gradient"])
    return Observation(results, changed, reply.attributes, reply.error, peaks=peaks, cost=reply.cost)


def _by_role(results: Results, prefix: str = "") -> dict[str, dict[str, Array]]:
    return {
        f"{prefix}output": {key: array for key, array in results.items() if isinstance(key, str)},
        f"{prefix}gradient": {key.of: array for key, array in results.items() if isinstance(key, Gradient)},
    }
