"""Splits a folder, or a Canvas, Moodle or Gradescope export, into one hand-in a student."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError
from harness.grading.cohort.class_level import ClassFinder
from harness.grading.cohort.hand_in import HandIn, some_of
from harness.grading.cohort.listing import ExportItem
from harness.grading.cohort.platforms import hand_ins_of
from harness.grading.intake.layout import SubmissionLayout


@dataclass(frozen=True)
class Export:
    """Each entry of the input is in a hand-in, or is left out."""

    hand_ins: list[HandIn]  # by name
    left_out: dict[str, str]  # the reason, by path
    notices: list[str]


@contextmanager
def open_export(
    path: Path, layout: SubmissionLayout, skipped: Collection[Path] = (), platform: str | None = None
) -> Iterator[Export]:
    """Its files are readable until the block ends. `skipped` paths are no one's work."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a folder of submissions, or an export's zip.")
    top = ExportItem.on_disk(path)
    if not top.is_container:
        raise UsageError(f"{path} is not a folder or a zip. For one submission, use `harness grade`.")
    with ExitStack() as stack:
        level = ClassFinder(layout, skipped, platform).find(top, stack)
        notices: list[str] = []
        if not level.items or not (hand_ins := hand_ins_of(level.items, layout, platform, notices)):
            only = f", only {some_of(level.left_out)}" if level.left_out else ""
            raise UsageError(
                f"{path} holds no submissions{only}. Name the folder or zip that has one for each student."
            )
        yield Export(hand_ins, level.left_out, notices)
