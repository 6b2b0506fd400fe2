"""The recipes that a part is graded on: those in its folder, or else drawn, the same each time."""

import hashlib
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from harness.base.errors import UsageError
from harness.base.saving import save
from harness.base.text import decode, read_bytes
from harness.calling.backends import FRAMEWORKS
from harness.engine.frozen_cases import FrozenCases
from harness.engine.size_pool import SizePool
from harness.grading.assignment import Assignment
from harness.grading.part import Part
from harness.properties.check import Check
from harness.properties.inputs.choosing import SeededChooser, choose_recipe
from harness.properties.inputs.recipe import InputSpace, Recipe

FORMAT = 1
MAX_BYTES = 20_000_000
LEAST_TRIALS = 12  # for one of each shape
_Row = tuple[str, Recipe]
# These keys of a binding do not change what can be drawn for it.
_NO_BEARING = ("target", "format", "checks", "supplied", "framework")


class _Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    binding: str  # a hash of the one that the cases were drawn for


class PartCases(NamedTuple):
    """A part's recipes, and where they are from."""

    rows: list[_Row]
    stored: bool
    stale: bool = False  # there is a file, but its binding has changed since


def cases_of(part: Part) -> PartCases:
    if not part.cases.exists():
        return PartCases(_drawn(part, []), stored=False)
    header, rows = _read(part.cases)
    if header and header.binding != _binding_hash(part):
        return PartCases(_drawn(part, []), stored=False, stale=True)
    return PartCases(rows, stored=True)


def frozen_cases(part: Part, seed: int | str = 0) -> FrozenCases:
    return FrozenCases(part.family, cases_of(part).rows, seed)


def store_cases(assignment: Assignment) -> list[Path]:
    """Keeps those that still fit, and adds any for new checks. Gives the files that changed."""
    changed = []
    for part in assignment.folder.parts:
        known = cases_of(part)
        rows = _drawn(part, known.rows)
        if not known.stored or rows != known.rows:
            save(part.cases, stored_form(part, rows))
            changed.append(part.cases)
    return changed


def stored_form(part: Part, rows: list[_Row]) -> bytes:
    return msgspec.json.Encoder().encode_lines([_Header(FORMAT, _binding_hash(part)), *rows])


def checks_without_cases(part: Part) -> list[str]:
    """Those that are newer than its stored cases."""
    rows = cases_of(part).rows
    lacking = {check_id for check_id, _ in _drawn(part, rows)[len(rows) :]}
    return [check.id for check in part.checks if check.id in lacking]


def _read(file: Path) -> tuple[_Header | None, list[_Row]]:
    """The additive assignment's file has no header."""
    raw = read_bytes(file, MAX_BYTES)
    fix = "Restore it, or delete it and run `harness assignment check --store`."
    try:
        lines = msgspec.json.Decoder(_Header | _Row).decode_lines(raw if raw.isascii() else decode(raw))
    except msgspec.DecodeError as error:
        raise UsageError(f"The stored cases in {file} are damaged: {error}. {fix}") from None
    header = next((line for line in lines if isinstance(line, _Header)), None)
    if header and header.format > FORMAT:
        raise UsageError(f"{file} has format {header.format}, newer than this release. Upgrade it.")
    if not (rows := [line for line in lines if not isinstance(line, _Header)]):
        raise UsageError(f"{file} holds no cases. {fix}")
    return header, rows


def _binding_hash(part: Part) -> str:
    keys = {k: value for k, value in msgspec.to_builtins(part.spec.binding).items() if k not in _NO_BEARING}
    return hashlib.sha256(msgspec.json.encode(keys, order="sorted")).hexdigest()[:12]


def _drawn(part: Part, kept: list[_Row]) -> list[_Row]:
    """For waived checks too, so that the binding can take one back without new cases for the rest."""
    capabilities = part.capabilities(part.layout.flavour)
    unwaived = replace(part.spec, binding=msgspec.structs.replace(part.spec.binding, checks={}))
    checks = part.family.checks_for(unwaived, graded=True)
    pool, compiles = SizePool(part.family.formula, capabilities), FRAMEWORKS[part.layout.flavour].compiles
    rows, held = list(kept), {check_id for check_id, _ in kept}
    for check in (c for c in checks if c.id not in held and not c.why_skipped(capabilities)):
        # Checks with the default inputs share their cases, so that each is run only once.
        chooser = SeededChooser("" if check.inputs == InputSpace() else check.id)
        choose = partial(choose_recipe, chooser, part.family.builder, capabilities, check.inputs, graded=True)
        recipes = [choose(stratum) for stratum in range(_trials(check))]
        rows += [(check.id, pool.reused(each, check.inputs) if compiles else each) for each in recipes]
    return rows


def _trials(check: Check) -> int:
    """Half of what the check asks for, since an assignment has several parts."""
    return max(ceil(check.trials / 2), min(check.trials, LEAST_TRIALS))
