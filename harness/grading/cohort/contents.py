"""A glance at what an entry of an export holds, for when its name does not say what it is."""

import re
from contextlib import suppress

from harness.base.errors import UsageError
from harness.grading.cohort.listing import ExportItem
from harness.grading.intake import limits
from harness.grading.intake.archives import ArchiveMember, has_archive_name
from harness.grading.intake.collect import walk
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_junk, is_test_name, original_stem


def holds_work(item: ExportItem, layout: SubmissionLayout) -> bool:
    """Whether it is, or has in it, the graded module or an archive that may have that."""
    if item.file:
        return has_archive_name(item.name) or _is_module(item.name, item.file, layout)
    with suppress(UsageError):
        for member in walk(item.folder, []) if item.folder else item.members:
            path = member.path
            if member.is_folder or any(map(is_junk, path.parts)):
                continue
            if _is_module(path.name, member, layout) or (
                len(path.parts) == 1 and has_archive_name(path.name)
            ):
                return True
    return False


def imports(item: ExportItem, module: str) -> bool:
    text = _text(item.file) if item.file else ""
    return bool(re.search(rf"\b(?:from|import) +\.?{re.escape(module)}\b", text))


def _is_module(name: str, file: ArchiveMember, layout: SubmissionLayout) -> bool:
    if not code_suffix(name) or is_test_name(name):
        return False
    return original_stem(name).lower() == layout.module or f"class {layout.class_name}" in _text(file)


def _text(file: ArchiveMember) -> str:
    with suppress(UsageError):  # its row will say that it is damaged
        if not file.is_link and file.size <= limits.NOTEBOOK_BYTES:
            return file.read().decode("latin-1").replace("\0", "")  # only ASCII is sought, in UTF-16 too
    return ""
