"""Makes sure that an assignment's own solution passes, before any student is graded by it."""

from contextlib import suppress

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.base.installation import cache_folder
from harness.base.saving import save
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.rewrites import instructor_rewrites
from harness.grading.settings import GradingSettings
from harness.grading.solution import Solution
from harness.reports import cards, words
from harness.reports.parts import by_part
from harness.reports.report import Report
from harness.reports.text import check_text
from harness.sandbox.server import Server

MAX_SHOWN = 3  # failures of one part


def require_right_solution(settings: GradingSettings, server: Server | None = None) -> None:
    """Raises UsageError with the cause. A pass is remembered until something that it depends on changes."""
    solution = settings.assignment.folder.solution
    if not solution or not solution.private:
        return
    # A wrong rewrite would drop every student's fair tests.
    grades_tests = settings.only != "code" and settings.assignment.mutant_folders
    rewrites = instructor_rewrites(settings.assignment.folder) if grades_tests else []
    settings = replace(settings, only="code", require_confinement=False)
    passed_before = cache_folder() / f"solution-{settings.digest()[:32]}-{len(rewrites)}"
    if passed_before.exists():
        return
    with Grader(settings, server) as grader:
        require_passing(grade_solution(grader, solution), settings.assignment.file)
        for rewrite in (each for each in rewrites if not grade_solution(grader, each).passed):
            raise UsageError(
                f"The rewrite {rewrite.path} fails the assignment's checks, so no one was graded. "
                "Correct it, or take it out of `rewrites`. `harness assignment check` shows why."
            )
    with suppress(UsageError):
        save(passed_before, "")


def grade_solution(grader: Grader, solution: Solution) -> Report:
    with solution.saved() as folder:
        return grader.full_report(folder)


def failures_of(report: Report) -> list[str]:
    """A text for each part that fails."""
    sections = []
    for result, (_, view) in zip(report.parts, by_part(report), strict=True):
        failures = [
            card.check for card in cards.cards_of(view) if card.check and card.check.status != "hazard"
        ]
        if not result.passed:
            shown = "\n".join(check_text(view, check) for check in failures[:MAX_SHOWN])
            sections.append(f"Part {result.name}:\n{shown}")
    return sections


def require_passing(report: Report, assignment_file: str) -> None:
    if sections := failures_of(report):
        raise UsageError(
            "\n\n".join(
                [
                    f"{assignment_file}: the solution fails its own checks, so no one was graded.",
                    *sections,
                    *filter(None, [report.review and words.sentence(report.review)]),
                    "Correct the solution, or the binding if it does not describe it. A variant such as "
                    "ALiBi goes under [options]: `harness fuzz BINDING` looks for the line to add. For a "
                    'check that the course does not ask for, put `checks = { NAME = "waived" }` in the '
                    "binding.",
                ]
            )
        )


def required_solution(assignment: Assignment) -> Solution:
    """For a command that works on it."""
    if assignment.folder.solution:
        return assignment.folder.solution
    raise UsageError(
        f"{assignment.folder.file} names no `solution`, and this command needs it. "
        "If this is the students' copy, use the instructor's folder."
    )
