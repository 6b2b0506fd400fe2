"""An assignment's folder of data: what is asked of students, where their work lies, and its stored cases."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec

from harness.assignments import BUILT_IN
from harness.base.toml_file import read_toml
from harness.calling.binding import FORMAT, Binding
from harness.calling.call_spec import CallSpec
from harness.calling.parsing import read_binding
from harness.grading.intake.layout import SubmissionLayout
from harness.properties.context import Rules
from harness.properties.families import load_family
from harness.properties.family import Family

FILE_NAME = "assignment.toml"


class _PartKeys(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    binding: str
    cases: str
    contract: str = ""
    exact: bool = False  # runs that should agree must be equal


class _FolderKeys(msgspec.Struct, forbid_unknown_fields=True):
    layout: SubmissionLayout
    parts: Annotated[list[_PartKeys], msgspec.Meta(min_length=1, max_length=1)]
    rewrites: str = "rewrites"
    starter: str = "starter"
    allowed_imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class AssignmentFolder:
    """An assignment's content. An instructor's assignment file holds the settings that it is graded with."""

    family: Family
    spec: CallSpec  # how a submission is called
    cases: Path
    rules: Rules
    layout: SubmissionLayout
    rewrites: Path  # right versions of the references, FLAVOUR_*.py, on which students' tests must pass
    starter: Path  # templates
    allowed_imports: tuple[str, ...]  # of the course's package, in students' tests


@cache
def read_folder(folder: Path) -> AssignmentFolder:
    keys = read_toml(folder / FILE_NAME, _FolderKeys, version=1)
    (part,) = keys.parts
    family = load_family(read_toml(folder / part.binding, Binding, FORMAT).family)
    contract = folder / part.contract if part.contract else None
    spec = read_binding(folder / part.binding, family.formula.signature, contract)
    rules = Rules(graded=True, exact=part.exact)
    paths = folder / keys.rewrites, folder / keys.starter
    return AssignmentFolder(
        family, spec, folder / part.cases, rules, keys.layout, *paths, keys.allowed_imports
    )


def built_in_folder(name: str) -> AssignmentFolder | None:
    folder = BUILT_IN / name
    return read_folder(folder) if (folder / FILE_NAME).is_file() else None
