"""Says whether an attention implementation is right and, if not, why. All that is public is named here."""

from importlib import import_module
from typing import TYPE_CHECKING

from harness.base.installation import VERSION

if TYPE_CHECKING:
    from harness.api import as_test, fuzz, grade, replay, scan, scan_test
    from harness.base.errors import HarnessError, UsageError
    from harness.reports.json_file import read_report
    from harness.reports.report import Report

__version__ = VERSION
__all__ = [
    "HarnessError",
    "Report",
    "UsageError",
    "as_test",
    "fuzz",
    "grade",
    "read_report",
    "replay",
    "scan",
    "scan_test",
]

_HOMES = {
    "HarnessError": "base.errors",
    "UsageError": "base.errors",
    "Report": "reports.report",
    "read_report": "reports.json_file",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imported on first use: every worker and every command imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
