"""Reads the names in a Canvas download, and tells them from names that only look like those.

Canvas writes `NAME[_LATE]_USER_ATTACHMENT_FILE`. A user id has one name, and an attachment id one file, which
the members of a group may share. NAME has no `_N_` inside, but a group's may end in `_N` and a FILE may start
with `N_`, so three numbers in a row can be read in two ways.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import log10
from statistics import median

from harness.base.errors import UsageError
from harness.grading.cohort.contents import rivals
from harness.grading.cohort.hand_in import some_of
from harness.grading.cohort.listing import ExportItem
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_test_name, original_stem

_NUMBER = r"[1-9][0-9]{0,19}"
_TAIL = re.compile(rf"(?P<attachment>{_NUMBER})_(?P<file>.+)|(?:text|link)\.html")
_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?(?P<name>anon)_(?P<user>[A-Za-z0-9]+)_(?:{_TAIL.pattern})")
_NAMED = re.compile(rf"(?P<name>.*?)(?P<late>_LATE|_late)?_(?P<user>{_NUMBER})_(?:{_TAIL.pattern})")
_DATE = re.compile(r"20[23][0-9](?:(?:0[1-9]|1[0-2])[0-3][0-9])?")
_SHORT_STAMP = re.compile(r"[23][0-9](?:0[1-9]|1[0-2])[0-3][0-9]_[0-2][0-9](?:[0-5][0-9]){1,2}")
_SMALL = 100  # people count groups and attempts below this, and a site in use has more files
_CHOOSE = (
    "If they were downloaded from Canvas, add `--platform canvas`. If each is a submission of its own, add "
    "`--platform folder`. To keep one student's files together, put them in a folder."
)


@dataclass(frozen=True, eq=False)
class CanvasName:
    """One way to read a file's name."""

    item: ExportItem
    name: str
    user: str
    attachment: int  # 0 for a text or a link, which is no upload
    file: str  # as the student called it
    late: bool = False
    anonymous: bool = False

    @property
    def owner(self) -> tuple[bool, str]:
        return self.anonymous, self.user


def readings(item: ExportItem) -> list[CanvasName]:
    """As a student's file, and then as that of a numbered group."""
    anonymous = _ANONYMOUS.fullmatch(item.name)
    if not item.file or item.file.escapes or not (match := anonymous or _NAMED.fullmatch(item.name)):
        return []
    attachment, file = int(match["attachment"] or 0), match["file"] or item.name
    one = CanvasName(
        item, match["name"], match["user"], attachment, file, bool(match["late"]), bool(anonymous)
    )
    if one.late or anonymous or not (tail := _TAIL.fullmatch(match["file"] or "")):
        return [one]
    name, number = f"{one.name}_{one.user}", int(tail["attachment"] or 0)
    return [one, CanvasName(item, name, str(attachment), number, tail["file"] or item.name)]


def canvas_names(
    items: Sequence[ExportItem], layout: SubmissionLayout, platform: str | None
) -> list[CanvasName]:
    """Those of the files that Canvas named. Without a `platform`, raises UsageError where that is unclear."""
    names, undecided = _chosen([found for item in items if (found := readings(item))], platform)
    if platform:
        return names
    # In a folder of mostly other names, these are more likely to be chance.
    believed = _believable(names, layout) if 2 * len(names) >= len(items) else []
    if len(clashing := _clashing(believed)) == len(believed):
        believed = []
    elif clashing:
        problem = "give one user id two names, or one attachment id two files, which Canvas never does"
        raise _unclear(clashing, problem)
    if undecided := [name for name in undecided if name in believed]:
        first = undecided[0]
        raise _unclear(
            undecided,
            f"can be read in two ways: the first may be from user {first.user}, or from user "
            f"{first.attachment} in the group {first.name}_{first.user}",
            "Add `--platform canvas` for the first reading, `--platform canvas-groups` for the second, or "
            "`--platform folder` if they are not from Canvas.",
        )
    if merged := _merged(believed, layout):
        raise _unclear(merged, "have one Canvas user id, but look like the work of several students")
    if split := _split(set(names) - set(believed), layout):
        raise _unclear(split, "look like tests, but the names do not show whose they are")
    return believed


def _unclear(names: Iterable[CanvasName], problem: str, fix: str = _CHOOSE) -> UsageError:
    return UsageError(f"The files {some_of(sorted(name.item.name for name in names))} {problem}. {fix}")


def _chosen(files: list[list[CanvasName]], platform: str | None) -> tuple[list[CanvasName], list[CanvasName]]:
    """A reading for each file, and those of them that are no likelier than the other."""
    refuted = _clashing([found[0] for found in files]), _clashing([found[-1] for found in files])
    known = [one for one, *other in files if not (other or one.anonymous or _is_odd(one)) and one.attachment]
    users, attachments = [log10(int(n.user)) for n in known], [log10(n.attachment) for n in known]
    usual = (median(users), median(attachments)) if known else None
    chosen, undecided = [], []
    for student, group in ((found[0], found[-1]) for found in files):
        if student is group:
            chosen.append(student)
        elif (student in refuted[0]) != (group in refuted[1]):
            chosen.append(group if student in refuted[0] else student)
        elif likelier := _likelier(student, group, usual):
            chosen.append(likelier)
        else:
            chosen.append(group if platform == "canvas-groups" else student)
            undecided.append(student)
    return chosen, undecided


def _likelier(student: CanvasName, group: CanvasName, usual: tuple[float, float] | None) -> CanvasName | None:
    """Going by the size of the ids. A site has more files than users."""
    is_counted = int(student.user) < _SMALL
    if not group.attachment:
        return group if is_counted else student
    if usual:
        near, far = (
            abs(log10(int(name.user)) - usual[0]) + abs(log10(name.attachment) - usual[1])
            for name in (student, group)
        )
        if abs(near - far) > 1:
            return student if near < far else group
    if group.attachment < _SMALL or (not is_counted and group.attachment < student.attachment):
        return student
    return group if is_counted and group.attachment > student.attachment else None


def _is_odd(name: CanvasName) -> bool:
    """Whether a person is likelier than Canvas to have written it."""
    if name.late or name.anonymous or not name.attachment:
        return False
    return name.attachment < _SMALL or _is_dated(name) or " " in name.name


def _is_dated(name: CanvasName) -> bool:
    starts_with_date = _DATE.fullmatch(name.user) and len(str(name.attachment)) <= min(len(name.user), 6)
    follows_year = _DATE.fullmatch(name.name.rpartition("_")[2]) and int(name.user) <= 31
    is_stamp = _SHORT_STAMP.fullmatch(f"{name.user}_{name.attachment}")
    return bool(starts_with_date or follows_year or is_stamp or _DATE.fullmatch(str(name.attachment)))


def _believable(names: list[CanvasName], layout: SubmissionLayout) -> list[CanvasName]:
    """An odd name passes among ordinary ones whose attachment ids are of its size."""
    owners = _grouped(names, lambda name: name.owner)
    if len(names) > 2 and len(owners) == 1 and len(names[0].user) <= 2:
        return []  # lab_1_1001_anna.py, lab_1_1002_ben.py
    ordinary = {name for name in names if not _is_odd(name)}
    for own in (own for own in owners if not (ordinary.issuperset(own) or any(map(_is_dated, own)))):
        # People do not number each of their files.
        if len({name.attachment for name in own}) > 1 and len(_modules(own, layout)) < 2:
            ordinary.update(own)
    sizes = {round(log10(name.attachment), 1) for name in ordinary if name.attachment}
    return [n for n in names if n in ordinary or any(abs(log10(n.attachment) - size) < 1 for size in sizes)]


def _clashing(names: list[CanvasName]) -> set[CanvasName]:
    """Those that one download cannot hold together."""
    owners = _grouped(names, lambda name: name.owner)
    uploads = _grouped((name for name in names if name.attachment), lambda name: name.attachment)
    clashes = [own for own in owners if len({name.name for name in own}) > 1]
    for same in (same for same in uploads if len(same) > 1):
        if len({name.file for name in same}) > 1 or len({_digest(name.item) for name in same}) > 1:
            clashes.append(same)
    return {name for clash in clashes for name in clash}


def _merged(names: list[CanvasName], layout: SubmissionLayout) -> list[CanvasName]:
    """A few students hand in two versions. If most do, or all have one name, the id is a course's."""
    owners = _grouped(names, lambda name: name.owner)
    is_one_name = len({name.name for name in names}) == 1 and not names[0].anonymous
    crowded = []
    for own in owners:
        # Many courses ask for a module and a notebook, or for two archives.
        kinds = _grouped(
            (n for n in own if is_one_name or code_suffix(n.file)), lambda n: code_suffix(n.file)
        )
        for modules in (_modules(kind, layout) for kind in kinds if len(kind) > 1):
            stems = {original_stem(name.file).lower() for name in modules}
            is_repeated = len({name.file for name in modules}) < len(modules)  # Canvas numbers a later upload
            if len(stems) > 1 or (is_repeated and len(owners) == 1):
                crowded.append(modules)
                break
    return [name for own in crowded for name in own] if is_one_name or 2 * len(crowded) > len(owners) else []


def _split(names: set[CanvasName], layout: SubmissionLayout) -> list[CanvasName]:
    """The tests that would be graded apart from their code, were each file taken by its whole name."""
    starts = {
        (n.name, n.user, n.attachment) for n in names if original_stem(n.file).lower() in layout.modules
    }
    tests = [name for name in names if code_suffix(name.file) and is_test_name(name.file)]
    return [name for name in tests if (name.name, name.user, name.attachment) not in starts]


def _modules(names: list[CanvasName], layout: SubmissionLayout) -> list[CanvasName]:
    """The most of them that hold one same part."""
    return [names[at] for at in rivals([replace(name.item, name=name.file) for name in names], layout)]


def _grouped(names: Iterable[CanvasName], key: Callable[[CanvasName], Hashable]) -> list[list[CanvasName]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return list(groups.values())


def _digest(item: ExportItem) -> bytes:
    digest = hashlib.sha256()
    with suppress(UsageError):  # its row will say that it is damaged
        for chunk in item.file.chunks() if item.file and not item.file.is_link else ():
            digest.update(chunk)
    return digest.digest()
