"""Turns verdicts into a score, and into as much feedback as the assignment allows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.grading.assignment import Assignment, Feedback
from harness.grading.intake.submission import Submission
from harness.grading.student_tests.run_mutants import MutantVerdict
from harness.grading.student_tests.validation import DroppedEntry
from harness.mutants.mutant import TIERS, Mutant, Tier, diff_lines
from harness.reports.model import CAUGHT, DroppedTest, MutantResult, MutationResult

MAX_DROPS_SHOWN = 50
DEFAULT_HINT = "Compare more of the outputs and gradients with your own formula, on less regular inputs."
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
    "over the limit": "The suite is past a limit",
}


class MutantSources(NamedTuple):
    """A mutant in the tier that the assignment gives it, with the source of each variant."""

    mutant: Mutant
    tier: Tier
    sources: tuple[str, ...]


def result_of(
    target: MutantSources, verdicts: Sequence[MutantVerdict], names: Mapping[str, str], reference: str | None
) -> MutantResult:
    """A mutant is killed when all its variants are. With `reference`, the result has a diff."""
    worst = min(verdicts, key=lambda each: ("survived", "error", "timeout", "killed").index(each.status))
    caught = worst.status in CAUGHT
    hint = NOT_RUN if worst.status == "error" else target.mutant.test_hint or DEFAULT_HINT
    return MutantResult(
        target.mutant.id,
        target.tier,
        worst.status,
        killed_by=list(dict.fromkeys(names[verdict.test] for verdict in verdicts)) if caught else [],
        title=target.mutant.title,
        hint="" if caught else hint,
        diff="\n".join(diff_lines(reference, target.sources[verdicts.index(worst)], 2)) if reference else "",
    )


def summarise(
    results: list[MutantResult], valid: int, assignment: Assignment, remark: str = ""
) -> MutationResult:
    counted = [result for result in results if result.tier != "stretch"]
    killed = sum(result.status in CAUGHT for result in counted)
    required = sum(result.tier == "required" and result.status not in CAUGHT for result in counted)
    score = killed / len(counted) if counted else float(valid > 0)
    passed = valid > 0 and score >= assignment.threshold and not required
    sentences = [remark]
    if valid:
        sentences += ["Your tests kill too few mutants."] * (score < assignment.threshold)
        sentences += [f"Your tests miss {required} of the required mutants."] * (required > 0)
        sentences += [NOT_RUN_ADVICE] * any(result.status == "error" for result in counted)
    message = " ".join(filter(None, sentences))
    shown = revealed(results, assignment.feedback)
    return MutationResult(score, passed, shown, killed, len(counted), assignment.threshold, message, valid)


def explain(drops: Sequence[DroppedEntry], submission: Submission) -> list[DroppedTest]:
    explained = []
    for test, reason, error_at in drops[:MAX_DROPS_SHOWN]:
        place = ""
        if error_at.file and error_at.line:
            place = " ({}, line {})".format(*submission.shown(error_at.file, error_at.line))
        detail = f": {error_at.text}" if error_at.text else "."
        explained.append(DroppedTest(test, reason, f"{EXPLANATIONS[reason]}{detail}{place}"))
    if rest := drops[MAX_DROPS_SHOWN:]:
        explained.append(DroppedTest(f"{len(rest)} more tests", rest[0].reason, "Fix those above first."))
    return explained


def revealed(results: list[MutantResult], level: Feedback) -> list[MutantResult]:
    """Removes from the data what the level hides, so that no format can show it."""
    if level == "count":
        return []
    if level == "hint":  # sorted anew, since a place in the catalogue is as good as a name
        results = sorted(results, key=lambda r: (TIERS.index(r.tier), r.status, r.hint, r.killed_by))
        for number, result in enumerate(results, 1):
            result.id, result.title = f"mutant-{number}", ""
    return results
