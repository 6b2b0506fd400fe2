"""Decides which file of a submission holds each part of an assignment."""

from dataclasses import replace
from os.path import commonpath
from pathlib import PurePosixPath

from harness.grading.intake.definitions import is_stub, makes, takes
from harness.grading.intake.entry import distinct, is_build_copy, listed
from harness.grading.intake.imports import defines, imported_files, imports_of
from harness.grading.intake.names import is_test_name, plain_stem
from harness.grading.intake.part_layout import PartLayout, PartTarget, folder_above, import_path, module_name
from harness.grading.intake.tree import FileTree

_ASSIGNMENT_FILE = "assignment.toml"
Holders = dict[PartTarget, list[PurePosixPath]]  # more than one, where it cannot be told


def set_aside_course_files(tree: FileTree, layout: PartLayout) -> None:
    """Drops the students' copy of the assignment, and marks each supplied file that is unchanged."""
    for folder in [path.parent for path in tree.files if path.name == _ASSIGNMENT_FILE]:
        outside = [path for path in tree.sources() if not path.is_relative_to(folder)]
        if any(_could_hold(tree, path, layout) for path in outside):
            tree.files = {path: file for path, file in tree.files.items() if not path.is_relative_to(folder)}
    supplied = {(plain_stem(path.name), data) for path, data in layout.supplied.items() if data}
    for path, file in tree.files.items():
        if (plain_stem(path.name), file.data) in supplied:
            tree.files[path] = replace(file, is_supplied=True)


def find_holders(tree: FileTree, layout: PartLayout, named: PurePosixPath | None) -> Holders:
    """`named` is the file that was handed in alone."""
    holders = {target: _candidates(tree, target, layout, named) for target in layout.parts}
    if named and not any(holders.values()):
        return {target: [named] for target in holders}
    # Where its file is known by the other parts in it, the worker says best what is wrong.
    beside = {target.file: found for target, found in holders.items() if len(found) == 1}
    return {target: found or beside.get(target.file, []) for target, found in holders.items()}


def why_not_found(tree: FileTree, found: list[PurePosixPath], layout: PartLayout) -> str:
    if found:
        names = listed([tree.files[path].shown for path in found])
        return (
            f"{len(found)} different files define {layout.class_name}: {names}. Keep one and remove the rest."
        )
    held = listed(
        sorted({file.shown for file in tree.files.values() if not file.is_supplied} | tree.passed_over)
    )
    context = listed(tree.left_out, "; ") or (
        f"the submission holds {held}" if held else "the submission is empty"
    )
    return (
        f"There is no {layout.file} and no file that defines {layout.class_name}: {context}. "
        f"Hand in {layout.file}."
    )


def is_named_as(path: PurePosixPath, file: PurePosixPath) -> bool:
    """Whether it has the name of that file of the solution, but for case and a platform's marks."""
    stem = plain_stem(path.name)
    return (path.parent.name.lower() if stem == "__init__" else stem) == module_name(file).lower()


def _could_hold(tree: FileTree, path: PurePosixPath, layout: PartLayout) -> bool:
    return any(is_named_as(path, file) or makes(tree.files[path].text, name) for file, name in layout.parts)


def _candidates(
    tree: FileTree, target: PartTarget, layout: PartLayout, named: PurePosixPath | None
) -> list[PurePosixPath]:
    files, name = tree.files, target.name
    own = [path for path in tree.sources() if not (files[path].is_supplied or is_build_copy(tree, path))]
    by_name = [path for path in own if is_named_as(path, target.file)]
    elsewhere = [path for path in own if path not in by_name and (path == named or not is_for_tests(path))]
    making = [path for path in (*by_name, *elsewhere) if makes(files[path].text, name)]
    stubs = [path for path in making if is_stub(files[path].text, name)]
    if named in making:
        return [named]
    if named in own and named not in by_name and name in files[named].text and takes(files[named].text, name):
        by_name = by_name or [named]
    filled = [path for path in making if path not in stubs]
    found = (
        [path for path in by_name if path in filled or _passes_on(tree, path, name, making, by_name)]
        # A script may use the name for a result.
        or [path for path in filled if defines(files[path].text, name)]
        or filled
    )
    if not found:
        return _in_order(tree, stubs or by_name, target)[:1]
    found = distinct(tree, _in_order(tree, [named] if named in found else found, target))
    chosen = _settled(tree, found, target, layout)
    if len(chosen) == 1 and target == layout.target:
        reasons = dict.fromkeys(found, f"{files[chosen[0]].shown} is the file that the assignment asks for")
        reasons |= dict.fromkeys(stubs, "it is not filled in")
        tree.notes += [
            f"did not grade {name} in {files[path].shown}: {why}"
            for path, why in reasons.items()
            if path != chosen[0]
        ]
    return chosen


def _passes_on(
    tree: FileTree, path: PurePosixPath, name: str, making: list[PurePosixPath], by_name: list[PurePosixPath]
) -> bool:
    """Whether the file imports the name, and not from one that is itself named as the solution's is."""
    if path in making or not takes(text := tree.files[path].text, name):
        return False
    folders = [*path.parents, *(above for each in making for above in each.parents)]
    sources = set(making).intersection(imported_files([path], folders, tree.source).files)
    is_by_name = any(found.bound == name for found in imports_of(text))
    return sources.isdisjoint(by_name) and (is_by_name or bool(sources) or not making)


def is_for_tests(path: PurePosixPath) -> bool:
    """A test's own version of the code is not the student's answer."""
    in_folder = path.parent.name in ("test", "tests") and len(path.parts) > 1
    return in_folder or is_test_name(path.name) or plain_stem(path.name) in ("conftest", "tests")


def _in_order(tree: FileTree, paths: list[PurePosixPath], target: PartTarget) -> list[PurePosixPath]:
    def rank(path: PurePosixPath) -> tuple[bool, bool, bool, int]:
        is_in_place = folder_above(path, import_path(target.file)) is not None
        return (
            not is_in_place,
            tree.files[path].has_cells,
            not is_named_as(path, target.file),
            len(path.parts),
        )

    return sorted(paths, key=rank)


def _settled(
    tree: FileTree, found: list[PurePosixPath], target: PartTarget, layout: PartLayout
) -> list[PurePosixPath]:
    """Between different files, the one in the solution's place, unless another beside it may be newer."""
    if len(found) < 2:
        return found
    names = [name for file, name in layout.parts if file == target.file]
    texts = {path: tree.files[path].text for path in found}
    filled = {path: {n for n in names if not is_stub(text, n)} for path, text in texts.items()}
    found = [path for path in found if not any(filled[path] < other for other in filled.values())]
    ending = import_path(target.file)
    tops = {path: top for path in found if (top := folder_above(path, ending)) is not None}
    above_all = PurePosixPath(commonpath([tops.get(path, path.parent) for path in found]))
    placed = [
        path for path, top in tops.items() if top == above_all or (len(tops) == 1 and ending.parent.parts)
    ]
    if len(placed) == 1 and sum(path.parent == placed[0].parent for path in found) == 1:
        return placed
    return found
