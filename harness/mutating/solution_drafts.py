"""The first draft of an instructor's own mutant of their solution."""

import ast
import re
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.grading.assignment import Assignment
from harness.grading.intake.imports import parse
from harness.grading.part import Part
from harness.grading.solution import Solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.mutant import Edit, Mutant
from harness.mutating.edits import SIMILAR, one_edit, read_copy
from harness.mutating.mutant_files import halving_mutant, require_free_id


def solution_draft(mutant_id: str, assignment: Assignment, solution: Solution, copy: Path | None) -> Mutant:
    """With the edits that `copy` has, or else a fault that works as it stands."""
    require_free_id(mutant_id, {each.mutant.id: each.file for each in solution_mutants(assignment)})
    if copy:
        return Mutant(mutant_id, re.sub("[-_]", " ", mutant_id), _edits_from_copy(copy, solution))
    for part in assignment.folder.parts:
        if halved := _halved(part, source := solution.sources[part.file]):
            return halving_mutant(mutant_id, _edits(part.file, source, halved))
    raise UsageError("Put your fault into a copy of one of the solution's files, and name that with --from.")


def _edits_from_copy(path: Path, solution: Solution) -> tuple[Edit, ...]:
    copy, sources = read_copy(path, tidy=False), solution.sources
    likeness = {
        file: SequenceMatcher(None, text.split(), copy.split(), autojunk=False).ratio()
        for file, text in sources.items()
    }
    file = max(likeness, key=lambda file: (likeness[file], file.name == path.name))
    if likeness[file] < SIMILAR:
        raise UsageError(f"{path} is not an edited copy of a file in {solution.path}. Start from one.")
    if ast.dump(parse(copy) or ast.Pass()) == ast.dump(parse(sources[file]) or ast.Pass()):
        raise UsageError(f"{path} has the same code as the solution's {file}. Put the fault in a copy of it.")
    return _edits(file, sources[file], copy)


def _edits(file: PurePosixPath, source: str, changed: str) -> tuple[Edit, ...]:
    """One for each run of changed lines. The rest keep their layout, whatever that is."""
    old, new = source.split("\n"), changed.split("\n")
    matcher = SequenceMatcher(None, [*map(str.rstrip, old)], [*map(str.rstrip, new)], autojunk=False)
    done: list[str] = []
    edits = []
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        before = "\n".join([*done, *old[start:]])
        if tag == "equal" or not "".join([*old[start:end], *new[new_start:new_end]]).strip():
            done += old[start:end]
            continue
        done += new[new_start:new_end]
        edits.append(replace(one_edit(before, "\n".join([*done, *old[end:]])), file=str(file)))
    return tuple(edits)


def _halved(part: Part, source: str) -> str:
    """The source in which the part's first result is halved. Empty if that is not plain to find."""
    module = parse(source)
    entries = [node for node in (module.body if module else ()) if getattr(node, "name", "") == part.target]
    if entries and isinstance(entries[-1], ast.ClassDef):
        names = [part.spec.main.method] if part.spec.main.method else ["__call__", "forward"]
        entries = [node for name in names for node in entries[-1].body if getattr(node, "name", "") == name]
    match entries:
        case [*_, ast.FunctionDef(body=[*_, ast.Return(ast.Tuple([result, *_]) | (ast.expr() as result))])]:
            lines = [line.encode() for line in source.split("\n")]
            last, column = (result.end_lineno or 0) - 1, result.end_col_offset
            lines[last] = lines[last][:column] + b") * 0.5" + lines[last][column:]
            first = lines[result.lineno - 1]
            lines[result.lineno - 1] = first[: result.col_offset] + b"(" + first[result.col_offset :]
            return b"\n".join(lines).decode()
    return ""
