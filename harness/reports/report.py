"""The report that commands and the Python API give."""

from harness.reports.model import ReportData
from harness.reports.text import report_text


class Report(ReportData, kw_only=True):
    """The result of a grade, a fuzz run, a scan or a replay. `str()` gives the terminal's text."""

    def __str__(self) -> str:
        return report_text(self)
