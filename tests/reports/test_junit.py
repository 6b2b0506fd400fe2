from xml.etree import ElementTree

import pytest

from harness.reports.junit import report_junit
from harness.reports.model import CheckResult, MutantResult, MutationResult
from harness.reports.report import Report


def outcomes(root):
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in root.iter("testcase")}


def parsed(report):
    return ElementTree.fromstring(report_junit(report).encode())


def test_a_grade_has_both_parts_with_true_counts(graded):
    root = ElementTree.parse(graded / "report.xml").getroot()
    assert [suite.get("name") for suite in root] == ["student-001: code", "student-001: tests"]
    for suite in root:
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            assert int(suite.get(count)) == len(list(suite.iter(tag)))
    found = outcomes(root)
    assert {found[name] for name in ("masked-weights", "mutation score", "kills s04")} == {"failure"}
    assert {found[name] for name in ("length-mask", "kills s01")} == {"passed"}
    assert "It behaves like s01" in root.find(".//*[@name='masked-weights']/failure").text


@pytest.mark.parametrize(("strict", "hazard"), [(False, "skipped"), (True, "failure")])
def test_a_hazard_fails_only_when_strict(strict, hazard):
    expected = {"hazard": hazard, "blocked": "failure", "crashed": "error", "inconclusive": "skipped"}
    checks = [CheckResult(status, status, 1, "why") for status in expected]
    assert outcomes(parsed(Report(passed=False, score=0, checks=checks, strict=strict))) == expected


def test_a_part_that_passes_has_no_failure_though_a_mutant_survives():
    mutation = MutationResult(0.9, True, [MutantResult("slip", "scored", "survived")])
    found = outcomes(parsed(Report(passed=True, score=1, mutation=mutation)))
    assert found == {"mutation score": "passed", "kills slip": "skipped"}


def test_hostile_text_stays_text_and_names_stay_unique(hostile):
    root = parsed(hostile[1])
    assert {node.tag for node in root.iter()} == {"testsuites", "testsuite", "testcase", "failure", "skipped"}
    assert "<script>alert(1)</script>]]>&amp;{{ 7 }}\\x00" in root.find(".//failure").text
    assert all(len(outcomes(suite)) == len(suite) for suite in root)
