"""Finds the helpers that the module reached on its author's machine, outside its own folder."""

import ast
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from itertools import islice, starmap
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from harness.calling.backends import BUNDLED
from harness.grading.intake.imports import Import, files_run, imported_files, names_taken, parse
from harness.grading.intake.tree import FileTree

_CHANGES_PATH = re.compile(r"\bpath\.(insert|append|extend)\(|sys\.path\b.*=|(chdir)\(|addsitedir\(")
_QUOTED_PATH = re.compile(r"""["']([\w.][\w./ -]{0,200})(?=["'])""")
_MOST_STEPS = 50


class PathHint(NamedTuple):
    """A folder that the code puts on `sys.path`, as it spells it."""

    folder: PurePosixPath
    goes_first: bool


def path_hints(text: str) -> Iterator[PathHint]:
    """From the strings in each statement that changes the path, and in those that set its variables."""
    if not _CHANGES_PATH.search(text):
        return
    lines = text.split("\n")
    module = parse(text)  # where a cell does not parse, the lines around it still may
    nodes = module.body if module else [n for line in lines for n in getattr(parse(line.strip()), "body", [])]
    strings: dict[str, list[str]] = {}
    for node in (part for top in nodes for part in ast.walk(top)):
        if not isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.For):
            continue
        value = node.iter if isinstance(node, ast.For) else node.value
        leaves = [part for part in ast.walk(value) if isinstance(part, ast.Name | ast.Constant)]
        words: list[str] = []
        for leaf in sorted(leaves, key=lambda leaf: (leaf.lineno, leaf.col_offset)):
            if isinstance(leaf, ast.Name):
                words += strings.get(leaf.id, [])
            elif isinstance(leaf.value, str):
                words.append(leaf.value.replace("\\", "/"))
        for target in getattr(node, "targets", [getattr(node, "target", None)]):
            if isinstance(target, ast.Name):
                strings[target.id] = words[-_MOST_STEPS:]
        if isinstance(node, ast.For) or not words:
            continue
        if change := _CHANGES_PATH.search(lines[node.lineno - 1] if module else ast.unparse(node)):
            goes_first = change[1] == "insert" or bool(change[2])
            for word in dict.fromkeys(["/".join(words), *words]):
                yield PathHint(PurePosixPath(word), goes_first)


def is_library(imported: Import) -> bool:
    """Whether an installed package answers the import, or a module of a bundled framework does."""
    if home := BUNDLED.get(imported.top):
        return any(Path(home, file).is_file() for file in files_run(PurePosixPath(), imported))
    installed = [folder for folder in sys.path if Path(folder).name.endswith("-packages")]
    return bool(imported.top and PathFinder.find_spec(imported.top, installed))


def search_path(tree: FileTree, entry: PurePosixPath, roots: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """The folders to import from, in order. A helper that has lost its folder is given a copy in it."""
    search = _Search(tree, entry, roots[0])
    for _ in range(_MOST_STEPS):
        reached = imported_files([entry], [*search.front, *roots, *search.back], tree.source)
        if not (search.follow_hints(reached.files) or any(starmap(search.supply, reached.missing))):
            break
    return list(dict.fromkeys([*search.front, roots[0], *reached.roots, *search.back]))


def quoted_paths(text: str) -> set[str]:
    """The strings that could be the relative path of a file."""
    return {posixpath.normpath(path) for path in _QUOTED_PATH.findall(text)} - {".", ".."}


def working_folder(
    tree: FileTree, entry: PurePosixPath, roots: Sequence[PurePosixPath]
) -> PurePosixPath | None:
    """From where the code's relative paths lead to the submission's files. None if it names none."""
    texts = (tree.files[path].text for path in imported_files([entry], roots, tree.source).files)
    quoted = {path for text in texts for path in quoted_paths(text)}
    present = {str(each) for path in tree.files for each in (path, *path.parents)} - {"."}
    found = {
        folder: sum(posixpath.normpath(folder / path) in present for path in quoted)
        for folder in entry.parents
    }
    return max((folder for folder in found if found[folder]), key=found.__getitem__, default=None)


class _Search:
    def __init__(self, tree: FileTree, entry: PurePosixPath, base: PurePosixPath) -> None:
        self._tree, self._entry, self._base = tree, entry, base
        self._read: set[PurePosixPath] = set()
        self._by_name: dict[str, list[PurePosixPath]] = {}
        for path in (path for path in tree.sources() if path != entry):
            name = path.parent.name if path.name == "__init__.py" else path.stem
            self._by_name.setdefault(name, []).append(path)
        self.front: list[PurePosixPath] = []
        self.back: list[PurePosixPath] = []

    def follow_hints(self, paths: list[PurePosixPath]) -> bool:
        """Whether these files add a folder."""
        before, files = len(self.front + self.back), self._tree.files
        for path in (path for path in paths if path not in self._read):
            for hint in islice(path_hints(files[path].whole or files[path].text), _MOST_STEPS):
                if folder := self._hinted(hint.folder, path.parent):
                    if hint.goes_first and folder / self._entry.name not in files:
                        self.front.insert(0, folder)
                    else:
                        self.back.append(folder)
        self._read.update(paths)
        return len(self.front + self.back) > before

    def _hinted(self, hint: PurePosixPath, here: PurePosixPath) -> PurePosixPath | None:
        """The folder itself if the path is relative, or else the one whose path ends most like it."""
        folders = {folder for paths in self._by_name.values() for path in paths for folder in path.parents}
        if (exact := PurePosixPath(posixpath.normpath(here / hint))) in folders:
            return exact
        alike = sorted(folder for folder in folders if folder.name and folder.name == hint.name)
        ending = hint.parts[::-1]
        return max(alike, key=lambda f: len(posixpath.commonprefix([f.parts[::-1], ending])), default=None)

    def supply(self, importer: PurePosixPath, imported: Import) -> bool:
        """Makes an import work if just one file of the submission can be meant."""
        named = [path for part in imported.parts for path in self._by_name.get(part, ()) if path != importer]
        if not named or imported.level > 1 or is_library(imported):
            return False
        file = self._tree.files[importer]
        if not (imported.required or file.whole or _CHANGES_PATH.search(file.text)):
            return False  # the code may count on its failing
        if not imported.level and imported.top not in BUNDLED and (homes := self._homes(imported, named)):
            if len(homes) == 1:
                self.back.extend(homes)
            return len(homes) == 1
        return self._restore_folder(importer, imported, named)

    def _homes(self, imported: Import, named: list[PurePosixPath]) -> list[PurePosixPath]:
        """The folders from which the import works, one for each version of what it would run."""
        homes: dict[tuple[str, ...], PurePosixPath] = {}
        for home in sorted({folder for path in named for folder in path.parents}):
            texts = map(self._tree.source, files_run(home, imported))
            if version := tuple(text for text in texts if text is not None):
                homes.setdefault(version, home)
        return list(homes.values())

    def _restore_folder(self, importer: PurePosixPath, imported: Import, named: list[PurePosixPath]) -> bool:
        """An upload of files drops `utils/` from `utils/masks.py`. A platform renames the top folder."""
        files, parts = self._tree.files, imported.parts
        for depth in range(len(parts), 1, -1):
            takes_module = depth == len(parts) and imported.name != "*"
            names = names_taken(files[importer].text, imported) if takes_module else {imported.name} - {"*"}
            same_name = (files[path] for path in named if path.stem == parts[depth - 1])
            fitting = [file for file in same_name if may_define(file.text, names)]
            name = f"{'/'.join(parts[:depth])}.py"
            place = (importer.parent if imported.level else self._base) / name
            if len({file.data for file in fitting}) == 1 and place not in files:
                files[place] = fitting[0]
                self._tree.notes.append(f"read {fitting[0].shown} as {name}")
                return True
        return False


def may_define(text: str, names: set[str]) -> bool:
    return "import *" in text or names <= set(re.findall(r"\w+", text))
