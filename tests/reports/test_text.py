"""The terminal's report."""

from harness.reports.model import MutantResult, MutationResult
from harness.reports.report import Report
from harness.reports.text import report_text


def test_mutants_that_share_a_title_are_counted():
    mutants = [
        MutantResult(name, "scored", "killed", ["test_a"], "A change", generated=True) for name in "xyz"
    ]
    report = Report(passed=True, score=1, mutation=MutationResult(1, True, mutants))
    assert 'test_a killed "A change" (3 of them).' in report_text(report)
