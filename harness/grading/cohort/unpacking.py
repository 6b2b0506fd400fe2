"""Puts one student's files where `harness grade` would find them, away from everyone else's."""

from dataclasses import replace
from pathlib import Path

from harness.grading.cohort.hand_in import HandIn
from harness.grading.intake import limits
from harness.grading.intake.archives import ArchiveMember, refusal
from harness.grading.intake.collect import checked, walk
from harness.grading.intake.submission import saving


def unpack(hand_in: HandIn, folder: Path) -> Path:
    """The path to grade, in the new `folder` if it needs a copy. Raises UsageError for refused work."""
    items = hand_in.items
    if len(items) == 1 and items[0].folder:
        return items[0].folder
    members: list[ArchiveMember] = []
    for item in items:
        if item.file:
            members.append(replace(item.file, name=item.name))
        else:
            members.extend(walk(item.folder, []) if item.folder else item.members)
    members = checked(hand_in.name, [member for member in members if not member.is_folder])
    if sum(member.size for member in members) > limits.UNPACKED_BYTES:
        raise refusal(hand_in.name, f"it is larger than {limits.UNPACKED_BYTES // limits.MB} MB")
    if len(members) > limits.FILES:
        raise refusal(hand_in.name, f"it holds more than {limits.FILES:,} files")
    with saving(hand_in.name, hand_in.name):
        folder.mkdir(parents=True)
    for member in members:
        _copy(member, folder / member.path, hand_in.name)
    is_lone = len(items) == len(members) == 1 and items[0].file
    return folder / members[0].path if is_lone else folder


def _copy(member: ArchiveMember, wanted: Path, owner: str) -> None:
    target, copies = wanted, 0
    with saving(owner, member.name):
        while target.exists():  # the same name, uploaded twice
            copies += 1
            target = wanted.with_stem(f"{wanted.stem} ({copies})")
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            for chunk in member.chunks():
                copy.write(chunk)
