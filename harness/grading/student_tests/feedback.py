"""Turns verdicts into a score, and into as much feedback as the assignment allows."""

from collections.abc import Mapping, Sequence
from statistics import mode

from harness.grading.assignment import Assignment
from harness.grading.assignment_keys import Feedback
from harness.grading.intake.submission import Submission
from harness.grading.student_tests.graded_code import GradedCode, MutantVersions
from harness.grading.student_tests.messages import ErrorAt
from harness.grading.student_tests.run_mutants import MutantVerdict
from harness.grading.student_tests.validation import DroppedEntry, ValidatedSuite
from harness.grading.student_tests.versions import Version
from harness.mutants.mutant import TIERS, diff_lines
from harness.reports.model import CAUGHT, DroppedTest, MutantResult, MutationResult

MAX_DROPS_SHOWN = 50
DEFAULT_HINT = "Compare more of the outputs and gradients with your own formula, on less regular inputs."
GENERATED_TITLE = "A small change that a tool made to the solution"
NOT_RUN = "No test ran to its end on it."
NOT_RUN_ADVICE = (
    "On some mutants your tests did not load or did not finish, which is no kill. Move any call or assert "
    "at the top level of a file into a test function."
)
EXPLANATIONS = {
    "wrong": "It fails on the reference, which is right",
    "flaky": "It passes only some of the time, by chance or by what ran before it",
    "too tight": "It fails on a right rewrite of the reference, so it demands more than the contract "
    "(exact rounding, default weights, a private name or an error's wording)",
    "skipped": "A skipped test checks nothing",
    "timeout": "It does not finish on the reference",
    "crashed": "It ends the test process",
    "not collected": "pytest cannot load it",
    "import": "It breaks the import rule",
    "import failed": "It needs an import that fails",
    "reads the code": "It looks at the code, and only behaviour can be tested",
    "over the limit": "The suite is past a limit",
}


def result_of(
    target: MutantVersions,
    verdicts: Sequence[MutantVerdict],
    names: Mapping[str, str],
    code: GradedCode,
    level: Feedback,
) -> MutantResult:
    """A mutant is killed when all its variants are."""
    worst = min(verdicts, key=lambda each: ("survived", "error", "timeout", "killed").index(each.status))
    caught, mutant = worst.status in CAUGHT, target.mutant
    quotes_secret = mutant.generated and code.private and level != "diff"
    title, hint = (GENERATED_TITLE, "") if quotes_secret else (mutant.title, mutant.test_hint)
    hint = NOT_RUN if worst.status == "error" else hint or DEFAULT_HINT
    return MutantResult(
        mutant.id,
        target.tier,
        worst.status,
        killed_by=list(dict.fromkeys(names[verdict.test] for verdict in verdicts)) if caught else [],
        title=title,
        generated=mutant.generated,
        hint="" if caught else hint,
        diff=_diff(code.reference, target.versions[verdicts.index(worst)]) if level == "diff" else "",
    )


def _diff(reference: Version, mutated: Version) -> str:
    before = dict(reference.files)
    return "\n".join(line for file, text in mutated.files for line in diff_lines(before[file], text, 2))


def summarise(
    results: list[MutantResult], valid: int, assignment: Assignment, cause: str = ""
) -> MutationResult:
    counted = [result for result in results if result.tier != "stretch"]
    killed = sum(result.status in CAUGHT for result in counted)
    required = sum(result.tier == "required" and result.status not in CAUGHT for result in counted)
    score = killed / len(counted) if counted else float(valid > 0)
    passed = valid > 0 and score >= assignment.threshold and not required
    sentences = [cause]
    if valid:
        sentences += ["Your tests kill too few mutants."] * (score < assignment.threshold)
        sentences += [f"Your tests miss {required} of the required mutants."] * (required > 0)
        sentences += [NOT_RUN_ADVICE] * any(result.status == "error" for result in counted)
    message = " ".join(filter(None, sentences))
    shown = revealed(results, assignment.feedback)
    return MutationResult(
        score, passed, shown, killed, len(counted), assignment.threshold, message, valid, cause=cause
    )


def explain(drops: Sequence[DroppedEntry], submission: Submission) -> list[DroppedTest]:
    explained = []
    for test, reason, error_at in drops[:MAX_DROPS_SHOWN]:
        detail = f": {error_at.text}" if error_at.text else "."
        explained.append(
            DroppedTest(test, reason, f"{EXPLANATIONS[reason]}{detail}{_place(error_at, submission)}")
        )
    if rest := drops[MAX_DROPS_SHOWN:]:
        explained.append(DroppedTest(f"{len(rest)} more tests", rest[0].reason, "Fix those above first."))
    return explained


def cause_of_loss(suite: ValidatedSuite | None, submission: Submission) -> str:
    """Why a whole suite earns nothing, or else what failed as it was loaded."""
    if suite is None:
        return "No tests were found, so this part scores 0. Put them in files named test_*.py."
    if not suite.valid and not suite.dropped:
        return "The test files hold no tests, so this part scores 0. A test is a function named test_*."
    if not suite.valid:
        commonest = mode(drop.reason for drop in suite.dropped)
        (first,) = explain([next(drop for drop in suite.dropped if drop.reason == commonest)], submission)
        return f"None of your tests counts, so this part scores 0. {first.test}: {first.message}"
    if not suite.uses_module:
        return "The tests that count never call the module, so this part scores 0."
    if suite.staging.budget.left <= 0:
        return f"Grading your tests took more than {suite.staging.budget.total:g} s and was cut short."
    if suite.failed_lines:
        error_at = suite.failed_lines[0]
        what = f"{error_at.text}{_place(error_at, submission)}"
        return f"A line outside the tests fails, which costs only the tests that need it: {what}."
    return ""


def _place(error_at: ErrorAt, submission: Submission) -> str:
    if not (error_at.file and error_at.line):
        return ""
    return " ({}, line {})".format(*submission.shown(error_at.file, error_at.line))


def revealed(results: list[MutantResult], level: Feedback) -> list[MutantResult]:
    """Removes from the data what the level hides, so that no format can show it."""
    if level == "count":
        return []
    if level == "hint":  # sorted anew, since a place in the catalogue is as good as a name
        results = sorted(results, key=lambda r: (TIERS.index(r.tier), r.status, r.hint, r.killed_by))
        for number, result in enumerate(results, 1):
            result.id, result.title, result.generated = f"mutant-{number}", "", False
    return results
