"""A report as JSON."""

import os
from pathlib import Path

import msgspec

from harness.base.errors import UsageError, too_deep
from harness.base.text import read_text
from harness.reports.model import SCHEMA
from harness.reports.report import Report

MAX_BYTES = 50_000_000


def report_json(report: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(report), indent=1).decode() + "\n"


def read_report(path: str | os.PathLike[str]) -> Report:
    try:
        report = msgspec.json.decode(read_text(Path(path), MAX_BYTES), type=Report)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a report: {error}.") from None
    except RecursionError:
        raise too_deep(path) from None
    if report.schema > SCHEMA:
        raise UsageError(f"{path} has schema {report.schema}, which is newer than this release. Upgrade it.")
    return report
