"""Lays out a working copy so that a part's file, and what it imports, can be imported."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from harness.calling.backends import BUNDLED
from harness.grading.intake.choosing import Holders, is_named_as
from harness.grading.intake.collect import TOP
from harness.grading.intake.definitions import is_stub
from harness.grading.intake.entry import GradedModule, as_package, importable_from
from harness.grading.intake.imports import Import, imported_files, imports_of, names_taken
from harness.grading.intake.names import importable_stem, is_test_name, plain_stem
from harness.grading.intake.part_layout import PartLayout, folder_above, import_path, module_name
from harness.grading.intake.searching import is_library, may_define
from harness.grading.intake.supplying import add_metadata, add_supplied
from harness.grading.intake.tree import FileTree, SubmittedFile

_MOST_STEPS = 200


def arrange(tree: FileTree, holders: Holders, layout: PartLayout) -> GradedModule | None:
    """None if the part has no one file. The other parts' files get their names back too."""
    settled = [(target, found[0]) for target, found in holders.items() if len(found) == 1]
    # Where a file's parts were found in several, one that is filled in stands for it.
    settled.sort(key=lambda each: not is_stub(tree.files[each[1]].text, each[0].name))
    places = {target.file: at for target, at in settled}
    path = holders[layout.target][0] if len(holders[layout.target]) == 1 else None
    if path:
        places[layout.file] = path
        _note_origin(tree, path)
    for file, old in sorted(places.items(), key=lambda place: not is_named_as(place[1], place[0])):
        if old in tree.files and places[file] == old:
            new = _with_its_name(tree, old, file, layout)
            places = {each: new if at == old else at for each, at in places.items()}
    if path is None:
        add_supplied(tree, TOP, layout)
        return None
    path = _into_its_package(tree, places[layout.file], layout)
    places = {file: at for file, at in places.items() if at in tree.files}
    ending = import_path(layout.file).parent
    base = folder_above(path.parent, ending)
    add_supplied(tree, path.parent if base is None else base, layout)
    _Filler(tree, path, path.parent if base is None else base, places, layout).fill()
    if base is None or not ending.parts or _is_taken(ending.parts[0]) or _climbs_above(tree, path, base):
        path, base = as_package(tree, path)
    add_metadata(tree, base)
    module = importable_from(tree, path, base, layout)
    # A binding may import a module that the code does not, for a config class.
    homes = (folder for folder in path.parents if any(":" in name for name in layout.also_used))
    return replace(module, import_roots=tuple(dict.fromkeys([*module.import_roots, *homes])))


def _note_origin(tree: FileTree, path: PurePosixPath) -> None:
    file = tree.files[path]
    if file.cell_lines:
        tree.notes.append(f"read {file.shown} as a notebook, and ran only what each part needs")


def _with_its_name(
    tree: FileTree, path: PurePosixPath, file: PurePosixPath, layout: PartLayout
) -> PurePosixPath:
    """A file that its author named otherwise keeps that name, by which their other files know it."""
    if plain_stem(path.name) == "__init__":
        new = path.with_name("__init__.py")
    elif is_named_as(path, file):
        new = path.with_name(f"{module_name(file)}.py")
        names = [name for each, name in layout.parts if each == file]
        for other in tree.sources():
            is_starter = other != path and is_named_as(other, file)
            if is_starter and all(is_stub(tree.files[other].text, name) for name in names):
                del tree.files[other]
    else:
        new = path.with_name(f"{importable_stem(path.name)}.py")
        while (new != path and new in tree.files) or _is_taken(new.stem) or is_test_name(new.name):
            new = new.with_stem(f"my_{new.stem}_code")
    if new != path:
        if not tree.files[path].cell_lines:
            tree.notes.append(f"read {tree.files[path].shown} as {new.name}")
        tree.move(path, new)
    return new


def _is_taken(name: str) -> bool:
    """Whether a library has the name. A bundled framework merges with a student's copy."""
    return name not in BUNDLED and (
        name in sys.stdlib_module_names or is_library(Import(name, 0, "", "", True))
    )


def _into_its_package(tree: FileTree, path: PurePosixPath, layout: PartLayout) -> PurePosixPath:
    """A file that was taken out of the solution's package goes back in, if its imports count on that."""
    folders = import_path(layout.file).parent.parts
    if (
        not folders
        or folder_above(path.parent, PurePosixPath(*folders)) is not None
        or path.stem == "__init__"
    ):
        return path
    reached = imported_files([path], path.parents, tree.source)
    dots = max((found.level for found in imports_of(tree.files[path].text)), default=0)
    is_lacking = any(found.level for _, found in reached.missing) or dots > len(path.parent.parts)
    names_package = any(found.top == folders[0] and not is_library(found) for _, found in reached.missing)
    if not (dots and is_lacking) and not names_package:
        return path
    kept = next(n for n in range(len(folders), -1, -1) if not n or path.parent.parts[-n:] == folders[-n:])
    new = path.parents[kept].joinpath(*folders, path.name)
    tree.move(path, new)
    if (beside := path.with_name("__init__.py")) in tree.files and not kept:
        tree.move(beside, new.with_name(beside.name))
    return new


def _climbs_above(tree: FileTree, path: PurePosixPath, base: PurePosixPath) -> bool:
    reached = (
        file for file in imported_files([path], [base], tree.source).files if file.is_relative_to(base)
    )
    return any(
        found.level >= len(file.relative_to(base).parts)
        for file in reached
        for found in imports_of(tree.files[file].text)
    )


class _Filler:
    """Puts a copy of a file where an import looks for it, after an upload has flattened or renamed it."""

    def __init__(
        self,
        tree: FileTree,
        entry: PurePosixPath,
        base: PurePosixPath,
        places: dict[PurePosixPath, PurePosixPath],
        layout: PartLayout,
    ) -> None:
        self._tree, self._entry, self._base = tree, entry, base
        self._by_name: dict[str, list[SubmittedFile]] = {}
        for path in tree.sources():
            self._by_name.setdefault(plain_stem(path.name), []).append(tree.files[path])
        for file, path in places.items():
            self._by_name.setdefault(module_name(file).lower(), [tree.files[path]])
        self._folders = sorted({folder for path in tree.sources() for folder in path.parents}, key=_depth)

    def fill(self) -> None:
        roots = list(dict.fromkeys([self._base, *self._entry.parents, *self._folders]))
        for _ in range(_MOST_STEPS):
            reached = imported_files([self._entry], roots, self._tree.source).files
            imports = [(path, found) for path in reached for found in imports_of(self._tree.files[path].text)]
            if not sum(self._mend(path, found, roots) for path, found in imports):
                return

    def _mend(self, importer: PurePosixPath, found: Import, roots: list[PurePosixPath]) -> bool:
        if found.level > len(importer.parents) or (found.top and (_is_taken(found.top) or is_library(found))):
            return False
        homes = [importer.parents[found.level - 1]] if found.level else [*roots, importer.parent]
        text, files = self._tree.files[importer].text, self._tree.files
        if found.module and any(self._has(home.joinpath(*found.module.split("."))) for home in homes):
            return False
        for parts, names in _modules_meant(found, text):
            places = [home.joinpath(*parts) for home in homes]
            if any(self._has(place) or self._is_folder(place) for place in places):
                return False
            fitting = [
                file for file in self._by_name.get(parts[-1].lower(), ()) if may_define(file.text, names)
            ]
            fitting = [file for file in fitting if file is not files[importer]]
            fitting = [file for file in fitting if not file.is_supplied] or fitting
            # Into the package's own folder, if the submission has one.
            home = next(
                (home for home in homes if len(parts) > 1 and self._is_folder(home / parts[0])), homes[0]
            )
            if len({file.data for file in fitting}) == 1:
                files[place := home.joinpath(*parts[:-1], f"{parts[-1]}.py")] = fitting[0]
                if not fitting[0].is_supplied and PurePosixPath(fitting[0].shown).name != place.name:
                    self._tree.notes.append(f"read {fitting[0].shown} as {place.name}")
                return True
        return False

    def _has(self, module: PurePosixPath) -> bool:
        file, parts = module.with_name(f"{module.name}.py"), module.parts
        bundled = (
            BUNDLED[name].joinpath(*file.parts[at:]) for at, name in enumerate(parts) if name in BUNDLED
        )
        return file in self._tree.files or any(p.is_file() for p in bundled)

    def _is_folder(self, folder: PurePosixPath) -> bool:
        return any(folder in path.parents for path in self._tree.files)


def _modules_meant(found: Import, text: str) -> Iterator[tuple[list[str], set[str]]]:
    """With the names that each must have. In `from a import b`, `b` may be a module or a name in one."""
    is_name = found.name not in ("", "*")
    if not is_name:
        yield from [(found.parts, names_taken(text, found))] if found.parts else []
        return
    if found.name.islower() and (f"{found.bound}." in text or not found.module):
        yield found.parts, names_taken(text, found)
    if found.module:
        yield found.parts[:-1], {found.name}


def _depth(folder: PurePosixPath) -> tuple[int, PurePosixPath]:
    return len(folder.parts), folder
