"""The wording that every rendering of a report shares."""

import unicodedata

import numpy as np

from harness.reports.model import (
    UNCOUNTED,
    CheckResult,
    Example,
    Grid,
    Location,
    MutantResult,
    MutationResult,
    Number,
    ReportData,
)


def plain(text: str) -> str:
    """Other people's text, with whatever could steer a terminal or break a file made visible."""
    return "".join(
        ascii(char)[1:-1] if char != "\n" and unicodedata.category(char) in ("Cc", "Cf", "Cs", "Cn") else char
        for char in text
    )


def sentence(text: str) -> str:
    """A name from the code keeps its case."""
    starts_with_name = not text.partition(" ")[0].rstrip(",").isalpha()
    text = text if starts_with_name else text[:1].upper() + text[1:]
    return text if text.endswith((".", "?", "!")) else text + "."


def number(value: Number, digits: int = 4) -> str:
    return value if isinstance(value, str) else f"{value:.{digits}g}"


def grid_text(grid: Grid, digits: int = 4) -> str:
    cells = [str(bool(value)) if grid.boolean else number(value, digits) for value in grid.values]
    if len(cells) < np.prod(grid.shape):
        return f"shape {grid.shape}, starting {', '.join(cells[:8])}, ..."
    return str(np.array(cells, object).reshape(grid.shape).tolist()).replace("'", "")


def digits_to_tell_apart(expected: Grid | None, got: Grid | None) -> int:
    if not expected or not got:
        return 4
    return next((n for n in range(4, 10) if grid_text(expected, n) != grid_text(got, n)), 4)


def place(location: Location) -> str:
    return f"{location.file}, line {location.line}" + (f": {location.code}" if location.code else "")


def has_own_cause(check: CheckResult) -> bool:
    return check.status in ("failed", "crashed", "timeout", "hazard") and not check.blocked_by


def input_heading(example: Example) -> str:
    """Where the sizes are the whole input, they stand in place of the arrays."""
    settings = ", ".join(f"{name}={value}" for name, value in (example.sizes | example.settings).items())
    if not example.inputs:
        return f"It fails with {settings}." if settings else ""
    return f"Smallest failing input ({settings}):" if settings else "Smallest failing input:"


def mutant_name(mutant: MutantResult) -> str:
    """A generated mutant's id is a hash, which tells a reader nothing."""
    return f'"{mutant.title}"' if mutant.generated and mutant.title else mutant.id


def review_notice(report: ReportData) -> str:
    if not report.review:
        return ""
    return f"This score needs review, since the grader may be to blame. {sentence(report.review)}"


def topic(report: ReportData) -> str:
    """What was judged, and in which framework."""
    what = f"{len(report.parts)} parts" if len(report.parts) > 1 else report.family
    return f"{what}, {report.flavour}"


def tally(report: ReportData) -> str:
    counted = [check.status for check in report.checks if check.status not in UNCOUNTED]
    return f"{counted.count('passed')} of {len(counted)} checks passed"


def waived_notice(report: ReportData) -> str:
    return f"Waived: {', '.join(report.waived)}." if report.waived else ""


def precision_notice(report: ReportData) -> str:
    figures = [
        f"{each.outputs:g} in {each.dtype}" + (f" (gradients {each.gradients:g})" if each.gradients else "")
        for each in report.precision
        if each.outputs
    ]
    return f"Error at real sizes, as a multiple of a right kernel's: {', '.join(figures)}." if figures else ""


def verdict(report: ReportData) -> str:
    return "PASSED" if report.passed else "FAILED"


def basis(report: ReportData) -> str:
    """Follows the verdict."""
    return " on laws only" if report.laws_only else ""


def mutation_summary(mutation: MutationResult) -> str:
    needed = f"passing takes {mutation.threshold:.0%}, and every required one"
    return f"{mutation.killed} of {mutation.counted} mutants killed; {needed}"


def protection_notice(report: ReportData) -> str:
    if missing := ", ".join(name for name, holds in report.protections.items() if not holds):
        return f"The code was not confined ({missing}): on this system the limits contain accidents only."
    return ""
