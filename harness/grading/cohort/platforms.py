"""Says whose each entry of a class is, by the naming rules of Canvas, Moodle and Gradescope."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from harness.base.errors import UsageError
from harness.grading.cohort.canvas_names import CanvasName, canvas_names, readings
from harness.grading.cohort.contents import holds_work, imports, targets_in
from harness.grading.cohort.hand_in import HandIn, some_of
from harness.grading.cohort.listing import ExportItem
from harness.grading.cohort.submitters import METADATA_FILE, Submitter, gradescope_submitters
from harness.grading.intake.archives import has_archive_name
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import before_upload, code_suffix, is_test_name, original_stem, printable

# The team of those who are in no group has no id.
_MOODLE = re.compile(r"(?P<name>.*?)(?:_(?P<id>[0-9]+))?_assignsubmission_[a-z0-9]+(?:_(?P<file>.*))?")
_GRADESCOPE = re.compile(r"submission_[0-9]+")
_SHAPES = {
    "canvas": "NAME_USERID_FILEID_FILE",
    "moodle": "NAME_ID_assignsubmission_file",
    "gradescope": "submission_ID",
}
ANONYMOUS = (
    "Canvas hides who handed in anonymous work, so canvas.csv has no ID for it. Post the assignment's grades "
    "and download it again, or type the points into SpeedGrader."
)


def platform_of(item: ExportItem, chosen: str | None = None) -> str:
    """The platform that may have given the item its name, if any. With one `chosen`, no other can have."""
    if item.file and item.file.escapes:
        return ""
    fits = {
        "gradescope": item.name == METADATA_FILE if item.file else _GRADESCOPE.fullmatch(item.name),
        "moodle": _MOODLE.fullmatch(item.name),
        "canvas": readings(item),
    }
    return next((name for name, fit in fits.items() if fit and (chosen or name).startswith(name)), "")


def hand_ins_of(
    items: Sequence[ExportItem], layout: SubmissionLayout, chosen: str | None, notices: list[str]
) -> list[HandIn]:
    """Every item is in one of them, Gradescope's list of students aside. `notices` is added to."""
    by_platform: dict[str, list[ExportItem]] = {name: [] for name in ("", *_SHAPES)}
    for item in items:
        by_platform[platform_of(item, chosen)].append(item)
    if (wanted := (chosen or "").partition("-")[0]) in _SHAPES and not by_platform[wanted]:
        raise UsageError(
            f"With `--platform {chosen}`, names look like {_SHAPES[wanted]}, but these do not: "
            f"{some_of(item.name for item in items)}. Leave the option out."
        )
    canvas = (
        canvas_names([*by_platform["canvas"], *by_platform[""]], layout, chosen)
        if by_platform["canvas"]
        else []
    )
    taken = {id(name.item) for name in canvas}
    if lookalikes := [item for item in by_platform["canvas"] if id(item) not in taken]:
        notices.append(
            f"{some_of(item.name for item in lookalikes)}: the numbers do not look like Canvas's, so they "
            "were not taken for user ids. If they are, add `--platform canvas`."
        )
    notices += [ANONYMOUS] * any(name.anonymous for name in canvas)
    found: dict[Hashable, HandIn] = {}
    plain = _plain([*by_platform[""], *lookalikes], layout)
    for key, new in (*plain, *_canvas(canvas), *_moodle(by_platform["moodle"])):
        if (known := found.setdefault((new.platform, key), new)) is not new:
            known.items += new.items
            known.late |= new.late
    _add_gradescope(by_platform["gradescope"], found)
    return _named_apart(sorted(found.values(), key=lambda hand_in: (hand_in.name, hand_in.platform)))


def _canvas(names: list[CanvasName]) -> Iterator[tuple[Hashable, HandIn]]:
    first_names = Counter((name.owner, before_upload(name.file)) for name in names)
    for name in names:
        items = [_renamed(name.item, name.file)]
        # A test opens its data by the name that it had before it was uploaded again.
        first = before_upload(name.file)
        is_data = not (code_suffix(first) or has_archive_name(first))
        if is_data and first != name.file and first_names[name.owner, first] == 1:
            items.append(_renamed(name.item, first))
        who = [Submitter(name.name, name.user)]
        yield name.owner, HandIn(f"{name.name}_{name.user}", "canvas", who, name.late, items, name.anonymous)


def _moodle(items: list[ExportItem]) -> Iterator[tuple[Hashable, HandIn]]:
    for item in items:
        match = _MOODLE.fullmatch(item.name)
        assert match
        # The id alone is not enough: a group's may equal a participant's.
        who = Submitter(match["name"], match["id"] or "")
        name = f"{who.name}_{who.platform_id}" if who.platform_id else who.name
        yield who, HandIn(name or item.name, "moodle", [who], items=[_renamed(item, match["file"] or "")])


def _add_gradescope(items: list[ExportItem], found: dict[Hashable, HandIn]) -> None:
    for item in (item for item in items if item.file is None):
        found["gradescope", item.name] = HandIn(item.name, "gradescope", items=[item])
    for file in (item.file for item in items if item.file and not item.file.is_link):
        for name, submitters in gradescope_submitters(file).items():
            known = found.get(("", name)) or found.setdefault(
                ("gradescope", name), HandIn(name, "gradescope")
            )
            known.submitters = submitters


def _plain(items: list[ExportItem], layout: SubmissionLayout) -> Iterator[tuple[Hashable, HandIn]]:
    """Each is a submission, but for the tests and helpers that go with a file such as `anna_additive.py`."""
    code = [item for item in items if item.file and code_suffix(item.name) and not item.file.escapes]
    companions = {id(item): list(_companions(item, code, layout)) for item in code}
    joined = {id(other) for own in companions.values() for other, _ in own}
    for item in (item for item in items if id(item) not in joined):
        own = [_renamed(other, name) for other, name in companions.get(id(item), ())]
        shown = _renamed(item, item.name.lstrip(".")) if item.file and not item.file.escapes else item
        yield item.name, HandIn(item.name, items=[shown, *own])


def _companions(
    item: ExportItem, code: list[ExportItem], layout: SubmissionLayout
) -> Iterator[tuple[ExportItem, str]]:
    """Each with the name that it goes by."""
    modules = "|".join(map(re.escape, layout.modules))
    match = re.fullmatch(rf"(.+?[-_ ])({modules})", original_stem(item.name), re.IGNORECASE)
    if not match or re.search(r"(?:\b|_)tests?[-_]$", match[1], re.IGNORECASE):
        return
    others = [
        (other, other.name.removeprefix(match[1]))
        for other in code
        if other.name.startswith(match[1]) and other is not item
    ]
    # Where another module starts alike, the start may be the assignment's name and not a student's.
    module, own = match[2].lower(), targets_in(_renamed(item, item.name.removeprefix(match[1])), layout)
    is_shared = any(own & targets_in(_renamed(other, name), layout) for other, name in others)
    stems = [original_stem(name).lower() for _, name in others]
    if any(earlier in stems for earlier in layout.modules[: layout.modules.index(module)]):
        return  # it goes with that file
    parts = [
        other for (other, _), stem in zip(others, stems, strict=True) if stem in {*layout.modules} - {module}
    ]
    for other, name in others:
        stem = original_stem(name)
        is_test = is_test_name(name) or stem in ("tests", "conftest")
        is_own = not is_shared or stem.lower() in (f"test_{module}", f"{module}_test")
        is_imported = any(imports(importer, stem) for importer in (item, *parts))
        is_helper = is_imported and not holds_work(_renamed(other, name), layout)
        if is_helper or other in parts or (is_test and is_own):
            yield other, name


def _renamed(item: ExportItem, name: str) -> ExportItem:
    return item if name in ("", ".", "..") else replace(item, name=name)


def _named_apart(hand_ins: list[HandIn]) -> list[HandIn]:
    taken: set[str] = set()
    for hand_in in hand_ins:
        hand_in.name = printable(hand_in.name)
        while hand_in.name in taken:
            hand_in.name += "~"
        taken.add(hand_in.name)
    return hand_ins
