"""Splits a folder, or a Canvas, Moodle or Gradescope export, into one hand-in a student."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.base.errors import UsageError
from harness.grading.cohort.listing import ExportItem, children
from harness.grading.cohort.submitters import METADATA_FILE, Submitter, gradescope_submitters
from harness.grading.intake import limits
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import is_test_name, original_stem, printable

_NUMBER = r"[1-9][0-9]*"
_CANVAS_FILE = rf"(?:{_NUMBER}_(?P<file>.+)|(?:text|link)\.html)"
_CANVAS = (
    re.compile(rf"(?P<late>LATE_)?(?P<name>anon)_(?P<id>[A-Za-z0-9]+)_{_CANVAS_FILE}"),
    re.compile(rf"(?P<name>.*?)(?P<late>_LATE|_late)?_(?P<id>{_NUMBER})_{_CANVAS_FILE}"),
)
_MOODLE = re.compile(r"(?P<name>.*?)_(?P<id>[0-9]+)_assignsubmission_(?:file|onlinetext)(?:_(?P<file>.*))?")
_GRADESCOPE = re.compile(r"submission_[0-9]+")
_REMARKS = ("readme", "readme.txt", "readme.md", ".csv", ".xlsx")  # an instructor's, beside the class
_PROJECT_PARTS = {"tests", "test", "src", "python", "pyproject.toml"}


@dataclass
class HandIn:
    """One submission. A group's has several submitters."""

    name: str  # unique in the class
    platform: str = ""
    submitters: list[Submitter] = field(default_factory=list)
    late: bool = False
    items: list[ExportItem] = field(default_factory=list)


@contextmanager
def open_export(
    path: Path, layout: SubmissionLayout, skipped: Collection[Path] = ()
) -> Iterator[list[HandIn]]:
    """The hand-ins by name, readable until the block ends. `skipped` paths are no one's work."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a folder of submissions, or an export's zip.")
    top = ExportItem.on_disk(path)
    if not top.is_container:
        raise UsageError(f"{path} is not a folder or a zip. For one submission, use `harness grade`.")
    with ExitStack() as stack:
        items = _class_level(children(top, stack, skipped), layout, stack, skipped)
        if not (hand_ins := _hand_ins(items)):
            raise UsageError(
                f"{path} holds no submissions. Name the folder or zip that has one for each student."
            )
        yield hand_ins


def _class_level(
    items: list[ExportItem], layout: SubmissionLayout, stack: ExitStack, skipped: Collection[Path]
) -> list[ExportItem]:
    """Looks through wrapping folders and zips, but not into the work of a class of one."""
    level = items
    with suppress(UsageError):  # then the wrapper is one student's archive, and their row gives the cause
        for _ in range(2 * limits.NESTING):
            if any(map(_is_from_platform, level)):
                return level
            work = [item for item in level if not item.name.lower().endswith(_REMARKS)]
            if len(work) != 1 or not work[0].is_container:
                break
            level = children(work[0], stack, skipped)
    is_one_project = any(
        item.name in (*_PROJECT_PARTS, layout.engine)
        or (item.file and (original_stem(item.name).lower() == layout.module or is_test_name(item.name)))
        for item in level
    )
    if level is not items and is_one_project and _holders(level, layout, stack, skipped) > 1:
        return level  # a class, with someone's folder that is called `test`
    return level if len(level) > 1 and not is_one_project else items


def _holders(
    level: list[ExportItem], layout: SubmissionLayout, stack: ExitStack, skipped: Collection[Path]
) -> int:
    """How many folders, other than a project's usual ones, have the module at their top."""
    usual = (*_PROJECT_PARTS, layout.engine)
    folders = [item for item in level if item.file is None and item.name not in usual]
    return sum(layout.file_name in (c.name for c in children(each, stack, skipped)) for each in folders)


def _is_from_platform(item: ExportItem) -> bool:
    return item.name == METADATA_FILE or bool(_identify(item).platform)


def _identify(item: ExportItem) -> HandIn:
    """Whose the item is, going by its name, with the item under the name that the student gave it."""
    if item.file and item.file.escapes:
        return HandIn(item.name, items=[item])
    if item.file is None and _GRADESCOPE.fullmatch(item.name):
        return HandIn(item.name, "gradescope", items=[item])
    patterns = [("moodle", _MOODLE), *(("canvas", pattern) for pattern in _CANVAS if item.file)]
    for platform, pattern in patterns:
        if match := pattern.fullmatch(item.name):
            own_name = match["file"] if match["file"] not in (None, "", ".", "..") else item.name
            return HandIn(
                f"{match['name']}_{match['id']}",
                platform,
                [Submitter(match["name"], match["id"])],
                bool(match.groupdict().get("late")),
                [replace(item, name=own_name)],
            )
    return HandIn(item.name, items=[item])


def _hand_ins(items: list[ExportItem]) -> list[HandIn]:
    found: dict[tuple[str, str], HandIn] = {}
    groups: dict[str, list[Submitter]] = {}
    identified = [_identify(item) for item in items]
    # Names such as lab_1_1001_anna.py fit Canvas's pattern, but its user ids are never this short and shared.
    owners = {each.submitters[0].platform_id for each in identified if each.platform == "canvas"}
    is_numbered_lab = len(items) > 2 and len(owners) == 1 and len(min(owners)) <= 2
    for item, new in zip(items, identified, strict=True):
        if item.name == METADATA_FILE and item.file and not item.file.is_link:
            groups = gradescope_submitters(item.file)
            continue
        if is_numbered_lab and new.platform == "canvas":
            new = HandIn(item.name, items=[item])
        key = new.platform, new.submitters[0].platform_id if new.submitters else new.name
        if (known := found.setdefault(key, new)) is not new:
            known.items += new.items
            known.late |= new.late
    for name, submitters in groups.items():
        known = found.get(("", name)) or found.setdefault(("gradescope", name), HandIn(name, "gradescope"))
        known.submitters = submitters
    hand_ins = sorted(found.values(), key=lambda hand_in: (hand_in.name, hand_in.platform))
    taken: set[str] = set()
    for hand_in in hand_ins:
        hand_in.name = printable(hand_in.name)
        while hand_in.name in taken:
            hand_in.name += "~"
        taken.add(hand_in.name)
    return hand_ins
