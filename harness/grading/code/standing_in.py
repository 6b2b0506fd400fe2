"""Puts the solution's version of an earlier part in place of a student's wrong one."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from harness.base.saving import save
from harness.calling.stand_ins import LOOKUP
from harness.grading.code.grading import PartGrade, StandIns
from harness.grading.intake.imports import imported_files, parse
from harness.grading.intake.reach import bound_by, reach_of
from harness.grading.intake.submission import Submission
from harness.grading.part import Part
from harness.grading.solution import Solution
from harness.reports.model import UNCOUNTED

WITHHELD = "the details are withheld, since the instructor's code ran beside yours"


def parts_used(part: Part, submission: Submission, earlier: Sequence[Part]) -> list[Part]:
    """Those that the student's code for `part` names, or whose file it imports."""
    if not submission.entry:
        return []
    sources = _sources(submission)
    roots = [_relative(root, submission) for root in submission.import_roots]
    imports = imported_files([_relative(submission.entry, submission)], roots, sources.get)
    names = reach_of({path: sources[path] for path in imports.files}, [part.target]).names
    unusable = {path.stem for path in imports.files if parse(sources[path]) is None}
    unusable |= {name for _, found in imports.missing for name in found.parts}
    return [p for p in earlier if p.target != part.target and (p.target in names or p.file.stem in unusable)]


def put_in(submission: Submission, part: Part, earlier: Mapping[Part, Submission]) -> None:
    """Edits a working copy for `part`. `earlier` has the copies in which those parts were graded."""
    assert submission.entry
    top = submission.entry.parents[len(part.file.parts) - 1]
    top = top if top.is_relative_to(submission.root) else submission.entry.parent
    for other, theirs in earlier.items():
        shown = theirs.origins[theirs.entry][0] if theirs.entry else None
        same = [path for path, (name, _) in submission.origins.items() if name == shown]
        line = f"{other.target} = {LOOKUP}({_dotted(other.file).removesuffix('.__init__')!r}).{other.target}"
        # Intake may have put copies of the file where imports look for it.
        files = same or {top / other.file, submission.entry.with_name(other.file.name)} - {submission.entry}
        for file in [submission.entry] if submission.entry in same or not files else files:
            text = file.read_text("utf-8") if file.is_file() else ""
            save(file, _with_line_for(other.target, line, text))


def modules_for(solution: Solution, earlier: Sequence[Part], parts: Sequence[Part]) -> StandIns:
    """Only what the earlier parts need, and never a later part, which the student could then call."""
    names = {part.target for part in earlier}
    later = {part.target for part in parts[max(map(parts.index, earlier)) + 1 :]} - names
    statements = reach_of(solution.sources, names, never=later).statements
    return tuple((_dotted(path), ast.unparse(ast.Module(body, []))) for path, body in statements.items())


def as_stood_in(grade: PartGrade, earlier: Sequence[Part], private: bool) -> PartGrade:
    """The code could have read a private stand-in, so nothing that it said or returned is kept."""
    grade.stand_ins = [part.name for part in earlier]
    targets = " and ".join(dict.fromkeys(part.target for part in earlier))
    grade.notes = [f"this part was graded with the instructor's {targets} in place of yours"]
    grade.findings.counterexamples = {}  # a replay would run the student's own
    if private:
        grade.findings.fingerprint = ""
        for check in grade.findings.checks:
            check.example = check.location = None
            if check.status not in ("passed", *UNCOUNTED) and not check.blocked_by:
                check.message = WITHHELD
    return grade


def _with_line_for(name: str, line: str, text: str) -> str:
    """In place of the name's definitions, with every other line where it was."""
    if not (module := parse(text)):
        return f"{line}\n"
    lines = text.split("\n")
    found = [n for n in module.body if isinstance(n, ast.FunctionDef | ast.ClassDef) and name in bound_by(n)]
    for node in found:
        start, end = min(each.lineno for each in (node, *node.decorator_list)) - 1, node.end_lineno or 0
        lines[start:end] = [line, *[""] * (end - start - 1)]
    return "\n".join(lines if found else [*lines, line, ""])


def _sources(submission: Submission) -> dict[PurePosixPath, str]:
    files = (path for path in submission.origins if path.suffix == ".py")
    return {_relative(path, submission): path.read_text("utf-8", "replace") for path in files}


def _relative(path: Path, submission: Submission) -> PurePosixPath:
    return PurePosixPath(path.relative_to(submission.root).as_posix())


def _dotted(path: PurePosixPath) -> str:
    return ".".join(path.with_suffix("").parts)
