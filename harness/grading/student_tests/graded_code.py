"""What students' tests run against: the reference, its right rewrites and its mutants."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from harness.base.errors import UsageError
from harness.calling.backends import frameworks_among
from harness.grading.assignment import Assignment
from harness.grading.assignment_folder import AssignmentFolder
from harness.grading.intake.imports import imported_files, imports_of, parse
from harness.grading.intake.part_layout import module_name
from harness.grading.intake.suite import is_replaced
from harness.grading.rewrites import instructor_rewrites
from harness.grading.solution import Solution
from harness.grading.solution_mutants import solution_mutants
from harness.grading.student_tests.inexact import inexact_functions
from harness.grading.student_tests.messages import Surface
from harness.grading.student_tests.restyling import restyled
from harness.grading.student_tests.rewriting import statements_in
from harness.grading.student_tests.versions import Version, syntax_error_in
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Mutant, Tier

Texts = Mapping[PurePosixPath, str]
_COUNTED_METHODS = ("__init__", "__call__", "__len__", "__getitem__")


class MutantVersions(NamedTuple):
    """A mutant in the tier that the assignment gives it, with a version for each variant."""

    mutant: Mutant
    tier: Tier
    versions: tuple[Version, ...]


@dataclass(frozen=True)
class GradedCode:
    """The same for every suite of an assignment that is written on one library."""

    reference: Version
    rewrites: Sequence[Version]
    mutants: Sequence[MutantVersions]
    surfaces: Mapping[PurePosixPath, Surface]  # of each file that tests may import
    flavours: Sequence[str]
    supplied: Sequence[PurePosixPath] = ()  # the course's helper files that no version changes
    private: bool = False

    @property
    def mutated(self) -> list[Version]:
        return [version for each in self.mutants for version in each.versions]

    @property
    def has_counted_mutants(self) -> bool:
        return any(each.tier != "stretch" for each in self.mutants)


def of_references(assignment: Assignment, catalogue: Catalogue, flavour: str) -> GradedCode:
    """`catalogue` has its files' own tiers: the assignment's are applied here."""
    catalogue.require_applicable()
    folder, reference = assignment.folder, catalogue.references[flavour].source
    file = folder.parts[0].file
    mutants = []
    for mutant in catalogue.mutants:
        tier = assignment.tiers.of(mutant.id, mutant.tier)
        sources = [each.source for v in mutant.variants if (each := catalogue.mutated([v], flavour))]
        if tier == "off" or not sources:
            continue
        if error := next(filter(None, map(syntax_error_in, sources)), ""):
            raise UsageError(
                f"{catalogue.files[mutant.id]}: its edits leave a syntax error ({error}). "
                "Run `harness mutants check`."
            )
        versions = tuple(Version.of({file: source}, f"the mutant {mutant.id}") for source in sources)
        mutants.append(MutantVersions(mutant, tier, versions))
    stored = [path for top in folder.rewrites for path in sorted(top.glob(f"{flavour}_*.py"))]
    rewrites = [Version.of({file: path.read_text("utf-8")}, path.name) for path in stored]
    surfaces = {file: _surface(reference, set())}
    return GradedCode(Version.of({file: reference}, "the reference"), rewrites, mutants, surfaces, [flavour])


def of_solution(assignment: Assignment, solution: Solution) -> GradedCode:
    folder, edits = assignment.folder, solution_mutants(assignment)
    edited = {file for each in edits for version in each.versions for file in version}
    texts = _needed(folder, solution, sorted(edited))
    given = {file for part in folder.parts for file in part.supplied} - {part.file for part in folder.parts}
    roots = sorted({folder for file in texts for folder in file.parents})
    unedited = given.intersection(texts) - edited
    supplied = [
        f for f in sorted(unedited) if unedited.issuperset(imported_files([f], roots, texts.get).files)
    ]
    mutants = [
        MutantVersions(
            each.mutant,
            tier,
            tuple(
                Version.of(
                    texts | {f: version[f] for f in version if f in texts}, f"the mutant {each.mutant.id}"
                )
                for version in each.versions
            ),
        )
        for each in edits
        if (tier := assignment.tiers.of(each.mutant.id, each.mutant.tier)) != "off"
    ]
    bindings = " ".join(repr(part.spec.binding) for part in folder.parts)
    named = set(re.findall(r"\w+", bindings))
    surfaces = {file: _surface(text, named) for file, text in texts.items() if _is_importable(file, text)}
    for part in folder.parts:
        surfaces.setdefault(part.file, {}).setdefault(part.target, None)
    reference = Version.of(texts, "the solution")
    rewrites = [Version.of(_restyled(folder, texts, given, named), "a rewrite of the solution")]
    if rounded := tuple(sorted(inexact_functions(texts.values()))):
        rewrites += [replace(reference, rounded=rounded, last_bit=bit) for bit in (0, 1)]
    for other in instructor_rewrites(folder):
        its = _needed(folder, other, []) | {file: texts[file] for file in supplied}
        rewrites.append(Version.of(its, f"the rewrite {other.path.name}"))
    imported = {each.top for text in texts.values() for each in imports_of(text) if each.required}
    flavours = sorted(frameworks_among({*imported, *(part.flavour or "" for part in folder.parts)}))
    return GradedCode(reference, rewrites, mutants, surfaces, flavours, supplied, solution.private)


def _restyled(folder: AssignmentFolder, texts: Texts, given: set[PurePosixPath], named: set[str]) -> Texts:
    page = folder.instructions
    told = page.read_text("utf-8", "replace") if page and page.is_file() else ""
    fill_is_set = any(part.spec.binding.fill is not None for part in folder.parts)
    return restyled(texts, given, named, told, keep_fill=fill_is_set)


def _is_importable(file: PurePosixPath, text: str) -> bool:
    """Whether it has a name, and more than a docstring."""
    return bool(module_name(file)) and not all(isinstance(node, ast.Expr) for node in ast.parse(text).body)


def _needed(
    folder: AssignmentFolder, solution: Solution, also: Sequence[PurePosixPath]
) -> dict[PurePosixPath, str]:
    """The parts' files first, then all that importing them may run."""
    graded = [part.file for part in folder.parts]
    files = {at: data for part in folder.parts for at, data in part.supplied.items()} | dict(solution.files)
    sources = {
        file: data.decode()
        for file, data in files.items()
        if file.suffix == ".py" and (file in graded or not is_replaced(file, folder.parts[0].layout))
    }
    roots = sorted({up for file in sources for up in file.parents}, key=lambda up: (len(up.parts), up))
    found, size = [*graded, *(file for file in also if file in sources)], 0
    while size != len(found):
        size = len(found)
        packages = [at for file in found for up in file.parents if (at := up / "__init__.py") in sources]
        found = imported_files(dict.fromkeys([*found, *packages]), roots, sources.get).files
    return {file: sources[file] for file in found if file in graded or parse(sources[file])}


def _surface(source: str, named: set[str]) -> Surface:
    """A name that a binding has is public, however it is spelt."""

    def is_public(name: str) -> bool:
        return not name.startswith("_") or name in named

    surface: Surface = {}
    for node in statements_in(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and is_public(node.name):
            surface[node.name] = None
        elif isinstance(node, ast.ClassDef):
            members = [each.name for each in node.body if isinstance(each, ast.FunctionDef)]
            members += [ast.unparse(each.targets[0]) for each in node.body if isinstance(each, ast.Assign)]
            members += [name for base in node.bases for name in surface.get(ast.unparse(base)) or ()]
            surface[node.name] = [name for name in members if name in _COUNTED_METHODS or is_public(name)]
    return {name: members for name, members in surface.items() if is_public(name)}
