"""Proves an assignment on its own solution, rewrites and mutants, and says what it leaves untested."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from harness.fuzzing.not_tested import not_tested
from harness.grading.assignment import Assignment
from harness.grading.assignment_keys import FILE_NAME
from harness.grading.cases import cases_of, checks_without_cases, store_cases
from harness.grading.code.grading import CodeGrader
from harness.grading.grader import Grader
from harness.grading.intake.names import is_test_name
from harness.grading.part import Part
from harness.grading.rewrites import instructor_rewrites
from harness.grading.settings import GradingSettings
from harness.grading.solution import Solution
from harness.grading.solution_check import failures_of, grade_solution, require_passing, required_solution
from harness.grading.solution_mutants import solution_mutants
from harness.mutants.catalogue import BUILT_IN, mutant_files
from harness.mutating.matrix import kill_matrix, matrix_text
from harness.mutating.reach import functions_in, reached_by
from harness.mutating.solution_matrix import solution_matrix, solution_matrix_lines
from harness.reports.model import ReportData
from harness.reports.parts import by_part
from harness.reports.text import tally_lines, wrapped
from harness.sandbox.server import Server
from harness.spec import SOURCE

NO_MUTANTS = (
    "There are no mutants, so students' tests are not graded. `harness mutants generate --assignment FOLDER` "
    "writes some."
)
Say = Callable[[Iterable[str]], None]


def check_assignment(assignment: Assignment, store: bool, server: Server, say: Say) -> bool:
    """Whether all holds. Raises UsageError if the solution fails. Only `store` writes anything."""
    if assignment.folder.uses_references:
        return _check_references(assignment, server, say)
    solution, rewrites = required_solution(assignment), instructor_rewrites(assignment.folder)
    with Grader(GradingSettings(assignment, "code"), server) as grader:
        report = grade_solution(grader, solution)
        require_passing(report, assignment.file)
        say([f"{assignment.title}: the solution passes."])
        for part, (_, view) in zip(assignment.folder.parts, by_part(report), strict=True):
            say(_part_lines(grader.code[part], view, store))
        say(_uncovered_lines(assignment, solution))
        if store:
            written = [f"Wrote {file}" for file in store_cases(assignment)]
            say(["", *(written or ["The cases are stored already."])])
        right = sum(_passes(rewrite, grader, say) for rewrite in rewrites)
        rows = solution_matrix(grader, solution).mutation.mutants
    say(["", *(solution_matrix_lines(rows) if rows else wrapped(NO_MUTANTS, ""))])
    say(_left_out_lines(assignment))
    killed = sum(row.status == "killed" for row in rows)
    counts = ((right, len(rewrites), "rewrites pass"), (killed, len(rows), "mutants killed"))
    facts = ["the solution passes", *(f"{some} of {total} {what}" for some, total, what in counts if total)]
    passed = all(some == total for some, total, _ in counts)
    say(["", f"{'PASSED' if passed else 'FAILED'}: {'; '.join(facts)}"])
    return passed


def _passes(rewrite: Solution, grader: Grader, say: Say) -> bool:
    if not (failures := failures_of(grade_solution(grader, rewrite))):
        say(["", f"The rewrite {rewrite.path} passes."])
        return True
    advice = "A good test would fail on it too, and be dropped. Correct it, or remove it."
    say(["", f"The rewrite {rewrite.path} fails. {advice}", *failures])
    return False


def default_folder() -> Path:
    """The current one, or else where `harness assignment new` writes."""
    return next((at for at in (Path(), Path("assignment")) if (at / FILE_NAME).is_file()), Path.cwd())


def _check_references(assignment: Assignment, server: Server, say: Say) -> bool:
    """Its cases are stored with the harness, and the references are tried before any mutant."""
    catalogue = assignment.catalogue(assignment.folder.parts[0])
    own = {name for name, file in catalogue.files.items() if not file.is_relative_to(BUILT_IN)}
    matrix = kill_matrix(catalogue, server, own)
    say([matrix_text(matrix, own)])
    return matrix.passed


def _part_lines(code: CodeGrader, view: ReportData, storing: bool) -> Iterator[str]:
    part = code.part
    capabilities = part.capabilities(part.flavour or view.flavour)
    cases = (case for check in code.checks for case in code.corpus.cases(check, capabilities))
    longest = max((case.sizes.get(SOURCE, 0) for case in cases), default=0)
    left_out = [
        *not_tested(capabilities),
        *[f"sequences longer than {longest} (no case has one)"] * bool(longest),
    ]
    if unweighted := [check.id for check in part.checks if check not in code.checks]:
        left_out.append(f"{', '.join(unweighted)} (the assignment's `checks` gives the weight 0)")
    yield f"\nPart {part.name}: {part.spec.binding.target} in {part.file}, as {part.family.name}"
    tally, *rest = tally_lines(replace(view, not_tested=left_out, waived=part.family.waived_by(part.spec)))
    yield from (f"  {tally}", *rest)
    if hazards := [check.id for check in view.checks if check.status == "hazard"]:
        yield from wrapped(f"Hazards of the solution, which cost no one anything: {', '.join(hazards)}.")
    if not storing and (state := _state_of_cases(part)):
        yield from wrapped(f"{state} `harness assignment check --store` stores them.")


def _state_of_cases(part: Part) -> str:
    cases = cases_of(part)
    if cases.stale:
        return "The stored cases are stale, since the binding has changed. Others are drawn in their place."
    if not cases.stored:
        return "The cases are not stored, so an upgrade may change them."
    lacking = ", ".join(checks_without_cases(part))
    return lacking and f"Not tested: {lacking} (the stored cases have none for them)."


def _uncovered_lines(assignment: Assignment, solution: Solution) -> Iterator[str]:
    """Of the course's own helper files, nothing is asked."""
    parts = assignment.folder.parts
    reached = {function for part in parts for function in reached_by(part, solution)}
    supplied = {path for part in parts for path in part.supplied}
    by_file: dict[PurePosixPath, list[str]] = {}
    for function in functions_in(solution):
        if function not in reached and function.file not in supplied and not is_test_name(function.file.name):
            by_file.setdefault(function.file, []).append(str(function))
    yield from [""] * bool(by_file)
    for file, names in by_file.items():
        yield from wrapped(f"Not tested: {', '.join(names)} in {file} (no part calls them).", "")


def _left_out_lines(assignment: Assignment) -> Iterator[str]:
    used = {each.file for each in solution_mutants(assignment)}
    for file in (file for top in assignment.mutant_folders for file in mutant_files(top) if file not in used):
        yield from wrapped(f"Left out: {file} (it is for another `family`, and does not apply).")
