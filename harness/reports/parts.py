"""Splits a report by the parts of its assignment, so that each is shown as a report of one part is."""

from msgspec.structs import replace

from harness.reports.model import PartResult, ReportData


def by_part(report: ReportData) -> list[tuple[PartResult | None, ReportData]]:
    """Unless it has several parts, the report itself, with no part. The checks are not copies."""
    if len(report.parts) < 2 or not report.code:
        return [(None, report)]
    views: list[tuple[PartResult | None, ReportData]] = []
    for part in report.parts:
        causes = [cause for cause in report.code.causes if cause.part == part.name]
        view = replace(
            report,
            code=replace(report.code, score=part.score, passed=part.passed, causes=causes),
            checks=[check for check in report.checks if check.part == part.name],
            diagnosis=[pitfall for pitfall in report.diagnosis if pitfall.part == part.name],
            family=part.family,
            waived=part.waived,
            notes=part.notes,
            parts=[],
            mutation=None,
        )
        views.append((part, view))
    return views
