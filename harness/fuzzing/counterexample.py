"""A counterexample as a file. This is a stored format: add keys, with defaults, and never change one."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np

from harness.base.errors import UsageError, too_deep
from harness.base.saving import located, relocated, save
from harness.base.text import read_text
from harness.base.toml_file import convert
from harness.calling.binding import Dtype
from harness.reports.model import Number, ReportData
from harness.scanning import counterexample as scans
from harness.scanning.counterexample import ScanCounterexample
from harness.spec import Array, Case, Scalar
from harness.spec.large_case import LargeCase, LargeRecipe

FORMAT = (
    2  # has `recipe` or `reference`. A file with neither is still written as 1, which older releases read
)
MAX_BYTES = 20_000_000
_Kind = Literal["float", "int", "bool"]
_UPSTREAM = "upstream:"  # starts the name of a gradient that is fed into an output


@dataclass(frozen=True)
class Origin:
    """The code that a counterexample was found in, and how that was run."""

    target: str  # absolute
    graded: bool = False
    ref_deps: bool = False
    device: str = "cpu"
    assignment: str = ""  # an absolute path, or a built-in name
    part: str = ""
    reference: str | None = None  # the user's own, if that was the truth


class StoredArray(msgspec.Struct):
    """An array, flattened."""

    kind: _Kind
    shape: list[int]
    values: list[Number]

    def array(self) -> Array:
        return np.array([float(value) for value in self.values]).astype(self.kind).reshape(self.shape)


class Counterexample(msgspec.Struct):
    """A failing case, with the check that it fails."""

    format: int
    family: str
    check: str
    message: str
    target: str  # a path in it is relative to this file
    sizes: dict[str, int]
    arrays: dict[str, StoredArray]
    options: dict[str, Scalar] = {}
    dtype: Dtype = "float32"
    seed: int = 0
    variant: str = ""
    graded: bool = False  # found by `grade`, whose rules are the assignment's
    flavour: str = ""
    ref_deps: bool = False
    device: str = "cpu"
    assignment: str = ""  # like `target`; by default, the built-in one that is named after the family
    part: str = ""
    recipe: LargeRecipe | None = None  # of a large case, in place of its arrays
    reference: str | None = None  # like `target`: the user's own, if that was the truth

    def case(self) -> Case:
        arrays = {name: stored.array() for name, stored in self.arrays.items()}
        upstream = {n.removeprefix(_UPSTREAM): arrays.pop(n) for n in list(arrays) if n.startswith(_UPSTREAM)}
        return Case(self.sizes, arrays, self.options, self.dtype, self.seed, self.variant, upstream)

    def located_in(self, folder: Path) -> Self:
        """With absolute paths, if it was saved in `folder`."""
        target, assignment = (located(each, folder) for each in (self.target, self.assignment))
        reference = self.reference and located(self.reference, folder)
        return msgspec.structs.replace(self, target=target, assignment=assignment, reference=reference)

    def text(self) -> str:
        """JSON with an array to a line."""
        fields = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}
        lines = [f' "{name}": {_json(value)},' for name, value in fields.items() if name != "arrays"]
        arrays = ",\n".join(f"  {_json(name)}: {_json(array)}" for name, array in self.arrays.items())
        return "\n".join(["{", *lines, ' "arrays": {', arrays, " }", "}", ""])


def save_counterexamples(folder: Path, report: ReportData, cases: Mapping[str, Case], origin: Origin) -> None:
    """Records each file's path in its check. A folder that cannot be written costs only a note."""
    for result in (result for result in report.checks if result.id in cases):
        case = cases[result.id]
        arrays = {**case.arrays, **{_UPSTREAM + name: array for name, array in case.upstream.items()}}
        fields = {name: getattr(case, name) for name in ("sizes", "options", "dtype", "seed")} | vars(origin)
        fields |= {"target": relocated(origin.target, folder), "variant": case.scenario}
        fields |= {"assignment": relocated(origin.assignment, folder)}
        fields |= {"reference": origin.reference and relocated(origin.reference, folder)}
        fields |= {"flavour": report.flavour, "arrays": {name: _stored(a) for name, a in arrays.items()}}
        fields |= {"arrays": {}, "recipe": case.recipe} if isinstance(case, LargeCase) else {}
        text = Counterexample(
            FORMAT if "recipe" in fields or origin.reference else 1,
            report.family,
            result.id,
            result.message,
            **fields,
        ).text()
        stem = re.sub(r"\W+", "-", Path(report.subject.partition(":")[0]).stem)[:40]
        path = folder / f"{stem}-{result.id}-{hashlib.sha256(text.encode()).hexdigest()[:6]}.json"
        try:
            save(path, text)
        except UsageError as error:
            report.notes.append(f"Counterexamples were not saved. {error}")
            return
        result.saved = str(path)


def parse_counterexample(text: str, source: str) -> Counterexample | ScanCounterexample:
    try:
        table = msgspec.json.decode(text, type=dict)
    except msgspec.DecodeError as error:
        raise UsageError(f"{source} is not a saved counterexample: {error}.") from None
    except RecursionError:
        raise too_deep(source) from None
    if "format" not in table:
        raise UsageError(
            f"{source} is not a saved counterexample. Name a file that `fuzz`, `scan` or `grade` saved."
        )
    if table.get("kind") == scans.KIND:
        return convert(table, ScanCounterexample, scans.FORMAT, source)
    return convert(table, Counterexample, FORMAT, source)


def read_counterexample(path: Path) -> Counterexample | ScanCounterexample:
    return parse_counterexample(read_text(path, MAX_BYTES), str(path))


def _stored(array: Array) -> StoredArray:
    values: list[Number] = [x if np.isfinite(x) else str(x) for x in array.astype(float).ravel().tolist()]  # type: ignore[misc]
    kind: _Kind = "bool" if array.dtype == bool else "float" if array.dtype.kind == "f" else "int"
    return StoredArray(kind, list(array.shape), values)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
