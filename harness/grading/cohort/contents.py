"""A glance at what an entry of an export holds, for when its name does not say what it is."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from harness.base.errors import UsageError
from harness.grading.cohort.listing import ExportItem
from harness.grading.intake import limits
from harness.grading.intake.archives import ArchiveMember, has_archive_name
from harness.grading.intake.collect import walk
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_junk, is_test_name, original_stem


def holds_work(item: ExportItem, layout: SubmissionLayout) -> bool:
    """Whether it is, or has in it, a graded module or an archive that may have one."""
    return any(_found_in(item, layout))


def targets_in(item: ExportItem, layout: SubmissionLayout) -> set[str]:
    held: set[str] = set()
    for found in _found_in(item, layout):
        if (held := held | found).issuperset(layout.targets):
            break
    return held


def rivals(items: Sequence[ExportItem], layout: SubmissionLayout) -> list[int]:
    """The places of the most entries that hold one same part. One student's files hold each part once."""
    held = [targets_in(item, layout) for item in items]
    return max(([at for at, own in enumerate(held) if name in own] for name in layout.targets), key=len)


def _found_in(item: ExportItem, layout: SubmissionLayout) -> Iterator[set[str]]:
    """The targets, a file at a time."""
    if item.file:
        yield set(layout.targets) if has_archive_name(item.name) else _in_file(item.name, item.file, layout)
        return
    with suppress(UsageError):
        for member in walk(item.folder, []) if item.folder else item.members:
            path = member.path
            if member.is_folder or any(map(is_junk, path.parts)):
                continue
            is_packed = len(path.parts) == 1 and has_archive_name(path.name)
            yield set(layout.targets) if is_packed else _in_file(path.name, member, layout)


def imports(item: ExportItem, module: str) -> bool:
    text = _text(item.file) if item.file else ""
    return bool(re.search(rf"\b(?:from|import) +\.?{re.escape(module)}\b", text))


def _in_file(name: str, file: ArchiveMember, layout: SubmissionLayout) -> set[str]:
    if not code_suffix(name) or is_test_name(name):
        return set()
    homes = zip(layout.targets, layout.modules, strict=True)
    by_name = {target for target, module in homes if original_stem(name).lower() == module}
    return by_name or layout.shown_in(_text(file))


def _text(file: ArchiveMember) -> str:
    with suppress(UsageError):  # its row will say that it is damaged
        if not file.is_link and file.size <= limits.NOTEBOOK_BYTES:
            return file.read().decode("latin-1").replace("\0", "")  # only ASCII is sought, in UTF-16 too
    return ""
