"""Puts the grades of an assignment's parts into one report."""

import hashlib
from collections.abc import Mapping

from harness.grading.code.grading import PartGrade
from harness.grading.part import Part
from harness.reports.model import Cause, CheckResult, CodeResult, PartResult, Pitfall
from harness.reports.report import Report


def add_parts(report: Report, grades: Mapping[Part, PartGrade]) -> None:
    """A part of weight 0 is shown, and counts for nothing."""
    several = len(grades) > 1
    causes = []
    for part, grade in grades.items():
        code, findings = grade.code, grade.findings
        items: list[CheckResult | Pitfall | Cause] = [*findings.checks, *findings.diagnosis, *code.causes]
        for item in items if several else ():
            item.part = part.name
        report.checks += findings.checks
        report.diagnosis += findings.diagnosis
        causes += code.causes
        report.notes += [] if several else grade.notes
        waived = part.family.waived_by(part.spec)
        report.waived += [name for name in waived if name not in report.waived]
        report.parts.append(
            PartResult(
                part.name,
                code.score,
                code.passed,
                part.weight,
                part.family.name,
                diagnosis=[pitfall.id for pitfall in findings.diagnosis],
                notes=grade.notes if several else [],
                waived=waived,
                stand_ins=grade.stand_ins,
            )
        )
    counted = [part for part in report.parts if part.weight]
    score = sum(part.weight * part.score for part in counted) / sum(part.weight for part in counted)
    report.code = CodeResult(round(score, 4), all(part.passed for part in counted), code.scoring, causes)
    report.fingerprint = joined([grade.findings.fingerprint for grade in grades.values()])


def joined(hashes: list[str]) -> str:
    """One short hash for several, and empty if they all are."""
    if len(hashes) == 1 or not any(hashes):
        return hashes[0]
    return hashlib.sha256(ascii(hashes).encode()).hexdigest()[:12]
