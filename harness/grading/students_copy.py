"""An assignment without what is private, with which students check their own code."""

from pathlib import PurePosixPath
from typing import Any

import msgspec
import tomlkit

from harness.grading.assignment import Assignment
from harness.grading.assignment_keys import FILE_NAME, AssignmentKeys
from harness.grading.cases import cases_of, stored_form
from harness.grading.part import Part
from harness.grading.solution_mutants import solution_mutants

# Listed by what may be shown, so that a new key is private until it is added here.
_SHOWN = ("title", "points", "flavour", "scoring", "deductions", "checks", "tiers", "limits")


def students_copy(assignment: Assignment) -> dict[PurePosixPath, str | bytes]:
    """Written anew from the keys, since a comment may be private too."""
    files: dict[PurePosixPath, str | bytes] = {}
    entries = []
    for part in assignment.folder.parts:
        entry = {"name": part.name, "binding": f"bindings/{part.name}.toml", "weight": part.weight}
        entry |= {"exact": True} if part.rules.exact else {}
        if contract := part.spec.contract:
            entry["contract"] = name = f"contracts/{part.name}.toml"
            files[PurePosixPath(name)] = tomlkit.dumps(msgspec.to_builtins(contract))
        files[PurePosixPath("bindings", f"{part.name}.toml")] = tomlkit.dumps(_binding(part))
        files[PurePosixPath("cases", f"{part.name}.jsonl")] = stored_form(part, cases_of(part).rows)
        entries.append(entry)
    return {PurePosixPath(FILE_NAME): tomlkit.dumps(_settings(assignment) | {"parts": entries}), **files}


def _settings(assignment: Assignment) -> dict[str, Any]:
    defaults = AssignmentKeys()
    chosen = (key for key in _SHOWN if getattr(assignment, key) != getattr(defaults, key))
    table = {key: msgspec.to_builtins(getattr(assignment, key)) for key in chosen}
    private = {each.mutant.id for each in solution_mutants(assignment)}
    if private and table.keys() & {"deductions", "tiers"}:
        private -= {name for part in assignment.folder.parts for name in assignment.catalogue(part).files}
    table["deductions"] = {key: lost for key, lost in assignment.deductions.items() if key not in private}
    tiers = {
        tier: [e for e in entries if e not in private] for tier, entries in table.get("tiers", {}).items()
    }
    table["tiers"] = {tier: entries for tier, entries in tiers.items() if entries}
    return {key: value for key, value in table.items() if value != {}}


def _binding(part: Part) -> dict[str, Any]:
    """The starter has the supplied files already."""
    return part.binding_table() | ({"framework": part.flavour} if part.flavour else {})
