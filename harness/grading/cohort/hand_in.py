"""One student's, or one group's, part of an export."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.grading.cohort.listing import ExportItem
from harness.grading.cohort.submitters import Submitter
from harness.grading.intake.names import printable

_NAMED = 4


@dataclass
class HandIn:
    """One submission. A group's has several submitters."""

    name: str  # unique in the class
    platform: str = ""
    submitters: list[Submitter] = field(default_factory=list)
    late: bool = False
    items: list[ExportItem] = field(default_factory=list)
    anonymous: bool = False  # its id is made up for the assignment, and is no user's


def some_of(names: Iterable[str]) -> str:
    """The first few, for a message."""
    shown = [printable(name) for name in names]
    return ", ".join(shown[:_NAMED]) + (f" and {len(shown) - _NAMED} more" if len(shown) > _NAMED else "")
